"""Stratified group splits: whole groups go into parts that each keep the class proportions."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from regraft.scoring.task import Labels

FREE = -1
_LARGE_GROUP = 0.02  # of all rows; such groups are placed first, while the rest can even them out


def stratified_group_split(
    labels: Labels,
    groups: NDArray[np.intp],
    shares: list[float],
    seed: int,
    placed: NDArray[np.intp] | None = None,
) -> NDArray[np.intp]:
    """Give each row a part, numbered as in `shares`, in time linear in the rows.

    Groups come in random order, and each goes to the part that most lacks its classes. A row
    whose entry in `placed` is not `FREE` keeps that part, and takes its group along.
    """
    strata = _strata(labels)
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    part_of = np.full(len(sizes), FREE)
    if placed is not None:
        np.maximum.at(part_of, groups, placed)
    free = np.random.default_rng(seed).permutation(np.flatnonzero(part_of == FREE))
    large = np.where(sizes > _LARGE_GROUP * len(groups), sizes, 0)
    free = free[np.argsort(-large[free], kind="stable")]

    totals = np.bincount(strata)
    lacking = _targets(totals, shares)
    settled = part_of[groups] != FREE
    np.subtract.at(lacking, (strata[settled], part_of[groups][settled]), 1)

    # Plain lists: NumPy's cost for each call would be most of the time of this loop.
    lacks, overall, weights = lacking.tolist(), lacking.sum(axis=0).tolist(), totals.tolist()
    members, ends = strata[groups.argsort(kind="stable")].tolist(), sizes.cumsum().tolist()
    tie_break = 1e-3 / len(groups) ** 2
    for group, size in zip(free.tolist(), sizes[free].tolist(), strict=True):
        held = members[ends[group] - size : ends[group]]
        counts = Counter(held).items() if size > 1 else ((held[0], 1),)
        wants = [
            sum(n * lacks[s][part] / weights[s] for s, n in counts) + tie_break * overall[part]
            for part in range(len(shares))
        ]
        part = part_of[group] = wants.index(max(wants))
        overall[part] -= size
        for stratum, count in counts:
            lacks[stratum][part] -= count

    _fill_empty_parts(part_of, free[np.argsort(sizes[free], kind="stable")], len(shares))
    return part_of[groups]


def _strata(labels: Labels) -> NDArray[np.intp]:
    """A row's class or, if it has several, the rarest of them."""
    if labels.ndim == 1:
        return labels
    return np.asarray(np.where(labels, labels.sum(axis=0), len(labels) + 1).argmin(axis=1))


def _targets(totals: NDArray[np.intp], shares: list[float]) -> NDArray[np.float64]:
    """Rows wanted, by class and part. A class with enough rows puts one in each part."""
    targets = np.outer(totals, shares).astype(np.float64)
    short = np.maximum(0.999 - targets, 0) * (totals >= len(shares))[:, None]
    targets += short
    targets[:, np.argmax(shares)] -= short.sum(axis=1)
    return targets


def _fill_empty_parts(part_of: NDArray[np.intp], movable: NDArray[np.intp], parts: int) -> None:
    """With a few large groups a small part can end up empty: give it the smallest spare one."""
    for part in np.setdiff1d(np.arange(parts), part_of):
        spare = movable[np.bincount(part_of)[part_of[movable]] > 1]
        part_of[spare[:1]] = part
