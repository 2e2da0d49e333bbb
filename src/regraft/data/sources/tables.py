"""Label tables: one row an image, with its labels and perhaps its split and group."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from regraft.data.items import files
from regraft.data.listing import Listing, Split, codes_of, index_any
from regraft.data.sources.cells import LabelSet, label_sets, one_spelling
from regraft.data.sources.columns import (
    Columns,
    Table,
    find_columns,
    find_table,
    splits_of,
    usual_label_columns,
)
from regraft.data.sources.grids import SUFFIXES, readings
from regraft.data.sources.locating import Locator
from regraft.data.sources.tree import contents, split_named
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import setting
from regraft.recipe.schema import Data
from regraft.scoring.metrics import Skipped

_LIST_SHARE = 0.1  # of images: with more of them under several labels, each row adds a label

# A table, the folder that its paths start from, and the split that its name gives it.
Found = tuple[Table, Path, Split]


@dataclass(frozen=True)
class Sheet:
    table: Table
    root: Path
    split: Split
    columns: Columns


@dataclass(frozen=True)
class _Row:
    where: str
    path: str
    labels: LabelSet
    split: Split
    group: str
    others: tuple[str, ...]  # its cells in the columns that may name a thing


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
        f'"image,label". Add one, or name the column with {setting("data.image_column", "NAME")}.'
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


def read_sheets(name: str, sheets: Sequence[Sheet], settings: Data) -> Listing:
    locators = {s.root: Locator(Path(settings.images or s.root).expanduser()) for s in sheets}
    skipped: list[Skipped] = []
    others = _other_columns(sheets[0])
    rows = [
        row
        for sheet in sheets
        for row in _rows(sheet, locators[sheet.root], settings, others, skipped)
    ]
    if not rows:
        first = f" {skipped[0].path}: {skipped[0].reason}." if skipped else ""
        raise InputError(
            f"No row of {sheets[0].table.name} gives a labelled image.{first} "
            f"To look elsewhere, add {setting('data.images', 'FOLDER')} or "
            f"{setting('data.image_column', 'NAME')}."
        )

    skipped += list(_unlisted([row.path for row in rows], skipped, locators))

    spelled = one_spelling([row.labels for row in rows])
    rows = _once_each([replace(r, labels=s) for r, s in zip(rows, spelled, strict=True)], skipped)
    sets = [row.labels or () for row in rows]
    classes, labels = index_any(sets)
    if labels.ndim == 2:
        example = next(row for row in rows if len(row.labels or ()) != 1)
        count = sum(len(labels) != 1 for labels in sets)
        emit(
            Note(f"Multi-label: {count:,} images have other than one label, as at {example.where}.")
        )

    paths, groups = [row.path for row in rows], [row.group.casefold() for row in rows]
    splits = np.array([row.split for row in rows], np.int8)
    return Listing(
        name,
        classes,
        paths,
        files(paths),
        labels,
        splits,
        groups if any(groups) else None,
        tuple(skipped),
        columns={
            name: codes_of(row.others[index].casefold() for row in rows)
            for index, name in enumerate(others)
        },
    )


def _rows(
    sheet: Sheet, locator: Locator, settings: Data, others: list[str], skipped: list[Skipped]
) -> Iterator[_Row]:
    table, columns = sheet.table, sheet.columns
    _refuse_predictions(table, columns)
    emit(Note(_describe(table, columns)))
    if columns.group is not None:
        _check_blank_groups(table, columns.group)
    places = [table.header.index(name) if name in table.header else None for name in others]

    for number, cells in zip(table.numbers, table.rows, strict=True):
        if any("\n" in cells[index] for index in (columns.image, *columns.labels)):
            raise InputError(
                f"{table.name}, row {number}: a cell has several lines. Is a quote left open?"
            )

    sets = label_sets(table, columns.labels, settings.separator)
    splits = [Split.NONE] * len(sets) if columns.split is None else splits_of(table, columns.split)
    for number, cells, labels, split in zip(table.numbers, table.rows, sets, splits, strict=True):
        where, cell = f"{table.name}, row {number}", cells[columns.image]
        split = split or sheet.split
        path = locator.find(cell, split, where) if cell else None
        if path is None:
            skipped.append(
                Skipped(cell[:200], f"{where}: {'no such image' if cell else 'no image is named'}")
            )
        elif labels is None:
            skipped.append(Skipped(path, f"{where}: the label is empty"))
        else:
            group = "" if columns.group is None else cells[columns.group]
            rest = tuple("" if index is None else cells[index] for index in places)
            yield _Row(where, path, labels, split or locator.split_of(path), group, rest)


def _other_columns(sheet: Sheet) -> list[str]:
    """The headings of those whose values are neither all different nor only yes and no."""
    table, columns = sheet.table, sheet.columns
    used = {columns.image, *columns.labels, columns.split, columns.group}
    return [
        name
        for index, name in enumerate(table.header)
        if name and index not in used and not table.is_flag(index)
        if len(set(table.column(index))) < len(table.rows)
    ]


def _refuse_predictions(table: Table, columns: Columns) -> None:
    """A model that is scored against a model's guesses looks better than it is."""
    is_ours = "confidence" in table.header and any(h.startswith("p(") for h in table.header)
    if is_ours and table.header[columns.labels[0]] in ("label", "labels"):
        raise InputError(
            f"{table.name} holds a model's predictions, and nothing can be scored against those. "
            'Check and correct the labels, and then delete the "confidence" column to say so.'
        )


