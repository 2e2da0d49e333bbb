"""Session: the table and what is known from it, behind one lock."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from regraft.data.listing import class_key
from regraft.data.sources.label_table import cell_of, image_id
from regraft.errors import InputError
from regraft.labelling.knowledge import Knowledge
from regraft.labelling.label_file import Changes, Decision, EditedMeanwhile, LabelFile
from regraft.labelling.points import Points
from regraft.scoring.task import Mask
from regraft.storage import key_of

MOST_CLASSES, MOST_LETTERS = 1000, 255
_ATTEMPTS = 3
_CONTROL = re.compile("[\x00-\x1f]")


@dataclass(frozen=True)
class Edit:
    """It is made only if the image still has the decision that the user saw `before`."""

    id: str
    before: Decision | None
    after: Decision | None


@dataclass(frozen=True)
class Tally:
    """What `regraft.label` returns. Only the user's own labels are counted."""

    images: int
    labelled: int
    left_out: int
    classes: dict[str, int]


class Session:
    """Safe to use from several threads. `known` is replaced, and never changed."""

    def __init__(self, table: LabelFile, keys: Iterable[str]) -> None:
        self.table, self._lock = table, threading.RLock()
        self.keys = sorted(keys, key=image_id)
        tag = key_of(table.path)[:6]  # a tab that is left open must not write to another table
        self.ids = [image_id(key) + tag for key in self.keys]
        self.row_of = {id: row for row, id in enumerate(self.ids)}
        self._is_behind = False  # whether the file lacks some decision
        count = len(self.keys)
        self.known = Knowledge([None] * count, Points.none(count), np.zeros(count, bool), None, ())
        self.known = self._knowing({})

    def learn(self, **facts: Any) -> None:
        """Take in fields of `Knowledge` that reading the images has given."""
        with self._lock:
            self.known = replace(self.known, **facts)

    def mask_of(self, ids: Iterable[str]) -> Mask:
        mask = np.zeros(len(self.ids), bool)
        mask[[self.row_of[id] for id in ids if id in self.row_of]] = True
        return mask

    def edit(self, edits: Sequence[Edit], again: bool = False) -> list[Edit]:
        """Save those that another tab or a hand edit has not overtaken, and give them as saved.

        Edits that are sent `again` may have been made already, with their answer lost.
        """
        if stale := [edit.id for edit in edits if edit.id not in self.row_of]:
            raise InputError(f"There is no image {stale[0]!r}. Load the page again.")

        def current() -> list[Edit]:
            kept = []
            for edit in edits:
                now = self.table.decisions.get(self.keys[self.row_of[edit.id]])
                before, after = _cleaned(edit.before), _cleaned(edit.after)
                if _agree(now, before) or (again and _agree(now, after)):
                    kept.append(Edit(edit.id, before, after))
            return kept

        return self._saving(current)

    def rename(self, old: str, new: str) -> list[Edit]:
        """With the name of another class, the two become one."""

        cells = {cell_of((old,)): cell_of((class_key(new),))}

        def renamed(one: Decision) -> Decision | None:
            labels = one.labels and tuple(new if name == old else name for name in one.labels)
            return _cleaned(Decision(labels, cells.get(one.suggested, one.suggested)))

        def current() -> list[Edit]:
            pairs = zip(self.ids, self.known.decisions, strict=True)
            edits = (Edit(id, one, renamed(one)) for id, one in pairs if one)
            return [edit for edit in edits if edit.before != edit.after]

        return self._saving(current)

    def sync(self) -> None:
        """Take in edits made by hand, and put back what an editor's older copy lacked."""
        with self._lock:
            self._read_edits()
            if self._is_behind:
                self._saving(list)

    def tally(self) -> Tally:
        known = self.known
        labelled, decided = int(known.labelled.sum()), sum(map(bool, known.decisions))
        images = decided + int(known.undecided.sum())
        return Tally(images, labelled, decided - labelled, dict(sorted(known.counts.items())))

    def _saving(self, current: Callable[[], list[Edit]], attempts: int = _ATTEMPTS) -> list[Edit]:
        with self._lock:
            self._read_edits()
            edits = current()
            changes = {self.keys[self.row_of[edit.id]]: edit.after for edit in edits}
            known = self._knowing(changes)
            if len(known.classes) > max(MOST_CLASSES, len(self.known.classes)):
                raise InputError(f"The limit for labelling is {MOST_CLASSES:,} classes.")

            for row in np.flatnonzero(known.unreadable).tolist():
                self.table.forget_if_unused(self.keys[row])
            try:
                self.table.save(changes, dict(zip(self.keys, known.suggested_cells, strict=True)))
            except EditedMeanwhile:
                if attempts == 1:
                    raise
                return self._saving(current, attempts - 1)
            self.known, self._is_behind = known, False
            return edits

    def _read_edits(self) -> None:
        if self.table.was_edited:
            self._is_behind = self.table.read_edits()
            self.known = self._knowing({})

    def _knowing(self, changes: Changes) -> Knowledge:
        decisions: Mapping[str, Decision] = self.table.with_changes(changes)
        return replace(self.known, decisions=list(map(decisions.get, self.keys)))


def _cleaned(decision: Decision | None) -> Decision | None:
    """As the table will give it back."""
    if not (decision and decision.labels):
        return decision
    names = set(map(class_key, decision.labels))
    if not all(0 < len(name) <= MOST_LETTERS and not _CONTROL.search(name) for name in names):
        raise InputError(f"A class needs a name of 1 to {MOST_LETTERS} characters, on one line.")
    return Decision(tuple(sorted(names)), decision.suggested)


def _agree(a: Decision | None, b: Decision | None) -> bool:
    return a.labels == b.labels if a and b else a == b
