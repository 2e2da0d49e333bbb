"""Which tables a file or folder holds, and which split each one is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from regraft.data.listing import Split
from regraft.data.sources.columns import (
    Columns,
    Table,
    find_columns,
    find_table,
    usual_label_columns,
)
from regraft.data.sources.grids import SUFFIXES, readings
from regraft.data.sources.tree import contents, split_named
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.recipe.schema import Data

# A table, the folder that its paths start from, and the split that its name gives it.
Found = tuple[Table, Path, Split]


@dataclass(frozen=True)
class Sheet:
    table: Table
    root: Path
    split: Split
    columns: Columns


def sheets_at(path: Path, settings: Data) -> list[Sheet]:
    return labelled_sheets(_tables_at(path, settings) or no_header(str(path)), settings)


def tables_in(folder: Path, settings: Data) -> list[Found]:
    """Those in a folder, or in its split folders."""
    found: list[Found] = []
    split_folders = [child for child in contents(folder).folders if split_named(child.name)]
    for parent in (folder, *split_folders):
        for path in filter(_may_hold_labels, map(Path, contents(parent).files)):
            tables = _tables_at(path, settings)
            if not tables:
                emit(Note(f"Not using {path}: no header in it names an image column."))
            inside = split_named(parent.name) if parent != folder else Split.NONE
            found += [(table, root, inside or split) for table, root, split in tables]
    return found


def labelled_sheets(found: Sequence[Found], settings: Data) -> list[Sheet]:
    """The training table says which columns are labels. A held-out one without them has none."""
    leads = [entry for entry in found if entry[2] == Split.TRAIN] or list(found)
    if len(leads) > 1:
        names = ", ".join(table.name for table, *_ in leads)
        raise InputError(f"There are several label tables ({names}). Give the one to use as DATA.")

    lead = Sheet(*leads[0], find_columns(leads[0][0], settings))
    headings = [lead.table.header[index] for index in lead.columns.labels]
    sheets = [lead]
    for table, root, split in (entry for entry in found if entry is not leads[0]):
        labels = [index for name in headings if (index := table.find([name])) is not None]
        labels = labels or usual_label_columns(table, range(len(table.header)))
        if split and len(labels) == len(headings) and any(any(table.column(i)) for i in labels):
            sheets.append(Sheet(table, root, split, find_columns(table, settings, labels)))
        else:
            why = "it lacks the labels of" if split else "its name is not a split's, beside"
            emit(Note(f"Not using {table.name}: {why} {lead.table.name}."))

    is_grouped = lead.columns.group is not None
    if ungrouped := [sheet for sheet in sheets if (sheet.columns.group is not None) != is_grouped]:
        raise InputError(
            f"Only one of {lead.table.name} and {ungrouped[0].table.name} has the column of "
            "groups, so a group could be on both sides unseen. Give both that column, under one "
            "name."
        )
    return sheets


def no_header(name: str) -> NoReturn:
    raise InputError(
        f"{name} has no header row that names an image column and a label column, such as "
        '"image,label". Add one, or name the column with --set data.image_column=NAME.'
    )


def _tables_at(path: Path, settings: Data) -> list[Found]:
    """One table, or one for each sheet of a workbook."""
    found: dict[str, Found] = {}
    for sheet, grid in readings(path):
        name = f"{path}, sheet {sheet}" if sheet else str(path)
        if name not in found and (table := find_table(name, grid, settings)):
            found[name] = table, path.parent, _split_in_name(sheet) or _split_in_name(path.stem)
    return list(found.values())


def _split_in_name(name: str) -> Split:
    """As in `train_labels` or `trainLabels`. A name with two, like `train_test`, is neither."""
    splits = set(map(split_named, re.findall("[A-Z]?[a-z]+|[A-Z]+", name))) - {Split.NONE}
    return splits.pop() if len(splits) == 1 else Split.NONE


def _may_hold_labels(path: Path) -> bool:
    is_table = path.suffix.lower() in SUFFIXES and path.suffix.lower() != ".txt"
    return is_table and "submission" not in path.name.lower() and not path.name.startswith("~$")
