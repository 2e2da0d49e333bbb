"""From tables to a Listing: each row's image or box, labels, split and group."""

import operator
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np

from regraft.data.items import Crop, File, Item, LazyItems
from regraft.data.listing import Listing, PartlyLabelled, Split, codes_of, index_any
from regraft.data.sources.cells import LabelSet, label_sets, one_spelling, plain_spelling
from regraft.data.sources.columns import Found, Table, splits_of
from regraft.data.sources.label_table import Confirmed
from regraft.data.sources.locating import Locator
from regraft.data.sources.oddities import lone_cells, slips, stray_lists
from regraft.data.sources.sheets import Sheet, labelled_sheets
from regraft.data.sources.tree import contents, split_named
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import setting
from regraft.recipe.schema import Data
from regraft.scoring.metrics import Skipped

_LIST_SHARE = 0.1  # of images: with more of them under several labels, each row adds a label

_NO_LABEL = re.compile("unlabell?ed|no_label", re.IGNORECASE)
EMPTY_LABEL = "the label is empty"
BOX_MARK = "#box="  # between an image's path and the edges of a box in it


@dataclass(frozen=True, slots=True)
class _Row:
    where: str
    path: str
    item: Callable[[], Item]
    labels: LabelSet
    split: Split
    group: str
    others: tuple[str, ...]  # its cells in the columns that may name a thing


def read_tables(name: str, found: Sequence[Found], settings: Data) -> Listing:
    confirmed = [Confirmed.of(table, root) for table, root, _ in found]
    guessed = [path for part in confirmed for path in part.guessed]
    found = [(part.table, *entry[1:]) for part, entry in zip(confirmed, found, strict=True)]
    sheets = labelled_sheets(found, settings)
    lead, others = sheets[0], sheets[0].other_headings()
    locators = {s.root: Locator(Path(settings.images or s.root).expanduser()) for s in sheets}
    sheets, skipped = _without_lone_cells(sheets, locators, settings)
    rows = [
        row
        for sheet in sheets
        for row in _rows(sheet, locators[sheet.root], settings, others, skipped)
    ]
    if not rows:
        first = f" {skipped[0].path}: {skipped[0].reason}." if skipped else ""
        elsewhere = (
            f" To look elsewhere, add {setting('data.images', 'FOLDER or URL')} or "
            f"{setting('data.image_column', 'NAME')}."
        )
        raise InputError(
            f"No row of {lead.table.name} gives a labelled image.{first}"
            f"{elsewhere * (not lead.table.items)}"
        )
    if guessed:
        emit(Note(f"Not using {len(guessed):,} rows that you have not labelled or confirmed."))
    if not lead.table.items:
        paths = [row.path.partition(BOX_MARK)[0] for row in rows] + guessed
        skipped += list(_unlisted(paths, skipped, [each.root for each in locators.values()]))

    spelled = one_spelling([row.labels for row in rows])
    rows = [
        r if r.labels == s else replace(r, labels=s) for r, s in zip(rows, spelled, strict=True)
    ]
    rows = _without_odd_rows(_once_each(rows, lead, skipped), lead, settings, skipped)
    sets = [row.labels or () for row in rows]
    classes, labels = index_any(sets)
    if labels.ndim == 2:
        example = next(row for row in rows if len(row.labels or ()) != 1)
        count = sum(len(labels) != 1 for labels in sets)
        emit(
            Note(f"Multi-label: {count:,} images have other than one label, as at {example.where}.")
        )

    groups = [row.group.casefold() for row in rows]
    drawn = {where for part in confirmed for where in part.at_random}
    at_random = frozenset(row.path for row in rows if row.where in drawn)
    return Listing(
        name,
        classes,
        [row.path for row in rows],
        LazyItems(operator.call, [row.item for row in rows]),
        labels,
        np.array([row.split for row in rows], np.int8),
        groups if any(groups) else None,
        tuple(skipped),
        columns={
            name: codes_of(row.others[index].casefold() for row in rows)
            for index, name in enumerate(others)
        },
        partly=PartlyLabelled(len(guessed), at_random) if guessed else None,
    )


def _rows(
    sheet: Sheet, locator: Locator, settings: Data, others: list[str], skipped: list[Skipped]
) -> Iterator[_Row]:
    table, columns = sheet.table, sheet.columns
    boxes = None if settings.boxes is False else sheet.boxes
    emit(Note(sheet.describe(settings)))
    if columns.group is not None:
        _check_blank_groups(table, columns.group)
    places = [table.header.index(name) if name in table.header else None for name in others]

    sets = label_sets(table, columns.labels, settings.separator)
    splits = [Split.NONE] * len(sets) if columns.split is None else splits_of(table, columns.split)
    for row, (cells, labels, split) in enumerate(zip(table.rows, sets, splits, strict=True)):
        where, cell, split = table.where(row), cells[columns.image], split or sheet.split
        item: Callable[[], Item]
        if table.items:
            path, item = cell, partial(table.items.__getitem__, row)
        elif located := cell and locator.find(cell, split, where):
            path, item, split = located, partial(File, located), split or locator.split_of(located)
        else:
            why = "no such image" if cell else "no image is named"
            skipped.append(Skipped(cell[:200], f"{where}: {why}"))
            continue

        if labels is None or (labels and all(map(_NO_LABEL.fullmatch, labels))):
            skipped.append(Skipped(path, f"{where}: {EMPTY_LABEL}"))
        elif boxes and not (box := boxes.box(cells)):
            skipped.append(Skipped(path, f"{where}: its box is not four numbers"))
        else:
            if boxes and box:
                item = partial(Crop, item(), box)
                path += BOX_MARK + ",".join(f"{edge:g}" for edge in box.edges)
            group = "" if columns.group is None else cells[columns.group]
            rest = tuple("" if index is None else cells[index] for index in places)
            yield _Row(where, path, item, labels, split, group, rest)


