"""Sketches: tiny grey versions of images, and finding the pairs that are nearly equal.

Each sketch is hashed several times by the signs of random projections. Sorting by one hash puts
similar sketches side by side, so comparing only neighbours takes time in proportion to N log N,
however alike the images are.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 12

_TABLES, _NEIGHBOURS = 16, 4
_MOST_BITS_APART = 22  # of 64, on a hash that the pair was not found by
_MOST_APART = 6.0  # root mean square, in grey levels
_KEPT = 3  # pairs for each image, which bounds the cost of confirming them
_CHUNK = 20_000

Sketches = NDArray[np.float16]
Pairs = NDArray[np.intp]  # shape (pairs, 2)


def sketch(image: Image.Image) -> Sketches:
    grey = image.convert("F").resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=8)
    return np.asarray(grey, np.float16).ravel()  # whole grey levels would flatten a calm sea


def close_pairs(sketches: Sketches) -> Pairs:
    """For each sketch, its few nearest others among those that could be copies of it."""
    count, hashes = len(sketches), _hashes(sketches)
    codes, distances = [np.empty(0, np.intp)], [np.empty(0, np.float32)]
    for table in range(_TABLES):
        order = hashes[table].argsort(kind="stable")
        other = hashes[table - 1][order]
        for gap in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero(np.bitwise_count(other[gap:] ^ other[:-gap]) <= _MOST_BITS_APART)
            a, b = order[near], order[near + gap]
            apart = _distances(sketches, a, b)
            close = apart <= _MOST_APART
            codes.append((np.minimum(a, b) * count + np.maximum(a, b))[close])
            distances.append(apart[close])

    unique, first = np.unique(np.concatenate(codes), return_index=True)
    return _nearest_few(np.column_stack(np.divmod(unique, count)), np.concatenate(distances)[first])


def nearly_equal(a: Sketches, b: Sketches) -> NDArray[np.bool_]:
    """A strict test for rows of sketches, for when the images themselves are not at hand."""
    spread, difference = a.std(axis=1, dtype=np.float32), a.astype(np.float32) - b
    return (np.abs(difference.mean(axis=1)) < 1.5) & (
        difference.std(axis=1) < np.minimum(0.15 * spread, 1.5)
    )


def _hashes(sketches: Sketches) -> NDArray[np.uint64]:
    """Shape (tables, sketches). Brightness is taken out, as it would decide most of the bits."""
    planes = np.random.default_rng(0).normal(size=(SIDE * SIDE, _TABLES * 64)).astype(np.float32)
    planes -= planes.mean(axis=0)
    hashes = np.empty((len(sketches), _TABLES), np.uint64)
    for start in range(0, len(sketches), _CHUNK):
        signs = sketches[start : start + _CHUNK].astype(np.float32) @ planes > 0
        hashes[start : start + _CHUNK] = np.packbits(signs, axis=1).view(">u8")
    return np.ascontiguousarray(hashes.T)


def _distances(sketches: Sketches, a: NDArray[np.intp], b: NDArray[np.intp]) -> NDArray[np.float32]:
    apart = np.empty(len(a), np.float32)
    for start in range(0, len(a), _CHUNK):
        part = slice(start, start + _CHUNK)
        difference = sketches[a[part]].astype(np.float32) - sketches[b[part]]
        apart[part] = np.sqrt(np.einsum("ij,ij->i", difference, difference)) / SIDE
    return apart


def _nearest_few(pairs: Pairs, distances: NDArray[np.float32]) -> Pairs:
    ends = pairs.ravel()
    order = np.lexsort((distances.repeat(2), ends))
    rank = np.arange(len(ends)) - ends[order].searchsorted(ends[order])
    return pairs[np.unique(order[rank < _KEPT] // 2)]
