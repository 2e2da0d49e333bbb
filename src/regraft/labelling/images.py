"""The images to label, and the labels that they come with."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from regraft.data.items import File
from regraft.data.listing import Listing, Split
from regraft.data.sources import read_source
from regraft.data.sources.label_table import HEADER
from regraft.data.sources.table_files import find_tables
from regraft.data.sources.tree import image_files, listing_once, may_be_dicom
from regraft.errors import InputError
from regraft.events import Note, emit, only_progress
from regraft.flags import usage
from regraft.labelling.label_file import Decision, LabelFile
from regraft.recipe.schema import Data
from regraft.scoring.task import indicators

MOST_IMAGES = 100_000

_UNWRITABLE = re.compile("[\\\\\r\n\ud800-\udfff]|\\s$")  # a table would not give it back


@listing_once()
def gather(data: Path, table: LabelFile, settings: Data, ignore_labels: bool) -> list[str]:
    """Add the images of `data` that the table lacks to it. Gives the keys of all that there are."""
    if not data.exists():
        raise InputError(f'There is no folder or table "{data}". Only local files can be labelled.')
    if table.path.exists() and data.samefile(table.path):
        return _checked([key for key in table.rows if os.path.isfile(table.image(key))], data)

    loose = list(image_files(data)) if data.is_dir() else []
    if loose:
        _checked(loose, data)
    listing = None if ignore_labels and loose else _labelled(data, table, settings)
    found = dict(_entries(listing, ignore_labels)) if listing else {}
    if listing:
        loose = _without_labels(listing, loose)

    keys, taken = [], 0
    for image in dict.fromkeys(map(os.path.abspath, [*found, *loose])):
        if _UNWRITABLE.search(key := table.key(image)):
            emit(Note(f"{image!a} is left out, as a table cannot hold its name. Rename it."))
            continue
        keys.append(key)
        decision, cells = found.get(image, (None, {}))
        if key not in table.rows:
            table.add(key, decision, cells)
            taken += bool(decision)
    if listing and taken:
        names = ", ".join(f'"{name}"' for name in listing.classes.names[:3])
        how = f"To start without them, add {usage(ignore_labels=True)}."
        emit(Note(f"{taken:,} images come with labels, such as {names}. {how}"))
    return _checked(keys, data)


def _labelled(data: Path, table: LabelFile, settings: Data) -> Listing | None:
    """None for a folder that has neither class folders nor a table."""
    tables = find_tables(data)
    others = [path for path in tables if path.resolve() != table.path]
    if data.is_dir() and len(others) < len(tables):
        settings = settings.changed(ignore_tables=True)
    try:
        with only_progress():
            listing = read_source(data, settings)
    except InputError as error:
        if not data.is_dir() or settings.labels:
            raise
        if others and not settings.ignore_tables:
            how = f"To start without labels, add {usage(ignore_labels=True)}."
            raise InputError(f"{error} {how}") from None
        return None

    if not isinstance(listing.items[0], File) or not os.path.isfile(listing.paths[0]):
        raise InputError(
            f"The examples of {data} are boxes, or are inside other files. Only image files can "
            "be labelled, as the table names each by its path."
        )
    return listing if len(listing.classes) > 1 or not data.is_dir() else None


def _entries(
    listing: Listing, ignore_labels: bool
) -> Iterator[tuple[str, tuple[Decision | None, dict[str, str]]]]:
    """With each image's split and what groups it, so that `fit` still keeps those apart."""
    names, has = listing.classes.names, indicators(listing.labels, len(listing.classes))
    for row, path in enumerate(listing.paths):
        cells = {
            name: f"#{codes[row] + 1}" if codes[row] >= 0 else ""
            for name, codes in listing.columns.items()
            if name.casefold() not in (*HEADER, "split", "group")
        }
        if listing.splits[row]:
            cells["split"] = str(Split(listing.splits[row]))
        if listing.groups and not may_be_dicom(path):  # whose patient is read again
            cells["group"] = listing.groups[row]
        labels = tuple(sorted(names[index] for index in np.flatnonzero(has[row]).tolist()))
        yield os.path.abspath(path), (None if ignore_labels else Decision(labels), cells)


def _without_labels(listing: Listing, loose: list[str]) -> list[str]:
    """The images beside the labelled ones, or in a table's rows that have no label."""
    masks = {entry.path for entry in listing.skipped if "mask" in entry.reason}
    named = (entry.path for entry in listing.skipped if "row" in entry.reason)
    return [path for path in (*loose, *image_files(*named)) if path not in masks]


def _checked(images: list[str], data: Path) -> list[str]:
    if not images:
        raise InputError(f"There are no images in {data}.")
    if len(images) > MOST_IMAGES:
        raise InputError(
            f"{data} has {len(images):,} images, and the limit for labelling is {MOST_IMAGES:,}. "
            "Label a part of them, train on that, and predict the rest."
        )
    return images