def _without_lone_cells(
    sheets: list[Sheet], locators: dict[Path, Locator], settings: Data
) -> tuple[list[Sheet], list[Skipped]]:
    """Before the cells are parsed, so that one of them cannot decide how all are."""
    if sheets[0].table.declared:
        return sheets, []
    for sheet in sheets:
        for row, cells in enumerate(sheet.table.rows):
            if any("\n" in cells[index] for index in (sheet.columns.image, *sheet.columns.labels)):
                raise InputError(
                    f"{sheet.table.where(row)}: a cell has several lines. Is a quote left open?"
                )

    spelling = cache(plain_spelling)
    values = [
        [tuple(spelling(cells[i]) for i in sheet.columns.labels) for cells in sheet.table.rows]
        for sheet in sheets
    ]
    lone = set() if settings.separator else lone_cells([v for v in chain(*values) if any(v)])
    kept, skipped = [], []
    for sheet, own in zip(sheets, values, strict=True):
        table, odd = sheet.table, [row for row, value in enumerate(own) if value in lone]
        for row in odd:
            shown = ", ".join(table.rows[row][index] for index in sheet.columns.labels)
            reason = f'{table.where(row)}: no other row has the label "{shown[:80]}"'
            cell = table.rows[row][sheet.columns.image]
            path = not table.items and cell and locators[sheet.root].find(cell, sheet.split, reason)
            skipped.append(_left_out(path or cell, reason))
        kept.append(replace(sheet, table=table.without(set(odd))) if odd else sheet)
    return kept, skipped


def _without_odd_rows(
    rows: list[_Row], lead: Sheet, settings: Data, skipped: list[Skipped]
) -> list[_Row]:
    sets = [row.labels for row in rows]
    odd = {} if lead.table.declared else slips(sets)
    if not settings.separator:
        odd |= dict.fromkeys(stray_lists(sets), "is not one label, as nearly all others are")
    for row, why in odd.items():
        shown = ", ".join(rows[row].labels or ())
        skipped.append(_left_out(rows[row].path, f'{rows[row].where}: "{shown}" {why}'))
    return [row for index, row in enumerate(rows) if index not in odd]


def _left_out(path: str, reason: str) -> Skipped:
    emit(Note(f"{reason}, so that row is left out."))
    return Skipped(path, reason)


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


def _once_each(rows: list[_Row], lead: Sheet, skipped: list[Skipped]) -> list[_Row]:
    """Merge the rows of each image. One that is in two splits is left for the split to resolve."""
    by_image = defaultdict(list)
    for row in rows:
        by_image[os.path.normpath(row.path), row.split].append(row)
    if len(by_image) == len(rows):
        return rows
    disputed = {
        key for key, same in by_image.items() if len({frozenset(r.labels or ()) for r in same}) > 1
    }
    are_boxes = bool(lead.boxes) and BOX_MARK not in rows[0].path  # but whole images are wanted
    are_many = len(disputed) > max(_LIST_SHARE * len(by_image), 2)
    adds_labels = are_boxes or (are_many and not lead.table.has_opinions)
    repeated = sum(len(same) > 1 for key, same in by_image.items() if key not in disputed)
    if adds_labels and not are_boxes and repeated > len(disputed) / 2:
        first, *others = by_image[min(disputed)]
        raise InputError(
            f"{repeated:,} images have rows that agree and {len(disputed):,} rows that differ, as "
            f"{first.where} and {others[-1].where}. Are those opinions, or several labels? Keep "
            "one row per image, or one for each of its labels."
        )
    if adds_labels and disputed:
        emit(Note(f"{len(disputed):,} images have rows with different labels: each adds one."))

    kept = []
    for key, (first, *others) in by_image.items():
        if key not in disputed:
            kept.append(first)
            repeats = () if are_boxes else others
            skipped += [Skipped(r.path, f"{r.where}: repeats {first.where}") for r in repeats]
        elif adds_labels:
            kept.append(
                replace(first, labels=tuple({x for r in (first, *others) for x in r.labels or ()}))
            )
        else:
            places = " and ".join(row.where for row in (first, *others))
            skipped.append(Skipped(first.path, f"{places} give it different labels"))
    return kept
