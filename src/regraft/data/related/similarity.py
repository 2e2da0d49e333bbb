"""How alike images look, always measured against the spread of the data itself."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from regraft.data.sketches import SIDE, Pairs, Sketches
from regraft.images.appearance import HISTOGRAM
from regraft.scoring.task import Floats, Rows

FEWEST = 12  # images, under which looks have no spread to be measured against

_SAMPLE, _CHUNK = 5000, 20_000
_LAYOUT_WEIGHT, _LAYOUT_AXES, _AXES = 0.3, 32, 40
_LEAF, _TREES = 1500, 3  # up to a leaf's size, neighbours are exact
USUAL_RANK, _CLASS_QUANTILE, _CLASSMATES = 20, 0.6, 24
_NEAREST = 6


def embed(appearances: NDArray[np.float16], sketches: Sketches) -> Floats:
    """Unit vectors, in which what all the images share counts for little.

    So a fixed camera's background drops out, and what differs in front of it remains.
    """
    return unit(
        np.hstack(
            [
                _whitened(appearances[:, :HISTOGRAM], _AXES, standardise=True),
                _whitened(appearances[:, HISTOGRAM:], _AXES, standardise=True),
                _LAYOUT_WEIGHT * _whitened(_layouts(sketches), _LAYOUT_AXES, standardise=False),
            ]
        )
    )


def distances(vectors: Floats, pairs: Pairs) -> Floats:
    """Cosine distances."""
    parts = (pairs[start : start + _CHUNK].T for start in range(0, len(pairs), _CHUNK))
    products = [np.einsum("ij,ij->i", vectors[a], vectors[b]) for a, b in parts]
    return 1 - np.concatenate([np.empty(0, np.float32), *products])


@dataclass(frozen=True)
class Neighbourhood:
    """Each image's nearest others, and how far from it images usually are."""

    nearest: NDArray[np.intp]  # (images, a few), nearest first
    ratios: Floats  # of their distance to the usual one; far under 1 for images of one thing
    to_classmates: Floats  # (images, a few): distances to random images of the same class

    @classmethod
    def of(cls, vectors: Floats, classes: Rows) -> Neighbourhood:
        nearest, apart = _neighbours(vectors, min(USUAL_RANK, len(vectors) - 1))
        to_classmates = _to_classmates(vectors, classes)
        # A class that is tight, or smaller than the rank, must not pass for one thing.
        in_class = np.quantile(to_classmates, _CLASS_QUANTILE, axis=1)
        usual = apart[:, -1].clip(max=in_class)
        nearest, apart = nearest[:, :_NEAREST], apart[:, :_NEAREST]
        of_pairs = usual[nearest].clip(max=usual[:, None])
        ratios = apart / of_pairs.clip(1e-3)
        return cls(nearest, ratios, to_classmates)

    def links(self, below: float) -> tuple[Pairs, Floats]:
        """The pairs whose ratio is under a bound, and their ratios."""
        rows, ranks = np.nonzero(self.ratios < below)
        return np.column_stack([rows, self.nearest[rows, ranks]]), self.ratios[rows, ranks]

    def mutual(self, below: float) -> Pairs:
        """The pairs that are each other's nearest, with a ratio under a bound; closest first."""
        rows, nearest, ratios = np.arange(len(self.nearest)), self.nearest[:, 0], self.ratios[:, 0]
        rows = rows[(nearest[nearest] == rows) & (rows < nearest) & (ratios < below)]
        rows = rows[ratios[rows].argsort(kind="stable")]
        return np.column_stack([rows, nearest[rows]])

    def chances(self, vectors: Floats, pairs: Pairs) -> Floats:
        """For each pair, how often a random image of the same class is as near to one of them."""
        apart = distances(vectors, pairs)[:, None]
        as_near = sum((self.to_classmates[side] <= apart + 1e-6).sum(axis=1) for side in pairs.T)
        return np.asarray(as_near / (2 * _CLASSMATES))


def centres(vectors: Floats, groups: Rows) -> Floats:
    sums = np.zeros((groups.max() + 1, vectors.shape[1]), np.float32)
    order = groups.argsort(kind="stable")
    np.add.reduceat(vectors[order], groups[order].searchsorted(np.arange(len(sums))), out=sums)
    return unit(sums)


