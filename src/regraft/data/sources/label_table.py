"""The table that `regraft label` writes, and which of its rows can be learned and scored."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from regraft.data.listing import class_key
from regraft.data.sources.cells import LabelSet
from regraft.data.sources.columns import Table
from regraft.errors import InputError
from regraft.storage import digest, spreadsheet_text

HEADER = PATH, LABEL, SOURCE, SUGGESTED = "path", "label", "source", "suggested"
USER, MODEL = "user", "model"

_GUARD = re.compile("^'(?=[-=+@])")  # as `spreadsheet_text` adds it


def cell_of(labels: LabelSet) -> str:
    """Names with semicolons between them, or else a JSON list. An image left out has none."""
    if labels is None:
        return ""
    if not labels or any(";" in name or name.startswith(("[", "'")) for name in labels):
        return json.dumps(labels, ensure_ascii=False)
    return spreadsheet_text("; ".join(labels))


def labels_in(cell: str) -> LabelSet:
    if not cell:
        return None
    names = _GUARD.sub("", cell).split(";")
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            names = list(map(str, json.loads(cell)))
    return tuple(sorted(set(map(class_key, names)) - {""}))


def is_users(label: str, source: str, suggested: str) -> bool:
    """A model's label that was typed over is the user's, even if its source was left as it was."""
    if source.casefold() != MODEL:
        return bool(label or source)
    return bool(label) and label != suggested and labels_in(label) != labels_in(suggested)


def image_id(cell: str) -> str:
    """Sorted by this, the images are in a random order that the table alone can give again."""
    return digest(cell.encode())[:16].decode()


def random_sample(ids: Sequence[str], decided: Iterable[bool]) -> list[int]:
    """The images before the first undecided one in that order, however each came to be decided."""
    first = min((id for id, done in zip(ids, decided, strict=True) if not done), default="g")
    return [index for index, id in enumerate(ids) if id < first]


@dataclass(frozen=True)
class Confirmed:
    """A table without the rows that only a model has labelled."""

    table: Table
    guessed: Sequence[str] = ()  # the images of those rows
    at_random: frozenset[str] = frozenset()  # where the rows of its random sample are

    @classmethod
    def of(cls, table: Table) -> Confirmed:
        keys = [heading.casefold() for heading in table.header]
        if table.items or not {PATH, LABEL, SOURCE} <= set(keys):
            return cls(table)
        cells = {key: table.column(keys.index(key)) for key in HEADER if key in keys}
        is_ours = SUGGESTED in cells
        if not (is_ours or {cell.casefold() for cell in cells[SOURCE]} <= {USER, MODEL, ""}):
            return cls(table)

        suggested = cells.get(SUGGESTED, cells[LABEL])
        decided = list(map(is_users, cells[LABEL], cells[SOURCE], suggested, strict=True))
        ids = [image_id(os.path.normpath(cell).replace(os.sep, "/")) for cell in cells[PATH]]
        guessed = {row for row, done in enumerate(decided) if not done}
        if guessed and not any(decided):
            raise InputError(f"{table.name} has only a model's labels. Confirm some of them first.")
        return cls(
            _for_reading(table.without(guessed), keys) if is_ours else table.without(guessed),
            [cells[PATH][row] for row in guessed],
            frozenset(map(table.where, random_sample(ids, decided))),
        )


def _for_reading(table: Table, keys: list[str]) -> Table:
    """Its labels were picked from a list, so nothing about them is left to guess."""
    kept = [index for index, key in enumerate(keys) if key not in (SOURCE, SUGGESTED)]
    label = keys.index(LABEL)
    exact = {cell: cell and json.dumps(labels_in(cell)) for cell in set(table.column(label))}
    return replace(
        table,
        header=[table.header[index] for index in kept],
        rows=[[exact[row[i]] if i == label else row[i] for i in kept] for row in table.rows],
        declared=(table.header[label],),
    )
