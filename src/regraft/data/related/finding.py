"""Weighing all the evidence that images show one thing.

Names, folders, columns and times only suggest groups. A suggestion is taken if the images that
it joins look alike far more often than chance allows. Images that look very alike are joined
whatever they are called. To join too much costs little, and to miss a link inflates the score.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import Split
from regraft.data.related.merging import Groups
from regraft.data.related.names import Key, Names, Order, column_keys
from regraft.data.related.overlaps import overlapping
from regraft.data.related.similarity import Neighbourhood, centres, distances, embed
from regraft.data.sketches import Pairs, Sketches
from regraft.scoring.task import Floats, Rows
from regraft.storage import digest

LOOKS, OVERLAPS = "similar looks", "overlapping views"

# Distances, as shares of the usual one.
_VERY_ALIKE, _CLOSE, _ALIKE = 0.25, 0.4, (0.38, 0.7)
_EXPLAINED = 0.75
_BLANK = 4  # the spread of a sketch's grey levels, under which an image shows no thing
_ROUNDS = 3  # of joining groups whose centres look alike, for things with many images
_SIGMAS, _LEAST_LIFT = 4.5, 2  # above chance, for a suggestion to be taken
_LEAST_TRUST = 1e-9  # so that whatever the pixels support comes first
_TESTED = 3  # neighbours of each image
_LARGEST_PART = 0.4  # of a class: a larger part is a kind of image, and not one thing
FEWEST = 12  # images, under which looks have no spread to be measured against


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
    """Merge the `known` groups, which are numbered from 0, wherever the clues call for it."""
    groups, merges = Groups(known, clues.classes, clues.splits > Split.TRAIN), Counter[str]()
    if len(known) > 1:
        for evidence, links, strong in _links(clues, groups):
            merges[evidence] += groups.join(links, strong, evidence in (LOOKS, OVERLAPS))
    return Inferred(groups.numbers, +merges, groups.collapsing)


def _links(clues: Clues, groups: Groups) -> Iterator[tuple[str, Pairs, NDArray[np.bool_]]]:
    """The surest evidence first. Each is joined before the next is looked for."""
    vectors = embed(clues.appearances, clues.sketches)
    around, names = Neighbourhood.of(vectors, clues.classes), Names(clues.paths)
    orders = list(_distinct_orders(names.orders(clues.taken), clues.classes))

    certain = groups.numbers.max()
    bursts = (key for order in orders for key in _bursts(order, clues.classes))
    keys = (
        key
        for keys in (
            column_keys(clues.columns),
            names.keys(int(clues.splits.max()) > Split.TRAIN),
            bursts,
        )
        for key in keys
    )
    suggestions = (s for key in _distinct_keys(keys) for s in _suggestions(key, clues, groups))
    supported = [(support, s) for s in suggestions if (support := _support(s, around, groups))]
    for _, suggestion in sorted(supported, key=lambda pair: -pair[0]):
        # Again, since a column such as "age" has support only from the groups inside it.
        if _support(suggestion, around, groups):
            links = chain(suggestion.parts)
            collapsed = groups.too_large(groups.joined(links), _LARGEST_PART)
            if collapsed.mean() < 0.5:  # else it cuts across better evidence
                yield suggestion.evidence, links, np.ones(len(links), bool)

    if len(vectors) < FEWEST:
        return
    by_name = groups.numbers
    windows = overlapping(clues.sketches, vectors, by_name)
    yield OVERLAPS, windows, np.zeros(len(windows), bool)
    is_blank = groups.is_held_out & (clues.sketches.std(axis=1, dtype=np.float32) < _BLANK)
    has_joined = bool(by_name.max() < certain)
    yield _by_looks(around, np.arange(len(vectors)), is_blank, groups, _VERY_ALIKE, has_joined)
    for order in orders:
        yield from _runs(order, clues.classes, by_name, vectors, around)
    for _ in range(_ROUNDS):
        _, firsts = np.unique(groups.numbers, return_index=True)
        if not FEWEST <= len(firsts) < by_name.max() - 0.1 * len(vectors):  # looks did little
            break
        around = Neighbourhood.of(centres(vectors, groups.numbers), clues.classes[firsts])
        yield _by_looks(around, firsts, is_blank, groups, _CLOSE)  # centres have less noise
        if groups.numbers.max() > 0.98 * len(firsts):
            break


def _by_looks(
    around: Neighbourhood,
    rows: Rows,
    is_blank: NDArray[np.bool_],
    groups: Groups,
    strong: float,
    by_names: bool = False,
) -> tuple[str, Pairs, NDArray[np.bool_]]:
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


@dataclass(frozen=True)
class _Suggestion:
    """A key in one scope: it joins rows that agree in `within`, and differ in `across`."""

    evidence: str
    parts: Rows  # -1 for a row that it says nothing about
    within: Rows
    across: Rows
    trust: float  # the support that it has without the pixels


def _suggestions(key: Key, clues: Clues, groups: Groups) -> Iterator[_Suggestion]:
    count, classes = len(key.codes), clues.classes
    cells = classes * (int(clues.splits.max()) + 1) + clues.splits
    scopes = (cells, np.arange(count)), (classes, cells), (np.zeros(count, np.intp), classes)
    for scope, (within, across) in enumerate(scopes):
        parts = np.where(key.codes < 0, -1, _numbered(within, key.codes))
        parts[groups.too_large(parts + 1, _LARGEST_PART)] = -1
        trust = (scope == key.trusted) * (_LEAST_TRUST if _may_be_reversed(key, classes) else 1)
        yield _Suggestion(key.evidence, parts, within, across, trust)


def _may_be_reversed(key: Key, classes: Rows) -> bool:
    """Whether the thing may be named last, as in `day3_plant17`. The numbers of shots would be
    fewer than the things, and each would be found in several classes."""
    if key.rest is None or key.trusted is None:
        return False
    is_in_one_class = _numbered(key.rest + 1, classes).max() < len(np.unique(key.rest))
    return bool(key.rest.max() > key.codes.max() or (is_in_one_class and classes.any()))


def _support(suggestion: _Suggestion, around: Neighbourhood, groups: Groups) -> float:
    """By how much more than chance the nearest images are in the same part; 0 if not clearly.

    Only the neighbours that it would newly join count, and each pair of groups counts once.
    """
    parts, within, across, numbers = (
        suggestion.parts,
        suggestion.within,
        suggestion.across,
        groups.numbers,
    )
    across = across if across.max() + 1 < len(across) else numbers
    mates = _sizes(parts + 1) - _sizes(_numbered(parts + 1, across))
    chance = mates / np.maximum(_sizes(within) - _sizes(_numbered(within, across)), 1)

    a, b = np.arange(len(parts)).repeat(_TESTED), around.nearest[:, :_TESTED].ravel()
    counted = (within[a] == within[b]) & (across[a] != across[b]) & (numbers[a] != numbers[b])
    a, b = (side[counted & (parts[a] >= 0) & (mates[a] > 0)] for side in (a, b))
    low, high = np.minimum(numbers[a], numbers[b]), np.maximum(numbers[a], numbers[b])
    _, once = np.unique(low * len(parts) + high, return_index=True)
    hits, expected = np.count_nonzero((parts[a] == parts[b])[once]), chance[a[once]].sum()

    holds = hits > _LEAST_LIFT * expected and hits - expected > _SIGMAS * (expected + 1) ** 0.5
    return suggestion.trust + holds * (hits - expected) / (_TESTED * len(parts))


def _bursts(order: Order, classes: Rows) -> Iterator[Key]:
    """Cut the order at its long gaps: those above Otsu's threshold on their logarithms."""
    rows = _sorted_rows(order.values, np.zeros_like(classes))
    gaps = np.log1p(np.diff(order.values[rows]))
    if not order.has_gaps or len(np.unique(gaps)) < 2:
        return
    ranked, below = np.sort(gaps), np.arange(1, len(gaps))
    sums = (ranked - ranked.mean()).cumsum()[:-1]
    threshold = ranked[(sums**2 / (below * (len(gaps) - below))).argmax()]
    codes = np.full(len(classes), -1)
    codes[rows] = np.append(0, (gaps > threshold).cumsum())
    yield Key(order.evidence, codes)