def unit(values: Floats) -> Floats:
    squares = np.einsum("ij,ij->i", values, values)
    values /= np.sqrt(squares).clip(1e-9)[:, None]
    return values


def _layouts(sketches: Sketches) -> Floats:
    """Where the light and dark details are, whatever the exposure."""
    from scipy.ndimage import gaussian_filter

    logs = np.log(sketches.astype(np.float32) + 8).reshape(-1, SIDE, SIDE)
    logs -= gaussian_filter(logs, (0, 1.5, 1.5), truncate=2)
    return unit(logs.reshape(len(logs), -1))


def _whitened(values: NDArray[np.floating], axes: int, standardise: bool) -> Floats:
    """On the principal axes of a sample, with the largest of them damped."""
    sample = values[:: -(-len(values) // _SAMPLE)].astype(np.float64)
    centre, spread = sample.mean(axis=0), sample.std(axis=0)
    scale = 1 / (spread + 0.1 * spread.mean() + 1e-3) if standardise else np.ones(len(spread))
    sample = (sample - centre) * scale
    variances, basis = (part[..., -axes:] for part in np.linalg.eigh(sample.T @ sample))
    basis = scale[:, None] * basis / np.sqrt(variances.clip(0) + 0.01 * variances[-1] + 1e-9)
    return unit((values - centre.astype(np.float32)) @ basis.astype(np.float32))


def _to_classmates(vectors: Floats, classes: Rows) -> Floats:
    """An image that is alone in its class is compared with any others."""
    count, order = len(classes), classes.argsort(kind="stable")
    sizes = np.bincount(classes)[classes[order]]
    starts = np.where(sizes > 1, classes[order].searchsorted(classes[order]), 0)
    sizes = np.where(sizes > 1, sizes, count)

    found, random = np.empty((count, _CLASSMATES), np.float32), np.random.default_rng(0)
    for column in range(_CLASSMATES):  # one from each stretch of the class, and never itself
        steps = 1 + ((column + random.random(count)) / _CLASSMATES * (sizes - 1)).astype(np.intp)
        others = order[starts + (np.arange(count) - starts + steps) % sizes]
        found[order, column] = distances(vectors, np.column_stack([order, others]))
    return found


def _neighbours(vectors: Floats, count: int) -> tuple[NDArray[np.intp], Floats]:
    """The nearest among those that share a leaf in any of a few trees, in N log N time."""
    nearest = np.zeros((len(vectors), count), np.intp)
    apart, random = np.full(nearest.shape, 2, np.float32), np.random.default_rng(0)
    trees, most = (_TREES, _LEAF // 3) if len(vectors) > _LEAF else (1, _LEAF)
    for _ in range(trees):
        for leaf in _leaves(vectors, np.arange(len(vectors)), most, random):
            within = 1 - (points := vectors[leaf]) @ points.T
            np.fill_diagonal(within, 3)
            place = leaf.searchsorted(nearest[leaf]).clip(max=len(leaf) - 1)
            known, rank = np.nonzero((leaf[place] == nearest[leaf]) & (apart[leaf] < 2))
            within[known, place[known, rank]] = 3  # found in an earlier tree

            best = np.argpartition(within, count - 1, axis=1)[:, :count]
            rows = np.hstack([nearest[leaf], leaf[best]])
            found = np.hstack([apart[leaf], np.take_along_axis(within, best, 1)])
            order = found.argsort(axis=1, kind="stable")[:, :count]
            nearest[leaf] = np.take_along_axis(rows, order, 1)
            apart[leaf] = np.take_along_axis(found, order, 1)
    return nearest, apart


def blocks(vectors: Floats) -> Iterator[Rows]:
    """All rows, in parts that are alike and small enough to compare each with each."""
    return _leaves(vectors, np.arange(len(vectors)), _LEAF, np.random.default_rng(0))


def _leaves(vectors: Floats, rows: Rows, most: int, random: np.random.Generator) -> Iterator[Rows]:
    """Halve the rows along a direction in which they are spread, until the parts are small."""
    if len(rows) <= most:
        yield np.sort(rows)
        return
    sample = vectors[random.choice(rows, 64)]
    sample -= sample.mean(axis=0)
    order = (vectors[rows] @ (sample.T @ (sample @ sample[0]))).argsort(kind="stable")
    for half in np.array_split(rows[order], 2):
        yield from _leaves(vectors, half, most, random)
