"""Class folders, with or without split folders."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regraft.data.items import files
from regraft.data.listing import Listing, Split, index_labels
from regraft.data.related.names import are_things
from regraft.data.sources.non_classes import illustration_folders, is_unlabelled, masks_among
from regraft.data.sources.tree import (
    contents,
    has_image_name,
    may_be_dicom,
    split_in_name,
    split_named,
    walk,
)
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import usage
from regraft.scoring.metrics import Skipped

A_MASK = "a segmentation mask"
_STORE = re.compile(r"(jpeg)?images|imgs?|obj_\w+_data", re.IGNORECASE)
_LEAST_IN_A_STORE = 0.4  # of all images; there may be a preview of each
_BY_FOLDER, _BY_OUTER_FOLDER = "([^/]+)/[^/]+$", "([^/]+)/[^/]+/[^/]+$"


@dataclass(frozen=True)
class ClassFolders:
    """Every image under a class folder, at any depth. There may be none."""

    listing: Listing
    notes: list[str]  # to give if it is used

    @classmethod
    def under(cls, root: Path) -> ClassFolders:
        paths: list[str] = []
        skipped: list[Skipped] = []
        labels, splits, notes = [], [], []
        keeping = f"To use it as one, add {usage(labels=_BY_FOLDER)}."
        for folder, split in _class_folders(root, skipped):
            before = len(paths)
            if is_unlabelled(folder.name):
                skipped.append(Skipped(str(folder), "its name says that it has no labels"))
                notes.append(f"{folder} is left out, as its name is not a class's. {keeping}")
                continue
            for path in walk(folder):
                if has_image_name(path) or may_be_dicom(path):
                    paths.append(path)
                    labels.append(folder.name)
                    splits.append(split or _split_inside_class(path, folder))
                else:
                    skipped.append(Skipped(path, "its name does not end like an image file's"))

            if len(paths) == before and split <= Split.TRAIN and contents(folder).folders == []:
                notes.append(f"{folder} has no images, so it is not a class.")

        if masks := masks_among(paths, str(root)):
            skipped += [Skipped(path, A_MASK) for path in sorted(masks)]
            notes.append(f"{len(masks):,} segmentation masks are left out, such as {min(masks)}.")
        for name in sorted(strays := illustration_folders(labels)):
            reason = "its folder is too small for a class, and not named like one"
            skipped += [Skipped(p, reason) for p, x in zip(paths, labels, strict=True) if x == name]
            notes.append(f'The few images in "{name}" are left out, as it is no class. {keeping}')
        if masks or strays:
            rows = [r for r, p in enumerate(paths) if p not in masks and labels[r] not in strays]
            paths, labels = [paths[row] for row in rows], [labels[row] for row in rows]
            splits = [splits[row] for row in rows]

        classes, indices = index_labels(labels)
        columns = paths, files(paths), indices, np.array(splits, np.int8)
        return cls(Listing(root.name, classes, *columns, None, tuple(skipped)), notes)

    @property
    def are_classes(self) -> bool:
        """And not a folder for each patient, or `images` beside the output of some tool."""
        counts = dict(zip(self.listing.classes.names, self.listing.counts(), strict=True))
        stored = sum(count for name, count in counts.items() if _STORE.fullmatch(name))
        is_store = stored > _LEAST_IN_A_STORE * len(self.listing)
        return len(counts) > 1 and not (are_things(set(counts)) or is_store)

    def used(self) -> Listing:
        """Refuses `patient7/benign/1.jpg`, where the classes could be at either level."""
        listing, inner = self.listing, self._inner_folders()
        names = {name for _, name in inner}
        if len(names) > 1 and not are_things(names) and not any(map(split_named, names)):
            outer, name = min(inner)
            how = f"For the inner folders, add {usage(labels=_BY_FOLDER)}."
            if are_things(set(listing.classes.names)) and len(names) <= len(inner) / 2:
                raise InputError(
                    f'In {listing.name}, either "{outer}" or the "{name}" inside it could be the '
                    f"class. {how} For the outer ones, add {usage(labels=_BY_OUTER_FOLDER)}."
                )
            emit(Note(f'The classes are folders such as "{outer}", not the "{name}" in it. {how}'))
        for note in self.notes:
            emit(Note(note))
        return listing

    def _inner_folders(self) -> set[tuple[str, ...]]:
        """Each class with each folder of images directly inside it."""
        folders = {path[: path.rfind(os.sep)] for path in self.listing.paths}
        pairs = {Path(folder).parts[-2:] for folder in folders}
        names = set(self.listing.classes.names)
        return {pair for pair in pairs if len(names) > 1 and pair[1:] and pair[0] in names}


def _class_folders(root: Path, skipped: list[Skipped]) -> Iterator[tuple[Path, Split]]:
    inside = contents(root)
    skipped += [Skipped(path, "not in a class folder") for path in inside.images]
    named = _splits_of(inside.folders)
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
        only = inside.folders[0].name if len(inside.folders) == 1 else ""
        if split_named(only) == split or only.lower() == "images":
            inside = contents(inside.folders[0])  # such as train/train/, which unzipping leaves
        if inside.folders:
            skipped += [Skipped(path, "not in a class folder") for path in inside.images]
        elif inside.images:
            skipped.append(
                Skipped(str(folder), f"its {len(inside.images):,} images have no labels")
            )
        yield from ((child, split) for child in inside.folders)


def _splits_of(folders: list[Path]) -> dict[Path, Split]:
    """`Final_Training` is a split if it holds folders. `train_station` holds images."""
    exact = {folder: split_named(folder.name) for folder in folders}
    loose = {folder: split_in_name(folder.name) for folder in folders}
    training = [folder for folder, split in loose.items() if split == Split.TRAIN]
    are_all_splits = len(loose) > 1 and all(loose.values()) and len(training) == 1
    return loose if are_all_splits and not contents(training[0]).images else exact


def _split_inside_class(path: str, folder: Path) -> Split:
    """The split of a file in the layout `cat/train/1.jpg`."""
    first, separator, _ = path[len(str(folder)) + 1 :].partition(os.sep)
    return split_named(first) if separator else Split.NONE