def _check_blank_groups(table: Table, index: int) -> None:
    cells, column = table.column(index), f'the column "{table.header[index]}"'
    blank = [number for number, cell in zip(table.numbers, cells, strict=True) if not cell]
    named = list(filter(None, cells))
    if not (blank and named):
        return
    found = f"{table.name}: {column} is blank in {len(blank):,} rows, such as row {blank[0]}"
    if cells[0] and len(blank) >= len(named) == len(set(named)):
        raise InputError(
            f"{found}, and no value is repeated. If a blank means the same group as the row "
            "above, fill the cells down. If not, give each of those rows a value of its own."
        )
    emit(Note(f"{found}. Those rows are in no group of yours."))


def _describe(table: Table, columns: Columns) -> str:
    roles = {
        "images": columns.image,
        "labels": columns.labels[0],
        "splits": columns.split,
        "groups": columns.group,
    }
    uses = {role: f'"{table.header[index]}"' for role, index in roles.items() if index is not None}
    if others := [f'"{table.header[index]}"' for index in columns.labels[1:]]:
        uses["labels"] = f"the columns {', '.join([uses['labels'], *others])}"
    return f"{table.name}: {'; '.join(f'{role} from {name}' for role, name in uses.items())}."


def _unlisted(paths: list[str], skipped: list[Skipped], roots: Iterable[Path]) -> Iterator[Skipped]:
    """Images that no row names, beside those that one does; and a competition's test folder."""
    listed = {os.path.normpath(path) for path in (*paths, *(entry.path for entry in skipped))}
    folders = {Path(folder) for folder in set(map(os.path.dirname, paths))}
    for folder in sorted(folders):
        unlisted = (p for p in contents(folder).images if os.path.normpath(p) not in listed)
        yield from (Skipped(path, "no row names it") for path in unlisted)

    for folder in (f for root in roots for f in contents(root).folders if split_named(f.name)):
        if folder not in folders and (count := len(contents(folder).images)):
            yield Skipped(str(folder), f"its {count:,} images have no labels")


def _once_each(rows: list[_Row], skipped: list[Skipped]) -> list[_Row]:
    """Merge the rows of each image. One that is in two splits is left for the split to resolve."""
    by_image = defaultdict(list)
    for row in rows:
        by_image[os.path.normpath(row.path), row.split].append(row)
    disputed = {
        key for key, same in by_image.items() if len({frozenset(r.labels or ()) for r in same}) > 1
    }
    adds_labels = len(disputed) > max(_LIST_SHARE * len(by_image), 2)
    repeated = sum(len(same) > 1 for key, same in by_image.items() if key not in disputed)
    if adds_labels and repeated > len(disputed) / 2:
        first, *others = by_image[min(disputed)]
        raise InputError(
            f"{repeated:,} images have rows that agree and {len(disputed):,} rows that differ, as "
            f"{first.where} and {others[-1].where}. Are those opinions, or several labels? Keep "
            "one row an image, or one for each of its labels."
        )
    if adds_labels:
        emit(Note(f"{len(disputed):,} images have rows with different labels: each adds one."))

    kept = []
    for key, (first, *others) in by_image.items():
        if key not in disputed:
            kept.append(first)
            skipped += [Skipped(row.path, f"{row.where}: repeats {first.where}") for row in others]
        elif adds_labels:
            kept.append(
                replace(first, labels=tuple({x for r in (first, *others) for x in r.labels or ()}))
            )
        else:
            places = " and ".join(row.where for row in (first, *others))
            skipped.append(Skipped(first.path, f"{places} give it different labels"))
    return kept
