"""LabelFile: the table on disk, which the user may also edit by hand while it is in use."""

import csv
import io
import os
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import filelock

from regraft.data.sources.cells import LabelSet, one_spelling
from regraft.data.sources.columns import Table, find_table
from regraft.data.sources.grids import readings
from regraft.data.sources.label_table import (
    HEADER,
    LABEL,
    MODEL,
    NO_GUESS,
    PATH,
    SOURCE,
    SUGGESTED,
    TIMES_CHANGED,
    USER,
    cell_of,
    labels_in,
    own_columns,
    users_rows,
)
from regraft.errors import InputError
from regraft.flags import option
from regraft.recipe.schema import Data
from regraft.storage import PathLike, atomic_write, file_identity, spreadsheet_text, sweep

_SETTLING_SECONDS = 0.3  # without a change, after which an editor has finished saving


class UnreadableTable(InputError):
    """The file is in a state that only the user can put right."""


class EditedMeanwhile(OSError):
    """The file changed while its next version was being written, so that one was dropped."""


@dataclass(frozen=True, slots=True)
class Decision:
    """The user's labels for an image, or None to leave it out; and what was suggested then."""

    labels: LabelSet
    suggested: str = ""


Changes = Mapping[str, Decision | None]  # by image; None takes a decision back


class LabelFile:
    """Images are known by their `key`. Rows and columns that Regraft does not use are kept."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.decisions: dict[str, Decision] = {}
        self.rows: dict[str, dict[str, str]] = {}  # in the file's order, with the other cells
        self.headings: list[str] = []  # of those
        self._times_changed = Counter[str]()
        self._earlier = defaultdict[str, dict[int, Decision | None]](dict)  # by times changed
        self._added: set[str] = set()  # the rows that an editor's copy may lack
        self.put_back = 0  # decisions that a file from an editor lacked, so far
        self._identity: object = None
        self.read_edits()

    def key(self, image: str) -> str:
        """An image's path from the table's folder, as its cell has it."""
        path = os.path.join(self.path.parent, image)
        with suppress(ValueError):  # on another drive
            path = os.path.relpath(path, self.path.parent)
        return path.replace(os.sep, "/")

    def image(self, key: str) -> str:
        return os.path.normpath(os.path.join(self.path.parent, key))

    def add(self, key: str, decision: Decision | None, cells: Mapping[str, str]) -> None:
        """An image that the table lacks. It is written with the next change."""
        self.rows[key] = {heading: spreadsheet_text(cell) for heading, cell in cells.items()}
        self.headings += [heading for heading in cells if heading not in self.headings]
        if self._identity:
            self._added.add(key)
        _change(self.decisions, {key: decision})

    def is_new(self, key: str) -> bool:
        return key in self._added

    def forget_if_unused(self, key: str) -> None:
        if key not in self.decisions:
            self.rows.pop(key, None)

    @property
    def was_edited(self) -> bool:
        return self._identity != self._identity_now()

    def read_edits(self) -> bool:
        """Take over what was changed by hand. Says whether the file lacks any decision.

        An editor saves the table as it was when it was opened. What was decided since then stays.
        """
        identity = self._settled_identity()
        if identity is None or not self.path.stat().st_size:
            self._identity = identity
            return bool(self.decisions)

        try:
            found, counts, rows, self.headings = self._parsed()
        except InputError as error:
            raise UnreadableTable(str(error)) from None
        is_cut_short = len(rows) < len(self.rows) / 2
        for key in found.keys() | self.decisions.keys():
            if (decision := found.get(key)) == self.decisions.get(key):
                continue
            is_lost = is_cut_short or key in self._added
            if self._is_outdated(key, decision, counts.get(key)) if key in rows else is_lost:
                self.put_back += 1
            else:
                _change(self.decisions, {key: decision})
        self._times_changed |= counts
        self._added = self.rows.keys() - rows.keys()
        self.rows = rows | {key: cells for key, cells in self.rows.items() if key not in rows}
        self._identity = identity
        return found != self.decisions

    def with_changes(self, changes: Changes) -> dict[str, Decision]:
        return _change(dict(self.decisions), changes)

    def save(self, changes: Changes, guesses: Mapping[str, str]) -> None:
        """With the model's label cell for each other image. If this fails, nothing has changed."""
        decisions = self.with_changes(changes)
        counts = self._times_changed + Counter(changes.keys())
        text = self._text(decisions, counts, guesses)
        with atomic_write(self.path) as scratch:
            # Excel reads UTF-8 only after a byte-order mark, which trips plain readers.
            with scratch.open("wb") as file:
                file.write(text.encode("utf-8" if text.isascii() else "utf-8-sig"))
                file.flush()
                os.fsync(file.fileno())  # now, to leave no time between the check and the renaming
            with suppress(OSError):  # there is no file yet, or its disk has no permissions
                shutil.copymode(self.path, scratch)
            if self.was_edited:
                raise EditedMeanwhile(f"{self.path} was saved by another program just now")

        for key in changes:
            self._earlier[key][self._times_changed[key]] = self.decisions.get(key)
        self.decisions, self._times_changed = decisions, counts
        self._identity = self._identity_now()

    def _is_outdated(self, key: str, decision: Decision | None, count: int | None) -> bool:
        """Whether a row was opened before a change that has not been undone since."""
        earlier = self._earlier.get(key, {})
        if count is None:  # its cell has been deleted
            return decision in earlier.values()
        is_undone = count in earlier and earlier[count] == self.decisions.get(key)
        return count < self._times_changed[key] and not is_undone

    def _text(
        self, decisions: Mapping[str, Decision], counts: Counter[str], guesses: Mapping[str, str]
    ) -> str:
        text, cell = io.StringIO(), cache(cell_of)
        writer = csv.writer(text)
        writer.writerow([*HEADER, *self.headings])
        for key, others in self.rows.items():
            if decision := decisions.get(key):
                own = cell(decision.labels), USER, decision.suggested
            else:
                own = guesses.get(key, ""), MODEL, guesses.get(key) or NO_GUESS
            path = key if key[0].isalnum() or key[0] in "./" else f"./{key}"  # never a formula
            kept = [others.get(name, "") for name in self.headings]
            writer.writerow((path, *own, counts[key], *kept))
        return text.getvalue()

    def _parsed(
        self,
    ) -> tuple[dict[str, Decision], Counter[str], dict[str, dict[str, str]], list[str]]:
        (table, cells), labels_of = self._table(), cache(labels_in)
        others, counts = _other_columns(table), Counter[str]()
        decisions, rows = dict[str, Decision](), dict[str, dict[str, str]]()
        for row, is_decided in enumerate(users_rows(cells)):
            if not (cell := cells[PATH][row]):
                raise InputError(f"{table.where(row)} has no path. Add one, or delete the row.")
            key = cell if cell in self.rows else self.key(cell.replace("\\", "/"))
            if is_decided:
                decision = Decision(labels_of(cells[LABEL][row]), cells[SUGGESTED][row])
                if decisions.setdefault(key, decision).labels != decision.labels:
                    raise InputError(
                        f"{table.where(row)}: an earlier row gives {cell} another label. Keep one "
                        'row for it, with ";" between several labels.'
                    )
            with suppress(ValueError, OverflowError):  # pandas may write "1.0", and a user anything
                counts[key] = int(float(cells[TIMES_CHANGED][row]))
            filled = {name: text for name, i in others.items() if (text := table.rows[row][i])}
            rows.setdefault(key, {}).update(filled)
        return self._in_usual_spelling(decisions), counts, rows, list(others)

    def _in_usual_spelling(self, found: dict[str, Decision]) -> dict[str, Decision]:
        sets = [decision.labels for decision in (*self.decisions.values(), *found.values())]
        spelled = one_spelling(sets)[len(self.decisions) :]
        return {
            key: Decision(labels and tuple(sorted(labels)), decision.suggested)
            for (key, decision), labels in zip(found.items(), spelled, strict=True)
        }

    def _table(self) -> tuple[Table, dict[str, list[str]]]:
        for _, grid in readings(self.path):
            table = find_table(str(self.path), grid, Data(image_column=PATH))
            if table and (cells := own_columns(table)):
                return table, cells
        raise InputError(
            f'{self.path} lacks the columns "{PATH}", "{LABEL}" and "{SOURCE}" (user or model), '
            f"so it is left as it is. Put them back, or give another {option('out')}."
        )

    def _settled_identity(self) -> object:
        identity = self._identity_now()
        while self._identity is not None and identity != self._identity:
            time.sleep(_SETTLING_SECONDS)
            before, identity = identity, self._identity_now()
            if identity == before:
                break
        return identity

    def _identity_now(self) -> object:
        try:
            return file_identity(self.path)
        except FileNotFoundError:
            return None


@contextmanager
def opened_table(out: PathLike) -> Iterator[LabelFile]:
    """For this process alone."""
    path = Path(out).expanduser().resolve()
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(f'{option("out")} takes the name of a .csv file, not "{out}".')
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{out} is being labelled already. Open that page, or stop it.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {path.parent}: {error.strerror}.") from None

    try:
        sweep(path)
        yield LabelFile(path)
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


def _other_columns(table: Table) -> dict[str, int]:
    """By heading. One that is blank or repeated gets a new one."""
    keys, others = [heading.casefold() for heading in table.header], dict[str, int]()
    for index, (heading, key) in enumerate(zip(table.header, keys, strict=True)):
        is_first = bool(key) and keys.index(key) == index
        if not (is_first and key in HEADER) and (heading or any(table.column(index))):
            others[heading if is_first else f"column {index + 1}"] = index
    return others


def _change(decisions: dict[str, Decision], changes: Changes) -> dict[str, Decision]:
    for key, decision in changes.items():
        if decision:
            decisions[key] = decision
        else:
            decisions.pop(key, None)
    return decisions
