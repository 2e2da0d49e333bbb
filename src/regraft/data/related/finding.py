"""Weighing all the evidence that images show one thing.

Names, folders, columns and times only suggest groups. A suggestion is taken if the images that
it joins look alike far more often than chance allows. Images that look very alike are joined
whatever they are called. To join too much costs little, and to miss a link inflates the score.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import Split
from regraft.data.related.merging import Groups, Links, chain
from regraft.data.related.names import Key, Names, column_keys
from regraft.data.related.overlaps import overlapping
from regraft.data.related.sequences import bursts, cycles, distinct_orders, runs
from regraft.data.related.similarity import FEWEST, Neighbourhood, centres, embed
from regraft.data.related.suggestions import Suggestion, supported
from regraft.data.sketches import Sketches
from regraft.scoring.task import Rows

LOOKS, OVERLAPS = "similar looks", "overlapping views"

# Distances, as shares of the usual one.
_VERY_ALIKE, _CLOSE, _ALIKE = 0.25, 0.4, (0.38, 0.7)
_EXPLAINED = 0.75
_BLANK = 4  # the spread of a sketch's grey levels, under which an image shows no thing
_ROUNDS = 3  # of joining groups whose centres look alike, for things with many images
# If looks alone make a merge for this share of the images, they have left many things in pieces.
_MOSTLY_BY_LOOKS = 0.45
_ENOUGH_GROUPS = 60  # with fewer, joining pieces on weak evidence would cost too much


@dataclass(frozen=True)
class Clues:
    """Columns with one entry for each image."""

    paths: Sequence[str]
    classes: Rows  # all 0 for multi-label data
    splits: NDArray[np.int8]
    appearances: NDArray[np.float16]
    sketches: Sketches
    taken: NDArray[np.float64]  # seconds, or NaN
    columns: Mapping[str, Rows] = field(default_factory=dict)  # a label table's other ones

    def take(self, rows: Rows) -> Clues:
        if len(rows) == len(self.paths):
            return self
        arrays: tuple[NDArray[Any], ...] = (
            self.classes,
            self.splits,
            self.appearances,
            self.sketches,
            self.taken,
        )
        classes, splits, appearances, sketches, taken = (array[rows] for array in arrays)
        paths = [self.paths[row] for row in rows.tolist()]
        columns = {name: codes[rows] for name, codes in self.columns.items()}
        return Clues(paths, classes, splits, appearances, sketches, taken, columns)


@dataclass(frozen=True)
class Inferred:
    groups: Rows
    merges: Counter[str]  # by the evidence for them
    collapsing: set[int]  # the classes whose images nearly all seem to show one thing


def infer_groups(clues: Clues, known: Rows) -> Inferred:
    """Merge the `known` groups, which are numbered from 0, wherever the clues call for it.

    Things that recur on several days would chain those days into a few huge groups. Then the
    looks go first, and a suggestion counts only if it tells more than they do.
    """
    if len(known) < 2:
        return Inferred(known, Counter(), set())
    evidence = _Evidence(clues)
    groups, merges = _followed(evidence.suggestions_first, clues, known)
    if groups.are_huge() and merges[LOOKS] and evidence.has_guesses:
        finer = _followed(evidence.looks_first, clues, known)
        groups, merges = (groups, merges) if finer[0].are_huge() else finer
    return Inferred(groups.numbers, +merges, groups.collapsing)


def _followed(
    links_for: Callable[[Groups], Iterator[Links]], clues: Clues, known: Rows
) -> tuple[Groups, Counter[str]]:
    groups, merges = Groups(known, clues.classes, clues.splits > Split.TRAIN), Counter[str]()
    for evidence, links, strong in links_for(groups):
        merges[evidence] += groups.join(links, strong, evidence in (LOOKS, OVERLAPS))
    return groups, merges


class _Evidence:
    """Gives links, the surest first. Each kind is joined before the next is looked for."""

    def __init__(self, clues: Clues) -> None:
        self._clues, self._vectors = clues, embed(clues.appearances, clues.sketches)
        self._around, names = Neighbourhood.of(self._vectors, clues.classes), Names(clues.paths)
        self._orders = list(distinct_orders(names.orders(clues.taken), clues.classes))
        self._names, self._supported = names, list[Suggestion]()

    @property
    def has_guesses(self) -> bool:
        return any(not suggestion.trust for suggestion in self._supported)

    def suggestions_first(self, groups: Groups) -> Iterator[Links]:
        clues, nearest, certain = self._clues, self._around.nearest, groups.numbers.max()
        keys: Iterator[Key] = itertools.chain(
            column_keys(clues.columns),
            self._names.keys(int(clues.splits.max()) > Split.TRAIN),
            (key for order in self._orders for key in bursts(order, clues.classes)),
        )
        self._supported = supported(keys, clues.classes, clues.splits, nearest, groups)
        if not self._supported:
            numberings = self._names.numberings()
            keys = (k for one in numberings for k in cycles(one, clues.sketches, clues.classes))
            self._supported = supported(keys, clues.classes, clues.splits, nearest, groups)
        yield from _taken(self._supported, nearest, groups)
        yield from self._pixels(groups, by_names=bool(groups.numbers.max() < certain))

    def looks_first(self, groups: Groups) -> Iterator[Links]:
        trusted = [suggestion for suggestion in self._supported if suggestion.trust]
        yield from _taken(trusted, self._around.nearest, groups)
        yield from self._pixels(groups, by_names=False)
        if groups.numbers.max() + 1 >= FEWEST:
            firsts, around = self._among(groups)
            nearest = firsts[around.nearest][groups.numbers]
            for guess in self._supported:
                if not guess.trust and guess.support(nearest, groups):
                    yield _strong(guess)

    def _pixels(self, groups: Groups, by_names: bool) -> Iterator[Links]:
        clues, vectors, by_name = self._clues, self._vectors, groups.numbers
        if len(vectors) < FEWEST:
            return
        windows = overlapping(clues.sketches, vectors, by_name)
        yield groups.without_stray((OVERLAPS, windows, np.zeros(len(windows), bool)))

        is_blank = groups.is_held_out & (clues.sketches.std(axis=1, dtype=np.float32) < _BLANK)
        rows, before = np.arange(len(vectors)), groups.numbers.max()
        alike = _by_looks(self._around, rows, is_blank, groups, _VERY_ALIKE, by_names)
        yield groups.without_stray(alike)
        rest_on_looks = before - groups.numbers.max() > _MOSTLY_BY_LOOKS * len(vectors)
        for order in self._orders:
            yield from runs(order, clues.classes, by_name, vectors, self._around)

        for _ in range(_ROUNDS):
            count = groups.numbers.max() + 1
            if not FEWEST <= count < by_name.max() - 0.1 * len(vectors):  # looks did little
                break
            firsts, around = self._among(groups)
            yield _by_looks(around, firsts, is_blank, groups, _CLOSE)  # centres have less noise
            if groups.numbers.max() > 0.98 * count:
                break
        for _ in range(_ROUNDS if rest_on_looks else 0):
            if groups.numbers.max() + 1 < _ENOUGH_GROUPS:
                break
            firsts, around = self._among(groups)
            pairs = firsts[around.mutual(_ALIKE[1])]
            pairs = pairs[~is_blank[pairs].any(axis=1)]
            yield LOOKS, pairs, np.zeros(len(pairs), bool)

    def _among(self, groups: Groups) -> tuple[Rows, Neighbourhood]:
        """The first row of each group, and the neighbourhood of the groups' centres."""
        _, firsts = np.unique(groups.numbers, return_index=True)
        middles = centres(self._vectors, groups.numbers)
        return firsts, Neighbourhood.of(middles, self._clues.classes[firsts])