def _runs(
    order: Order, classes: Rows, by_name: Rows, vectors: Floats, around: Neighbourhood
) -> Iterator[tuple[str, Pairs, NDArray[np.bool_]]]:
    """If neighbours in the order look alike, join each pair that is likelier related than not."""
    rows = _sorted_rows(order.values, classes)
    for step in (1, 2):  # so that one odd image does not break a run
        pairs = np.column_stack([rows[:-step], rows[step:]])
        a, b = pairs.T
        pairs = pairs[(classes[a] == classes[b]) & (by_name[a] != by_name[b])]
        if len(pairs) < FEWEST:
            return
        chances = around.chances(vectors, pairs)
        bounds = np.array([0.02, 0.05, 0.1, 0.15, 0.2, 0.3])
        # A small class has few others to be nearer than.
        by_chance = bounds + (1 / np.bincount(classes)[classes[pairs[:, 0]]]).mean()
        shares = (chances[:, None] <= bounds).mean(axis=0)
        best = (shares - _LEAST_LIFT * by_chance).argmax()
        excess = (shares[best] - by_chance[best]) * (len(pairs) / by_chance[best]) ** 0.5
        if shares[best] < _LEAST_LIFT * by_chance[best] or excess < _SIGMAS:
            return

        pairs, chances = (column[chances <= bounds[best]] for column in (pairs, chances))
        nearest_first = distances(vectors, pairs).argsort(kind="stable")
        yield order.evidence, pairs[nearest_first], np.full(len(pairs), shares[best] > 0.9)


def _distinct_keys(keys: Iterator[Key]) -> Iterator[Key]:
    """Those that join some rows, once each."""
    seen = set()
    for key in keys:
        identity = digest(key.codes.tobytes()), key.trusted
        if identity not in seen and 0 < key.codes.max() < np.count_nonzero(key.codes >= 0) - 1:
            seen.add(identity)
            yield key


def _distinct_orders(orders: Iterator[Order], classes: Rows) -> Iterator[Order]:
    seen: list[tuple[bool, Rows]] = []
    for order in orders:
        rows = _sorted_rows(order.values, classes)
        is_new = not any(gaps >= order.has_gaps and np.array_equal(rows, r) for gaps, r in seen)
        if is_new and len(rows) >= FEWEST:
            seen.append((order.has_gaps, rows))
            yield order


def _sorted_rows(values: NDArray[np.float64], classes: Rows) -> Rows:
    rows = np.flatnonzero(~np.isnan(values))
    return rows[np.lexsort((values[rows], classes[rows]))]


def chain(parts: Rows) -> Pairs:
    """Links that join the rows of each part."""
    rows = np.flatnonzero(parts >= 0)
    rows = rows[parts[rows].argsort(kind="stable")]
    return np.column_stack([rows[:-1], rows[1:]])[parts[rows[:-1]] == parts[rows[1:]]]


def _numbered(a: Rows, b: Rows) -> Rows:
    """A number for each different pair."""
    return np.unique(a * (int(b.max()) + 2) + b + 1, return_inverse=True)[1]


def _sizes(numbers: Rows) -> Rows:
    return np.bincount(numbers)[numbers]
