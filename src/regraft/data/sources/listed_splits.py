"""Lists beside class folders. They give the splits, and the folders still give the labels."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from regraft.data.items import files
from regraft.data.listing import Listing, Split
from regraft.data.sources.columns import Found
from regraft.data.sources.tables import read_tables
from regraft.data.sources.tree import split_named
from regraft.errors import InputError
from regraft.recipe.schema import Data
from regraft.scoring.metrics import Skipped

_PLAIN_WORDS = re.compile("trainval|lists?|files?|images?|labels?|annotations?|split|set|ids")


def is_plain_list(file: Path) -> bool:
    """`val_list.txt` is a split. `val_errors.txt` and `test_predictions.txt` are not."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", file.stem)
    return all(split_named(word) or _PLAIN_WORDS.fullmatch(word.lower()) for word in words)


def with_listed_splits(in_folders: Listing, lists: Sequence[Found], settings: Data) -> Listing:
    """Images that no list has are trained on, unless the training images are listed too."""
    splits = [split for *_, split in lists]
    if len(set(splits)) < len(splits) or max(splits) == Split.TRAIN:
        names = ", ".join(table.name for table, *_ in lists)
        raise InputError(f"There is not one list for each split, with one held out: {names}.")

    known = dict(zip(map(os.path.normpath, in_folders.paths), in_folders.labels, strict=True))
    rows = [row for one in lists for row in _rows(read_tables("", [one], settings), one[2])]
    keys = in_folders.classes.keys
    rows = [  # without labels, a list gives each image's own folder, which may be inside its class
        (path, keys[known[path]] if path in known and key == Path(path).parent.name else key, split)
        for path, key, split in rows
    ]
    pairs = {(key, known[path]) for path, key, _ in rows if path in known}
    classes = {key: index for index, key in enumerate(keys)} | dict(pairs)
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({index for _, index in pairs})
    is_swapped = any(key in keys and key != keys[i] and not key.isdecimal() for key, i in pairs)
    if is_swapped or not is_one_to_one or any(key not in classes for _, key, _ in rows):
        raise InputError(f"{lists[0][0].name} gives other labels than the class folders do.")

    found = [(path, classes[key], split) for path, key, split in rows]
    listed, skipped = {path for path, *_ in found}, list(in_folders.skipped)
    for (path, label), split in zip(known.items(), in_folders.splits, strict=True):
        is_covered = Split.TRAIN in splits and max(split, Split.TRAIN) in splits
        if path not in listed and is_covered:
            skipped.append(Skipped(path, "no list names it"))
        elif path not in listed:
            found.append((path, label, split or Split.TRAIN))

    paths, labels, given = zip(*found, strict=True)
    folders = {
        str(parent)
        for path in set(map(os.path.dirname, listed))
        for parent in Path(path, "x").parents
    }
    return replace(
        in_folders,
        paths=paths,
        items=files(paths),
        labels=np.array(labels, np.intp),
        splits=np.array(given, np.int8),
        skipped=tuple(entry for entry in skipped if entry.path not in folders),
    )


def _rows(listing: Listing, split: Split) -> list[tuple[str, str, Split]]:
    if listing.multi_label:
        raise InputError("A list gives several labels per image, and the class folders give one.")
    pairs = zip(listing.paths, listing.labels.tolist(), strict=True)
    return [(os.path.normpath(path), listing.classes.keys[label], split) for path, label in pairs]
