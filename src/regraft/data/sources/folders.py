"""Class folders, with or without split folders."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from regraft.data.items import files
from regraft.data.listing import Listing, Split, index_labels
from regraft.data.related.names import are_things
from regraft.data.sources.tree import contents, has_image_name, split_named, walk
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import usage
from regraft.scoring.metrics import Skipped


def read_folders(root: Path) -> Listing:
    """Every image under a class folder, at any depth. The result may be empty."""
    paths: list[str] = []
    skipped: list[Skipped] = []
    labels, splits = [], []
    for folder, split in _class_folders(root, skipped):
        before = len(paths)
        for path in walk(folder):
            if has_image_name(path) or not os.path.splitext(path)[1]:
                paths.append(path)
                labels.append(folder.name)
                splits.append(split or _split_inside_class(path, folder))
            else:
                skipped.append(Skipped(path, "its name does not end like an image file's"))

        if len(paths) == before and split <= Split.TRAIN and contents(folder).folders == []:
            emit(Note(f"{folder} has no images, so it is not a class."))

    classes, indices = index_labels(labels)
    return Listing(
        root.name,
        classes,
        paths,
        files(paths),
        indices,
        np.array(splits, np.int8),
        None,
        tuple(skipped),
    )


def unambiguous(listing: Listing) -> Listing:
    """Refuse `patient7/benign/1.jpg`, where the classes could be at either level."""
    if not are_things(set(listing.classes.names)):
        return listing
    inner = {Path(path).parts[-3:-1] for path in listing.paths}
    inner = {pair for pair in inner if pair[0] in listing.classes.names}
    names = {name for _, name in inner}
    if not 2 <= len(names) <= len(inner) / 2 or are_things(names) or any(map(split_named, names)):
        return listing
    thing, name = min(inner)
    raise InputError(
        f'In {listing.name}, either "{thing}" or the "{name}" inside it could be the class. For '
        f"the inner folders, add {usage(labels='([^/]+)/[^/]+$')}. For the outer ones, add "
        f"{usage(labels='([^/]+)/[^/]+/[^/]+$')}."
    )


def _class_folders(root: Path, skipped: list[Skipped]) -> Iterator[tuple[Path, Split]]:
    inside = contents(root)
    skipped += [Skipped(path, "not in a class folder") for path in inside.images]
    named = {folder: split_named(folder.name) for folder in inside.folders}
    split_folders = {folder: split for folder, split in named.items() if split}
    others = [folder for folder, split in named.items() if not split]

    if others and [folder.name.lower() for folder in split_folders] == ["train"]:
        (folder,) = split_folders
        if not contents(folder).folders:  # beside "bus" and "car", it is the vehicle
            split_folders, others = {}, inside.folders

    if Split.TRAIN in split_folders.values():
        skipped += [Skipped(str(folder), "a folder beside the splits") for folder in others]
    else:
        yield from ((folder, Split.NONE) for folder in others)

    for folder, split in split_folders.items():
        inside = contents(folder)
        if len(inside.folders) == 1 and split_named(inside.folders[0].name) == split:
            inside = contents(inside.folders[0])  # train/train/, as unzipping leaves it
        if inside.folders:
            skipped += [Skipped(path, "not in a class folder") for path in inside.images]
        elif inside.images:
            skipped.append(
                Skipped(str(folder), f"its {len(inside.images):,} images have no labels")
            )
        yield from ((child, split) for child in inside.folders)


def _split_inside_class(path: str, folder: Path) -> Split:
    """The split of a file in the layout `cat/train/1.jpg`."""
    first, separator, _ = path[len(str(folder)) + 1 :].partition(os.sep)
    return split_named(first) if separator else Split.NONE
