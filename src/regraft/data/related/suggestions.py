"""Testing the groups that a name, folder, column or time suggests against how the images look."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from regraft.data.related.merging import STRONG_SHARE, Groups, chain
from regraft.data.related.names import Key
from regraft.scoring.task import Rows
from regraft.storage import digest

SIGMAS, LEAST_LIFT = 4.5, 2  # above chance, for a suggestion to be taken

_LEAST_TRUST = 1e-9  # so that whatever the pixels support comes first
_MANY_PARTS = 8
_TESTED = 3  # neighbours of each image
_LARGEST_PART = 0.4  # of a class: names that share more than this tell a kind of image


@dataclass(frozen=True)
class Suggestion:
    """A key in one scope: it joins rows that agree in `within`, and differ in `across`."""

    evidence: str
    parts: Rows  # -1 for a row that it says nothing about
    tested: Rows  # the same, without the parts that are too large to tell anything
    within: Rows
    across: Rows
    trust: float  # the support that it has without the pixels

    def collapses(self, groups: Groups) -> bool:
        """Whether most images would end in groups that are too large to be things.

        Among many parts, those that are large by themselves do not count.
        """
        collapsed = groups.too_large(groups.joined(chain(self.parts)), _LARGEST_PART)
        if len(np.unique(self.tested)) > _MANY_PARTS:
            collapsed &= self.parts == self.tested
        return bool(collapsed.mean() >= 0.5)

    def support(self, nearest: Rows, groups: Groups) -> float:
        """By how much more than chance the `nearest` rows are in the same part; 0 if not clearly.

        Only the neighbours that it would newly join count, and each pair of groups counts once.
        """
        parts, within, numbers = self.tested, self.within, groups.numbers
        across = self.across if self.across.max() + 1 < len(parts) else numbers
        mates = _sizes(parts + 1) - _sizes(_numbered(parts + 1, across))
        chance = mates / (_sizes(within) - _sizes(_numbered(within, across))).clip(1)

        a, b = np.arange(len(parts)).repeat(_TESTED), nearest[:, :_TESTED].ravel()
        counted = (within[a] == within[b]) & (across[a] != across[b]) & (numbers[a] != numbers[b])
        a, b = (side[counted & (parts[a] >= 0) & (mates[a] > 0)] for side in (a, b))
        low, high = np.minimum(numbers[a], numbers[b]), np.maximum(numbers[a], numbers[b])
        _, once = np.unique(low * len(parts) + high, return_index=True)
        hits, expected = np.count_nonzero((parts[a] == parts[b])[once]), chance[a[once]].sum()

        holds = hits > LEAST_LIFT * expected and hits - expected > SIGMAS * (expected + 1) ** 0.5
        return self.trust + holds * (hits - expected) / (_TESTED * len(parts))


def supported(
    keys: Iterator[Key], classes: Rows, splits: NDArray[np.int8], nearest: Rows, groups: Groups
) -> list[Suggestion]:
    """The best supported first."""
    found = (s for key in _distinct_keys(keys) for s in _suggestions(key, classes, splits, groups))
    weighed = [(support, s) for s in found if (support := s.support(nearest, groups))]
    return [suggestion for _, suggestion in sorted(weighed, key=lambda pair: -pair[0])]


def _suggestions(
    key: Key, classes: Rows, splits: NDArray[np.int8], groups: Groups
) -> Iterator[Suggestion]:
    count, cells = len(key.codes), classes * (int(splits.max()) + 1) + splits
    scopes = (cells, np.arange(count)), (classes, cells), (np.zeros(count, np.intp), classes)
    for scope, (within, across) in enumerate(scopes):
        parts = np.where(key.codes < 0, -1, _numbered(within, key.codes))
        tested = np.where(groups.too_large(parts + 1, _LARGEST_PART), -1, parts)
        trust = (scope == key.trusted) * (_LEAST_TRUST if _may_be_reversed(key, classes) else 1)
        if not (key.is_deliberate and trust):
            largest = STRONG_SHARE if key.is_deliberate else _LARGEST_PART
            parts[groups.too_large(parts + 1, largest)] = -1
        yield Suggestion(key.evidence, parts, tested, within, across, trust)


def _may_be_reversed(key: Key, classes: Rows) -> bool:
    """Whether the thing may be named last, as in `day3_plant17`. The numbers of shots would be
    fewer than the things, and each would be found in several classes."""
    if key.rest is None or key.trusted is None:
        return False
    is_in_one_class = _numbered(key.rest + 1, classes).max() < len(np.unique(key.rest))
    return bool(key.rest.max() > key.codes.max() or (is_in_one_class and classes.any()))


def _distinct_keys(keys: Iterator[Key]) -> Iterator[Key]:
    """Those that join some rows, once each."""
    seen = set()
    for key in keys:
        identity = digest(key.codes.tobytes()), key.trusted, key.is_deliberate
        if identity not in seen and 0 < key.codes.max() < np.count_nonzero(key.codes >= 0) - 1:
            seen.add(identity)
            yield key


def _numbered(a: Rows, b: Rows) -> Rows:
    """A number for each different pair."""
    return np.unique(a * (int(b.max()) + 2) + b + 1, return_inverse=True)[1]


def _sizes(numbers: Rows) -> Rows:
    return np.bincount(numbers)[numbers]
