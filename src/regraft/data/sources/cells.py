"""Reading label cells: one label each, or lists of them."""

import ast
from collections import Counter
from collections.abc import Sequence

from regraft.data.listing import class_key
from regraft.data.sources.columns import TRUE, Table, simplified
from regraft.errors import InputError
from regraft.events import Note, emit

LabelSet = tuple[str, ...] | None  # None for an empty cell; () for a list of no labels

_SEPARATORS = {"pipe": "|", "semicolon": ";", "comma": ",", "space": None}
_ALWAYS_LISTS = ("tags", "genres")


def label_sets(table: Table, columns: list[int], separator: str | None) -> list[LabelSet]:
    if len(columns) > 1:
        names = {index: class_key(table.header[index]) for index in columns}
        return [
            tuple(name for index, name in names.items() if row[index].lower() in TRUE)
            if any(row[index] for index in columns)
            else None
            for row in table.rows
        ]

    cells = table.column(columns[0])
    distinct = set(cells) - {""}
    if separator is None and any(_as_list(cell) is not None for cell in distinct):
        parsed = {cell: _as_list(cell) for cell in distinct}
    else:
        separator = separator or _separator_of(distinct, table, table.header[columns[0]])
        splits = separator in _SEPARATORS
        parsed = {cell: cell.split(_SEPARATORS[separator]) if splits else None for cell in distinct}

    sets = {
        cell: tuple(filter(None, map(class_key, [cell] if parts is None else parts)))
        for cell, parts in parsed.items()
    }
    return [sets.get(cell) for cell in cells]


def one_spelling(sets: Sequence[LabelSet]) -> list[LabelSet]:
    """Make `Cat` and `cat` the commoner of the two. Single letters keep their case."""
    counts = Counter(label for labels in sets for label in labels or ())
    usual: dict[str, str] = {}
    spelling = {
        label: usual.setdefault(" ".join(label.casefold().split()), label)
        if len(label) > 1
        else label
        for label, _ in counts.most_common()
    }
    for label, common in spelling.items():
        if label != common:
            emit(Note(f'The label "{label}" is read as "{common}".'))
    return [labels and tuple(dict.fromkeys(spelling[label] for label in labels)) for labels in sets]


def _as_list(cell: str) -> list[str] | None:
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    try:
        return [str(part) for part in ast.literal_eval(cell)]
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell[1:-1].split(",") if "," in cell else None


def _separator_of(cells: set[str], table: Table, heading: str) -> str:
    """A mark separates labels if what it sets apart recurs in other company.

    Names hold commas and spaces too ("toy poodle"), so for those the user has to say.
    """
    for name, mark in _SEPARATORS.items():
        parts = {cell: {part.strip() for part in cell.split(mark)} - {""} for cell in cells}
        uses = Counter(part for found in parts.values() for part in found)
        lists = sorted(
            cell
            for cell, found in parts.items()
            if len(found) > 1 and any(uses[p] > 1 for p in found)
        )
        if not lists:
            continue
        if mark in ("|", ";") or simplified(heading) in _ALWAYS_LISTS:
            return name

        doubtful = [cell for cell in lists if mark == "," or parts[cell] <= cells]
        if mark == "," and any(parts[cell] <= cells for cell in lists):
            return name
        if doubtful or len(cells) > 2 * len(uses):
            raise InputError(
                f'Is "{(doubtful or lists)[0]}" in {table.name} one label or several? Add '
                f"--set data.separator=off for one, or --set data.separator={name} for several."
            )
    return "off"
