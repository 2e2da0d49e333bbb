"""What the order of names, numbers or times shows: bursts, cycles of shots and runs of frames."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from regraft.data.related.merging import Links
from regraft.data.related.names import IN_CLASS_AND_SPLIT, Key, Order
from regraft.data.related.similarity import FEWEST, Neighbourhood, distances
from regraft.data.related.suggestions import LEAST_LIFT, SIGMAS
from regraft.data.sketches import Sketches
from regraft.scoring.task import Floats, Rows

_LONGEST_CYCLE, _FEWEST_CYCLES, _CYCLE_SAMPLE = 12, 20, 1000
_DENSE = 0.9  # of the numbers in its range, a counter has so many
_LEAST_TOLD = 0.15  # of the variance within classes, by the place in a cycle


def bursts(order: Order, classes: Rows) -> Iterator[Key]:
    """Cut the order at its long gaps: those above Otsu's threshold on their logarithms."""
    rows = _sorted_rows(order.values, np.zeros_like(classes))
    gaps = np.log1p(np.diff(order.values[rows]))
    if not order.has_gaps or len(np.unique(gaps)) < 2:
        return
    ranked, below = np.sort(gaps), np.arange(1, len(gaps))
    sums = (ranked - ranked.mean()).cumsum()[:-1]
    threshold = ranked[(sums**2 / (below * (len(gaps) - below))).argmax()]
    short, long = (np.expm1(gaps[side]) for side in (gaps <= threshold, gaps > threshold))
    tick = np.expm1(gaps[gaps > 0]).min(initial=1)
    if not len(long) or long.mean() < 2 * max(short.mean(), tick):
        return  # a steady beat, with jitter or rounded to seconds
    codes = np.full(len(classes), -1)
    codes[rows] = np.append(0, (gaps > threshold).cumsum())
    yield Key(order.evidence, codes)


def cycles(order: Order, sketches: Sketches, classes: Rows) -> Iterator[Key]:
    """A rig takes the same few shots of each part, from fixed sides or under fixed lights.

    Those need not look alike. But an image's place in the cycle then tells how it looks.
    """
    rows = _sorted_rows(order.values, np.zeros_like(classes))[:_CYCLE_SAMPLE]
    counted = order.values - order.values[rows].min(initial=np.inf)
    steps = np.nan_to_num(counted, nan=-1).astype(np.intp)
    if not _DENSE * steps.max() < len(np.unique(steps)) > len(steps) / 4:  # it is no counter
        return
    looks = _less_means(sketches[rows].astype(np.float32), classes[rows])
    total, told = np.square(looks).sum() + 1e-9, {}
    for length in range(2, min(_LONGEST_CYCLE, len(rows) // _FEWEST_CYCLES) + 1):
        left = np.square(_less_means(looks, steps[rows] % length)).sum()
        told[length] = 1 - left / total * len(rows) / (len(rows) - length)
    if (most := max(told.values(), default=0)) > _LEAST_TOLD:
        length = next(length for length in told if told[length] > 0.9 * most)  # not a multiple
        yield Key("a cycle of shots", steps // length, IN_CLASS_AND_SPLIT)


def _less_means(values: Floats, kinds: Rows) -> Floats:
    members = (kinds == np.unique(kinds)[:, None]).astype(np.float32)
    return values - members.T @ (members @ values / members.sum(axis=1, keepdims=True))


def runs(
    order: Order, classes: Rows, by_name: Rows, vectors: Floats, around: Neighbourhood
) -> Iterator[Links]:
    """If neighbours in the order look alike, join each pair that is likelier related than not."""
    rows = _sorted_rows(order.values, classes)
    for step in (1, 2):  # so that one odd image does not break a run
        pairs = np.column_stack([rows[:-step], rows[step:]])
        a, b = pairs.T
        is_open = (classes[a] == classes[b]) & (by_name[a] != by_name[b])
        pairs = pairs[is_open]
        if len(pairs) < FEWEST:
            return
        chances = around.chances(vectors, pairs)
        bounds = np.array([0.02, 0.05, 0.1, 0.15, 0.2, 0.3])
        # A small class has few others to be nearer than.
        by_chance = bounds + (1 / np.bincount(classes)[classes[pairs[:, 0]]]).mean()
        shares = (chances[:, None] <= bounds).mean(axis=0)
        best = (shares - LEAST_LIFT * by_chance).argmax()
        excess = (shares[best] - by_chance[best]) * (len(pairs) / by_chance[best]) ** 0.5
        if shares[best] < LEAST_LIFT * by_chance[best] or excess < SIGMAS:
            return

        pairs, chances = (column[chances <= bounds[best]] for column in (pairs, chances))
        nearest_first = distances(vectors, pairs).argsort(kind="stable")
        yield order.evidence, pairs[nearest_first], np.full(len(pairs), shares[best] > 0.9)


def distinct_orders(orders: Iterator[Order], classes: Rows) -> Iterator[Order]:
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