def _taken(suggestions: list[Suggestion], nearest: Rows, groups: Groups) -> Iterator[Links]:
    for suggestion in suggestions:
        # Again, since a column such as "age" has support only from the groups inside it.
        if not suggestion.support(nearest, groups):
            continue
        if not suggestion.collapses(groups):  # as it would if it cut across better evidence
            yield _strong(suggestion)
        elif suggestion.trust:
            groups.note_too_large(suggestion.parts)


def _strong(suggestion: Suggestion) -> Links:
    links = chain(suggestion.parts)
    return suggestion.evidence, links, np.ones(len(links), bool)


def _by_looks(
    around: Neighbourhood,
    rows: Rows,
    is_blank: NDArray[np.bool_],
    groups: Groups,
    strong: float,
    by_names: bool = False,
) -> Links:
    """The more images have a close match that nothing explains yet, the less doubt a match gets.

    But where the groups `by_names` explain most close matches, the rest are probably chance.
    So are all but the closest matches of a held-out image that `is_blank`, such as open sea. Among
    training images those do no harm, but here they would cost the user their split.
    """
    numbers, is_blank = groups.numbers[rows], is_blank[rows]
    is_close = (around.ratios[:, 0] < _CLOSE) & ~is_blank
    is_known = numbers[around.nearest[:, 0]] == numbers
    bound = np.interp((is_close & ~is_known).mean(), (0, 1), _ALIKE)
    is_explained = np.count_nonzero(is_close & is_known) > _EXPLAINED * np.count_nonzero(is_close)
    pairs, ratios = around.links(_VERY_ALIKE if is_explained and by_names else bound)
    order = ratios.argsort(kind="stable")
    order = order[~is_blank[pairs[order]].any(axis=1) | (ratios[order] < _VERY_ALIKE)]
    return LOOKS, rows[pairs[order]], ratios[order] < strong
