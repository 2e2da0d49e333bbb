"""Joining linked images into groups, without letting a class collapse into one."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from regraft.data.duplicates import connected
from regraft.data.sketches import Pairs
from regraft.scoring.task import Rows

# The most of a class that one group may hold, through weak links and through strong ones.
_WEAK_SHARE, STRONG_SHARE = 0.2, 0.75
_STRAY_SHARE = 0.05  # of a group's images
_SMALL_GROUP = 12  # one of this size is allowed in any class that has room for two

type Links = tuple[str, Pairs, NDArray[np.bool_]]  # their evidence, pairs of rows, which are strong


class Groups:
    """`numbers` has each row's group, counted from 0."""

    def __init__(self, numbers: Rows, classes: Rows, is_held_out: NDArray[np.bool_]) -> None:
        self.numbers, self._classes, self.is_held_out = numbers, classes, is_held_out
        self._sizes = np.bincount(classes)
        self.collapsing: set[int] = set()  # the classes in which a strong link had to be cut

    def too_large(self, numbers: Rows, share: float) -> NDArray[np.bool_]:
        """For each row, whether its group under `numbers` holds over this share of some class."""
        cells = numbers * len(self._sizes) + self._classes
        _, cells, sizes = np.unique(cells, return_inverse=True, return_counts=True)
        return np.isin(numbers, numbers[sizes[cells] > self._limits(share)[self._classes]])

    def are_huge(self) -> bool:
        """Whether most images are in groups that weak links could not have made."""
        return bool(self.too_large(self.numbers, _WEAK_SHARE).mean() > 0.5)

    def note_too_large(self, parts: Rows) -> None:
        """Note the classes that one of these `parts` would nearly fill. -1 is no part."""
        cells = (parts + 1) * len(self._sizes) + self._classes
        self.collapsing.update(
            self._classes[self.too_large(cells, STRONG_SHARE) & (parts >= 0)].tolist()
        )

    def without_stray(self, found: Links) -> Links:
        """Links between single images, less those from a held-out group that has very few.

        Among hundreds of images some match by chance, which must not cost the user their split.
        """
        evidence, links, strong = found
        sizes, ends = np.bincount(self.numbers), self.numbers[links]
        linked = np.unique(links[ends[:, 0] != ends[:, 1]])
        is_stray = np.bincount(self.numbers[linked], minlength=len(sizes)) < _STRAY_SHARE * sizes
        is_stray[self.numbers[~self.is_held_out]] = False
        kept = ~is_stray[ends].any(axis=1)
        return evidence, links[kept], strong[kept]

    def joined(self, links: Pairs) -> Rows:
        """The groups that there would be if all these links were followed."""
        return connected(self.numbers[links], int(self.numbers.max()) + 1)[self.numbers]

    def join(self, links: Pairs, strong: NDArray[np.bool_], seen: bool = False) -> int:
        """Follow the links, which are in order of strength. Gives the number of merges.

        One that is strong, or `seen` in the pixels, joins held-out images to any number of training
        ones. A limit there would hide a leak.
        """
        pairs, before = self.numbers[links], self.numbers.max()
        at_risk = self.too_large(self.joined(links), _WEAK_SHARE)
        risky = at_risk[links[:, 0]] & (pairs[:, 0] != pairs[:, 1])
        allowed = ~risky
        rows = np.flatnonzero(at_risk)
        allowed[risky] = self._within_limits(pairs[risky], strong[risky], seen, rows)
        self.numbers = self.joined(links[allowed])
        return int(before - self.numbers.max())

    def _limits(self, share: float) -> NDArray[np.float64]:
        small = np.minimum(_SMALL_GROUP, np.ceil(self._sizes / 2))
        return np.maximum(share * self._sizes, small)

    def _within_limits(
        self, pairs: Pairs, strong: NDArray[np.bool_], seen: bool, rows: Rows
    ) -> list[bool]:
        """Kruskal's algorithm, passing over each link that would make a group too large."""
        from scipy.cluster.hierarchy import DisjointSet

        contents: dict[int, Counter[int]] = {}
        for group, label in zip(
            *(c[rows].tolist() for c in (self.numbers, self._classes)), strict=True
        ):
            contents.setdefault(group, Counter())[label] += 1
        by_strength = self._limits(_WEAK_SHARE).tolist(), self._limits(STRONG_SHARE).tolist()
        sets, allowed = DisjointSet(contents), []
        in_training = set(self.numbers[~self.is_held_out].tolist())
        for (a, b), is_strong in zip(pairs.tolist(), strong.tolist(), strict=True):
            a, b, limits = sets[a], sets[b], by_strength[is_strong]
            small, large = sorted((contents[a], contents[b]), key=len)
            full = [c for c in small if large[c] and small[c] + large[c] > limits[c] and a != b]
            if (is_strong or seen) and (a in in_training) != (b in in_training):
                full = []
            allowed.append(not full)
            if is_strong:
                self.collapsing.update(full)
            if not full and sets.merge(a, b):
                large.update(small)
                contents[sets[a]] = large
                if in_training & {a, b}:
                    in_training.add(sets[a])
        return allowed


def chain(parts: Rows) -> Pairs:
    """Links that join the rows of each part."""
    rows = np.flatnonzero(parts >= 0)
    rows = rows[parts[rows].argsort(kind="stable")]
    return np.column_stack([rows[:-1], rows[1:]])[parts[rows[:-1]] == parts[rows[1:]]]
