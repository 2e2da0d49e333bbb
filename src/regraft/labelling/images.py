"""The images to label, and the labels that they come with."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from regraft.data.items import File
from regraft.data.listing import Listing, Split, codes_of
from regraft.data.sources import read_source
from regraft.data.sources.folders import A_MASK
from regraft.data.sources.label_table import HEADER
from regraft.data.sources.origins import grouped_by_origin
from regraft.data.sources.patterns import grouped_by_pattern
from regraft.data.sources.table_files import find_tables
from regraft.data.sources.tables import EMPTY_LABEL
from regraft.data.sources.tree import image_files, listing_once, may_be_dicom
from regraft.errors import InputError
from regraft.events import Note, emit, only_progress
from regraft.flags import option, usage
from regraft.labelling.label_file import Decision, LabelFile, UnreadableTable
from regraft.recipe.schema import Data
from regraft.scoring.task import indicators

MOST_IMAGES = 100_000

Entry = tuple[Decision | None, dict[str, str]]  # with the other cells of its row
Found = dict[str, Entry]  # by absolute path

_SPLIT, _GROUP = "split", "group"
_UNWRITABLE = re.compile("[\\\\\r\n\ud800-\udfff]|\\s$")  # a table would not give it back


@listing_once()
def gather(data: Path, table: LabelFile, settings: Data, ignore_labels: bool) -> list[str]:
    """Add the images of `data` that the table lacks to it. Gives the keys of all that there are."""
    if not data.exists():
        raise InputError(f'There is no folder or table "{data}". Only local files can be labelled.')
    if table.path.exists() and data.samefile(table.path):
        return _checked([key for key in table.rows if os.path.isfile(table.image(key))], data)

    keys, taken = [], Counter[str]()
    found = _of_earlier_table(data) or _found(data, table, settings, ignore_labels)
    for image, (decision, cells) in found.items():
        if _UNWRITABLE.search(key := table.key(image)):
            emit(Note(f"{image!a} is left out, as a table cannot hold its name. Rename it."))
            continue
        keys.append(key)
        if key not in table.rows:
            table.add(key, decision := None if ignore_labels else decision, cells)
            taken.update(decision.labels or () if decision else ())
    _check_missing(table, _checked(keys, data))
    if taken:
        names = ", ".join(f'"{name}"' for name, _ in taken.most_common(3))
        how = f"To start without them, add {usage(ignore_labels=True)}."
        emit(Note(f"The images come with labels, such as {names}. {how}"))
    return keys


def with_groups(listing: Listing, table: LabelFile, keys: Sequence[str]) -> Listing:
    """A listing of these keys, with what the table and the files say about related images."""
    columns = {
        heading: [table.rows[key].get(heading, "").casefold() for key in keys]
        for heading in table.headings
        if heading != _SPLIT
    }
    groups = columns.pop(_GROUP, None)
    codes = {heading: codes_of(cells) for heading, cells in columns.items()}
    return grouped_by_origin(replace(listing, groups=groups, columns=codes))


def _of_earlier_table(data: Path) -> Found | None:
    with suppress(UnreadableTable):
        if data.suffix.lower() == ".csv" and data.is_file():
            earlier = LabelFile(data.resolve())
            return {
                earlier.image(key): (earlier.decisions.get(key), cells)
                for key, cells in earlier.rows.items()
                if os.path.isfile(earlier.image(key))
            }
    return None


def _found(data: Path, table: LabelFile, settings: Data, ignore_labels: bool) -> Found:
    if loose := list(image_files(data)) if data.is_dir() else []:
        _checked(loose, data)
    listing = None if ignore_labels and loose else _labelled(data, table, settings)
    found = dict(_entries(listing)) if listing else {}
    for path in _without_labels(listing, loose) if listing else loose:
        if (image := os.path.abspath(path)) not in found:
            found[image] = None, {}

    is_column = data.is_file() and re.fullmatch(r"[\w -]+", settings.group or "")
    if settings.group and not is_column and (paths := [p for p in found if not found[p][0]]):
        groups = grouped_by_pattern(Listing.unlabelled(data.name, paths), settings.group).groups
        found |= {
            path: (None, {_GROUP: group}) for path, group in zip(paths, groups or (), strict=True)
        }
    return found


def _check_missing(table: LabelFile, keys: list[str]) -> None:
    """Rows without a label are dropped with their image, and the others are kept."""
    gone = [key for key in table.rows.keys() - set(keys) if not os.path.isfile(table.image(key))]
    if labelled := sorted(key for key in gone if key in table.decisions):
        found = (
            f"{len(labelled):,} labelled images of {table.path} are gone, such as {labelled[0]}."
        )
        new = {os.path.basename(key) for key in keys if table.is_new(key)}
        if sum(os.path.basename(key) in new for key in labelled) > len(labelled) / 2:
            raise InputError(
                f"{found} If their folder has moved, replace its name in the table's paths. For "
                f"other images, give another {option('out')}."
            )
        emit(Note(f"{found} Their rows are kept."))
    for key in gone:
        table.forget_if_unused(key)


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


def _entries(listing: Listing) -> Iterator[tuple[str, Entry]]:
    """With each image's split and what groups it, so that `fit` still keeps those apart."""
    names, has = listing.classes.names, indicators(listing.labels, len(listing.classes))
    for row, path in enumerate(listing.paths):
        cells = {
            name: f"#{codes[row] + 1}" if codes[row] >= 0 else ""
            for name, codes in listing.columns.items()
            if name.casefold() not in (*HEADER, _SPLIT, _GROUP)
        }
        if listing.splits[row]:
            cells[_SPLIT] = str(Split(listing.splits[row]))
        if listing.groups and not may_be_dicom(path):  # whose patient is read again
            cells[_GROUP] = listing.groups[row]
        labels = tuple(sorted(names[index] for index in np.flatnonzero(has[row]).tolist()))
        yield os.path.abspath(path), (Decision(labels), cells)


def _without_labels(listing: Listing, loose: list[str]) -> list[str]:
    """The images beside the labelled ones, or in a table's rows that have no label."""
    masks = {entry.path for entry in listing.skipped if entry.reason == A_MASK}
    named = (entry.path for entry in listing.skipped if entry.reason.endswith(EMPTY_LABEL))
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
