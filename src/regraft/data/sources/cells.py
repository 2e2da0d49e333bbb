"""Reading label cells: one label each, or lists of them."""

import ast
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from regraft.data.listing import class_key
from regraft.data.sources.columns import FALSE, TRUE, Table, simplified
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import setting

LabelSet = tuple[str, ...] | None  # None for an empty cell; () for a list of no labels

_SEPARATORS = {"pipe": "|", "semicolon": ";", "comma": ",", "space": None}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_ALWAYS_LISTS = ("tags", "genres")


def label_sets(table: Table, columns: list[int], separator: str | None) -> list[LabelSet]:
    if len(columns) > 1:
        return _one_hot(table, columns)

    cells = table.column(columns[0])
    distinct = set(cells) - {""}
    if nested := [row for row, cell in enumerate(cells) if cell.startswith(("{", '["{'))]:
        raise InputError(
            f'{table.where(nested[0])}: "{table.header[columns[0]]}" holds objects, not labels. If '
            "they are boxes, export the data as COCO, YOLO or Pascal VOC."
        )
    if table.header[columns[0]] in table.declared:
        exact = {cell: _declared(cell) for cell in distinct}
        return [exact.get(cell) for cell in cells]
    if len(distinct) > 10 and all(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in distinct):
        raise InputError(
            f'"{table.header[columns[0]]}" in {table.name} holds fractions, not classes.'
        )

    if separator is None and (lists := _bracketed(distinct)):
        parsed = {cell: lists.get(cell, [cell]) for cell in distinct}
    else:
        separator = separator or _separator_of(distinct, table, table.header[columns[0]])
        splits = separator in _SEPARATORS
        parsed = {
            cell: cell.split(_SEPARATORS[separator]) if splits else [cell] for cell in distinct
        }

    sets = {cell: tuple(filter(None, map(_label, parts))) for cell, parts in parsed.items()}
    return [sets.get(cell) for cell in cells]


def one_spelling(sets: Sequence[LabelSet]) -> list[LabelSet]:
    """Make `Cat`, `cat` and a full-width one the commonest. Single letters keep their case."""
    counts = Counter(label for labels in sets for label in labels or ())
    usual: dict[str, str] = {}
    spelling = {}
    for label, _ in counts.most_common():
        spelling[label] = (
            usual.setdefault(plain_spelling(label), label) if len(label) > 1 else label
        )
    for label, common in spelling.items():
        if label != common:
            emit(Note(f'The label "{label}" is read as "{common}".'))
    return [labels and tuple(dict.fromkeys(spelling[label] for label in labels)) for labels in sets]


def plain_spelling(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _label(label)).casefold().split())


def _declared(cell: str) -> tuple[str, ...]:
    with suppress(ValueError):
        if cell.startswith("["):
            return tuple(filter(None, (class_key(str(name)) for name in json.loads(cell))))
    return (class_key(cell),)


def _label(text: str) -> str:
    """A column with gaps saves whole numbers with `.0`."""
    return re.sub(r"^(\d+)\.0$", r"\1", class_key(text))


def _one_hot(table: Table, columns: list[int]) -> list[LabelSet]:
    """A blank row has no label yet, unless the table only ticks and so blank is its "no"."""
    for index in (index for index in columns if not table.is_flag(index)):
        odd = [(n, c) for n, c in enumerate(table.column(index)) if c.lower() not in TRUE + FALSE]
        raise InputError(
            f'{table.where(odd[0][0])}: "{odd[0][1]}" under "{table.header[index]}" is neither 1 '
            f"nor 0. That column has {len(odd):,} such cells. Change each to 1 or 0, or remove "
            "its row."
        )

    names = {index: class_key(table.header[index]) for index in columns}
    writes_no = any(cell and cell.lower() not in TRUE for i in columns for cell in table.column(i))
    return [
        None
        if writes_no and not any(row[index] for index in columns)
        else tuple(name for index, name in names.items() if row[index].lower() in TRUE)
        for row in table.rows
    ]


def _bracketed(cells: set[str]) -> dict[str, list[str]]:
    """Lists as Python, JSON and NumPy write them. Equally long ones of 0 and 1 are multi-hot."""
    lists = {}
    for cell in (cell for cell in cells if cell.startswith("[") and cell.endswith("]")):
        inside = cell[1:-1].strip()
        if inside.startswith(("'", '"')) and (quoted := _QUOTED.findall(inside)):
            lists[cell] = list(map(_unquoted, quoted))
        else:
            lists[cell] = inside.split() if re.fullmatch(r"[\d.\s]*", inside) else inside.split(",")

    digits = {
        cell: [_label(part).removesuffix(".") for part in parts] for cell, parts in lists.items()
    }
    widths, values = set(map(len, lists.values())), {v for parts in digits.values() for v in parts}
    if len(widths) == 1 and min(widths) > 1 and values <= {"0", "1"}:
        return {c: [str(i) for i, v in enumerate(parts) if v == "1"] for c, parts in digits.items()}
    return lists


def _unquoted(literal: str) -> str:
    try:
        return str(ast.literal_eval(literal))
    except SyntaxError, ValueError:
        return literal[1:-1]


def _separator_of(cells: set[str], table: Table, heading: str) -> str:
    """Names hold commas and spaces too ("toy poodle"), so those part labels only on evidence.

    Where the evidence is weak, the user has to say.
    """
    for name, mark in _SEPARATORS.items():
        parts = {cell: {part.strip() for part in cell.split(mark)} - {""} for cell in cells}
        lists = sorted(cell for cell, found in parts.items() if len(found) > 1)
        uses = Counter(part for found in parts.values() for part in found)
        numbers = mark is None and all(_label(part).isdecimal() for part in uses)
        if lists and (mark in ("|", ";") or numbers or simplified(heading) in _ALWAYS_LISTS):
            return name

        lists = [cell for cell in lists if any(uses[part] > 1 for part in parts[cell])]
        if not lists:
            continue
        doubtful = [cell for cell in lists if mark == "," or "_" in cell or parts[cell] <= cells]
        if mark == "," and any(parts[cell] <= cells for cell in lists):
            return name
        if doubtful or len(cells) > 2 * len(uses):
            raise InputError(
                f'Is "{(doubtful or lists)[0]}" in {table.name} one label or several? Add '
                f"{setting('data.separator', 'off')} for one, or "
                f"{setting('data.separator', name)} for several."
            )
    return "off"
