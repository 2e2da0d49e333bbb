"""Windows that slide over one image: the edge of one is the opposite edge of the next."""

from collections.abc import Iterator

import numpy as np

from regraft.data.related.similarity import USUAL_RANK, blocks, unit
from regraft.data.sketches import SIDE, Pairs, Sketches
from regraft.scoring.task import Floats, Rows

_MATCH, _LEAST_USUAL = 0.2, 0.02  # a distance as a share of the usual one; the usual one
_SAMPLE, _COMMON = 100, 0.15  # images; the share of them that must have a match in another group


def overlapping(sketches: Sketches, vectors: Floats, groups: Rows) -> Pairs:
    """Pairs that share at least half of their area, the best first.

    There are none unless such pairs are common, which a sample shows. Many images are compared
    only with those whose `vectors` are near.
    """
    pairs: list[Pairs] = []
    ratios: list[Floats] = []
    for rows in blocks(vectors):
        if not pairs:
            sample = slice(None, None, -(-len(rows) // _SAMPLE))
            is_new = groups[rows[sample], None] != groups[rows]
            if ((_ratios(sketches[rows], sample) < _MATCH) & is_new).any(axis=1).mean() < _COMMON:
                return np.empty((0, 2), np.intp)
        found = _ratios(sketches[rows], slice(None))
        pairs.append(rows[np.argwhere(matches := np.maximum(found, found.T) < _MATCH)])
        ratios.append(found[matches])
    return np.concatenate(pairs)[np.concatenate(ratios).argsort(kind="stable")]


def _ratios(sketches: Sketches, chosen: slice) -> Floats:
    """From the chosen images to all: the distance at the best shift, against the usual one."""
    own = np.arange(len(sketches))[chosen]
    best = np.zeros((len(own), len(sketches)), np.float32)
    for first, second in _shared_parts(sketches):
        np.maximum(best, first[chosen] @ second.T, out=best)
        np.maximum(best, second[chosen] @ first.T, out=best)
    apart = 1 - best
    apart[np.arange(len(own)), own] = 3
    rank = min(USUAL_RANK, len(sketches) // 2) - 1
    usual = np.partition(apart, rank, axis=1)[:, [rank]]
    return np.asarray(apart / np.maximum(usual, _LEAST_USUAL))


def _shared_parts(sketches: Sketches) -> Iterator[list[Floats]]:
    """For each shift across or down, in half cells, the part at either end that would be shared."""
    grids = sketches.astype(np.float32).reshape(-1, SIDE, SIDE)
    for grid in (grids, grids.transpose(0, 2, 1)):
        # These lie a quarter of a cell to either side, so that both are blurred alike.
        early = 0.75 * grid[..., :-1] + 0.25 * grid[..., 1:]
        late = 0.25 * grid[..., :-1] + 0.75 * grid[..., 1:]
        for shift in range(1, SIDE // 2 + 1):
            kept = SIDE - shift
            for ends in ((grid[..., shift:], grid), (late[..., shift - 1 :], early)):
                parts = (end[..., :kept].reshape(len(end), -1) for end in ends)
                yield [unit(part - part.mean(axis=1, keepdims=True)) for part in parts]
