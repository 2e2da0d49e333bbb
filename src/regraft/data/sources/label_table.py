"""The table that `regraft label` writes, and which of its rows can be learned and scored."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from regraft.data.listing import class_key
from regraft.data.sources.cells import LabelSet
from regraft.data.sources.columns import Table
from regraft.errors import InputError
from regraft.storage import digest, spreadsheet_text

HEADER = "path", "label", "source", "suggested", "times_changed"
PATH, LABEL, SOURCE, SUGGESTED, TIMES_CHANGED = HEADER
USER, MODEL = "user", "model"
NO_GUESS = "?"

_FEWEST_RENAMED = 3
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


def own_columns(table: Table) -> dict[str, list[str]] | None:
    """The cells under `HEADER`; None for another table, whose `source` may mean anything."""
    keys = [heading.casefold() for heading in table.header]
    if keys[:3] == [PATH, LABEL, SUGGESTED] and not {SOURCE, "confidence"} & set(keys):
        raise InputError(
            f'{table.name} has lost its column "{SOURCE}", which tells labels from guesses. '
            f'Put it back; or, if you have checked every label, delete "{SUGGESTED}" too.'
        )
    if table.items or not {PATH, LABEL, SOURCE} <= set(keys):
        return None
    cells = {key: table.column(keys.index(key)) for key in HEADER if key in keys}
    sources = set(map(str.casefold, cells[SOURCE]))
    is_ours = SUGGESTED in cells or sources <= {USER, MODEL, ""}
    return dict.fromkeys(HEADER, [""] * len(table.rows)) | cells if is_ours else None


def users_rows(cells: Mapping[str, Sequence[str]]) -> list[bool]:
    """A guess that was typed over is the user's, even if its source was left as it was.

    But where every guess of one class became the same other, that class was only renamed.
    """
    rows = list(zip(cells[LABEL], map(str.casefold, cells[SOURCE]), cells[SUGGESTED], strict=True))
    now, in_use = defaultdict[str, Counter[str]](Counter), set(cells[LABEL])
    for label, _, guess in (row for row in rows if row[1] == MODEL):
        now[guess][label] += 1

    @cache
    def is_typed(label: str, guess: str) -> bool:
        is_telling = now[guess].total() >= _FEWEST_RENAMED or guess not in in_use
        is_renamed = is_telling and len(now[guess]) == 1
        is_same = labels_in(label.casefold()) == labels_in(guess.casefold())
        return bool(label and guess) and (guess == NO_GUESS or not (is_renamed or is_same))

    return [
        is_typed(label, guess) if source == MODEL else bool(label or source)
        for label, source, guess in rows
    ]


def image_id(cell: str) -> str:
    """Sorted by this, the images are in a random order that the table alone can give again.

    Those before the first undecided one are a fair sample, however each came to be decided.
    """
    return digest(cell.encode())[:16].decode()


@dataclass(frozen=True)
class Confirmed:
    """A table without the rows that only a model has labelled."""

    table: Table
    guessed: Sequence[str] = ()  # the images of those rows
    at_random: frozenset[str] = frozenset()  # where the rows of its random sample are

    @classmethod
    def of(cls, table: Table, root: Path) -> Confirmed:
        if not (cells := own_columns(table)):
            return cls(table)
        decided = users_rows(cells)
        guessed = {
            row: os.path.join(root, cells[PATH][row])
            for row, done in enumerate(decided)
            if not done
        }
        if guessed and not any(decided):
            raise InputError(f"{table.name} has only a model's labels. Confirm some of them first.")

        # An image that has been deleted can never be labelled. If all are gone, they have moved.
        waiting = {row for row, path in guessed.items() if os.path.isfile(path)}
        if not any(os.path.isfile(os.path.join(root, cell)) for cell in cells[PATH]):
            waiting = set(guessed)
        ids = [image_id(os.path.normpath(cell).replace(os.sep, "/")) for cell in cells[PATH]]
        first = min((ids[row] for row in waiting), default="g")
        return cls(
            _for_reading(table.without(guessed.keys())),
            [guessed[row] for row in waiting],
            frozenset(table.where(row) for row, id in enumerate(ids) if id < first),
        )


def _for_reading(table: Table) -> Table:
    """Its labels were picked from a list, so nothing about them is left to guess."""
    keys = [heading.casefold() for heading in table.header]
    if SUGGESTED not in keys:  # another program wrote it
        return table
    kept = [index for index, key in enumerate(keys) if key in (PATH, LABEL) or key not in HEADER]
    label = keys.index(LABEL)
    exact = {cell: cell and json.dumps(labels_in(cell)) for cell in set(table.column(label))}
    return replace(
        table,
        header=[table.header[index] for index in kept],
        rows=[[exact[row[i]] if i == label else row[i] for i in kept] for row in table.rows],
        declared=(table.header[label],),
    )
