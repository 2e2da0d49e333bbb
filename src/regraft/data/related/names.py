"""What names, folders and times suggest. These are guesses, which the pixels then test."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import codes_of
from regraft.images.times import TIME, seconds_in
from regraft.scoring.task import Rows

# Words for a thing that is photographed several times, as in `patient_id` or `video12/`.
# A part, item or scene may also be a kind of thing, as in `part_number`, so those need an id.
_THING = re.compile(
    r"(patient|subject|participant|person|individual|specimen|lesion|study|slide|video|clip|"
    r"session|sequence|track|serial|mrn)[\W_]*(id|uid|no|nr|num|number|name|code)?[\W_]*\d*"
    r"|(part|item|object|case|scene|animal)[\W_]*(id|uid|\d+)",
    re.IGNORECASE,
)
_SHOT = re.compile(r"(.*\d)[ _-]+(\(?[A-Za-z]*\d{1,3}\)?)")  # as in `P17_2`
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_WORD = re.compile(r"[^\W_]+")
_LAST_PART = re.compile(r"[\W_]+[^\W_]*\W*$")
_MOST_TOKENS, _MOST_PARTS, _MOST_LEVELS = 6, 3, 3

# Scopes. Numbering may restart in each class and split, so a key can hold in one and not the next.
IN_CLASS_AND_SPLIT, ACROSS_SPLITS, ACROSS_CLASSES = range(3)

NAMES, FOLDERS, TIMES = "shared parts of names", "sub-folders", "capture times"


@dataclass(frozen=True)
class Key:
    """Images with the same code may show one thing. A code of -1 says nothing."""

    evidence: str
    codes: Rows
    trusted: int | None = None  # the scope in which it holds, whatever the pixels show
    rest: Rows | None = None  # the codes of the rest of each name, which may be the thing instead
    is_deliberate: bool = False  # someone sorted the images so, and even a large part is a thing


@dataclass(frozen=True)
class Order:
    """Images that are next to each other by `values` may show one thing. NaN says nothing."""

    evidence: str
    values: NDArray[np.float64]
    has_gaps: bool = True  # so that a burst shows as values that lie close together


def column_keys(columns: Mapping[str, Rows]) -> Iterator[Key]:
    for name, codes in columns.items():
        trusted = ACROSS_CLASSES if _THING.fullmatch(name.strip()) else None
        yield Key(f'the column "{name}"', codes, trusted, is_deliberate=True)


class Names:
    def __init__(self, paths: Sequence[str]) -> None:
        self._folders = [os.path.dirname(path) for path in paths]
        self._stems = [os.path.splitext(os.path.basename(path))[0].casefold() for path in paths]
        self._tokens = [_TOKEN.findall(stem) for stem in self._stems]
        self._numbers = [[t for t in tokens if t.isdecimal()] for tokens in self._tokens]

    def keys(self, has_splits: bool) -> Iterator[Key]:
        parts = {folder: PurePath(folder).parts for folder in set(self._folders)}
        parents = {os.path.dirname(folder) for folder in parts}  # their own files are the unsorted
        codes = codes_of(None if folder in parents else folder for folder in self._folders)
        yield Key(FOLDERS, codes, is_deliberate=True)
        for level in range(1, _MOST_LEVELS + 1):
            name = {folder: "".join(found[-level:][:1]) for folder, found in parts.items()}
            scope = IN_CLASS_AND_SPLIT if has_splits else ACROSS_CLASSES
            yield Key(FOLDERS, codes_of(map(name.get, self._folders)))
            if are_things(set(name.values())):
                things = {folder: n for folder, n in name.items() if _THING.fullmatch(n)}
                codes = codes_of(map(things.get, self._folders))
                yield Key(FOLDERS, codes, scope, is_deliberate=True)

        shots = [None if TIME.search(s) else _SHOT.fullmatch(s) for s in self._stems]
        is_usual = sum(map(bool, shots)) > 0.7 * len(shots)
        first, last = (codes_of(shot and shot[part] for shot in shots) for part in (1, 2))
        yield Key(NAMES, first, IN_CLASS_AND_SPLIT if is_usual else None, last)

        stems = self._stems
        for _ in range(3):  # whole, and then without their last parts
            yield _key(stems)
            stems = [_LAST_PART.sub("", stem) for stem in stems]
        for count in range(1, min(max(map(len, self._tokens)), _MOST_TOKENS + 1)):
            yield _key(" ".join(tokens[:count]) for tokens in self._tokens)
        for part in (*_each(self._numbers), *_each([_WORD.findall(s) for s in self._stems])):
            yield _key(part)

    def orders(self, taken: NDArray[np.float64]) -> Iterator[Order]:
        """`taken` has the times that the files themselves state, or NaN."""
        in_names = np.array([seconds_in(stem) for stem in self._stems])
        yield Order(TIMES, np.where(np.isnan(taken), in_names, taken))

        natural = [
            "\0".join(t.zfill(20) if t.isdecimal() else t for t in ts) for ts in self._tokens
        ]
        with_folders = [f"{f}\0{name}" for f, name in zip(self._folders, natural, strict=True)]
        for names in (natural, with_folders):
            ranks = np.argsort(sorted(range(len(names)), key=names.__getitem__))
            yield Order("neighbouring names", ranks.astype(np.float64), has_gaps=False)
        yield from self.numberings()

    def numberings(self) -> Iterator[Order]:
        for numbers in _each(self._numbers):
            values = [float(number[-15:]) if number else np.nan for number in numbers]
            yield Order("neighbouring names", np.array(values))


def _each(parts: list[list[str]]) -> Iterator[list[str]]:
    """The first few parts of each name, and then the last."""
    most = max(map(len, parts))
    for index in [*range(min(most, _MOST_PARTS)), *[-1] * (most > 1)]:
        yield [found[index] if len(found) > max(index, 0) else "" for found in parts]


def _key(values: Iterable[Hashable]) -> Key:
    return Key(NAMES, codes_of(values))


def are_things(names: set[str]) -> bool:
    """Whether most of these folders are named for a thing that is photographed several times."""
    return sum(bool(_THING.fullmatch(name)) for name in names) > 0.7 * len(names)
