"""Odd cells: a slip in one row must not add a class, or turn the task multi-label."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from difflib import get_close_matches

from regraft.data.sources.cells import LabelSet

_CODES = re.compile(r"\d+|(?<![a-z])[a-z]{1,3}(?![a-z])", re.IGNORECASE)
_FEWEST_OF_THE_USUAL = 5  # rows of each other label, beside which a lone one stands out
_FEWEST_BESIDE_A_SLIP = 10
_MOST_ODD, _ODD_SHARE, _MOST_ODD_SHARE = 2, 0.005, 0.05


def lone_values[Value: Hashable](values: Sequence[Value]) -> set[Value]:
    """Those that occur once, where they are few and every other one is common."""
    counts = Counter(values)
    lone = {value for value, count in counts.items() if count == 1}
    others = [count for count in counts.values() if count > 1]
    stand_out = len(others) > 1 and min(others) >= _FEWEST_OF_THE_USUAL
    return lone if stand_out and _are_few(len(lone), len(values)) else set()


def lone_cells(rows: Sequence[tuple[str, ...]]) -> set[tuple[str, ...]]:
    """Of the label columns. A new combination of usual labels is left to `stray_lists`."""
    lone = lone_values(rows)
    usual = {word for cells in set(rows) - lone for word in _words(cells)}
    return {cells for cells in lone if len(_words(cells)) < 2 or not set(_words(cells)) <= usual}


def _words(cells: tuple[str, ...]) -> list[str]:
    return re.findall(r"[\w-]+", " ".join(cells))


def slips(sets: Sequence[LabelSet]) -> dict[int, str]:
    """By row, why a rare label is no class. For data that has rare classes too."""
    counts = Counter(label for labels in sets for label in labels or ())
    common = [label for label, count in counts.items() if count >= _FEWEST_BESIDE_A_SLIP]
    why = {}
    for label in (label for label, count in counts.items() if count == 1):
        if meant := _meant_by(label, common):
            why[label] = f'is probably a slip for "{meant}"'
        elif not label.strip("?-.*/ "):
            why[label] = "is not a name"
    found = {row: why[x] for row, labels in enumerate(sets) for x in labels or () if x in why}
    return found if _are_few(len(found), len(sets)) else {}


def stray_lists(sets: Sequence[LabelSet]) -> list[int]:
    """The rows that have other than one label, if they are few."""
    rows = [row for row, labels in enumerate(sets) if labels is not None and len(labels) != 1]
    return rows if _are_few(len(rows), len(sets)) else []


def _meant_by(label: str, common: list[str]) -> str | None:
    """Names that differ in a number or a short word, as `grade II` may, are different classes."""
    alike = [name for name in common if _CODES.findall(name) == _CODES.findall(label)]
    alike = [name for name in alike if abs(len(name) - len(label)) <= 1]
    return next(iter(get_close_matches(label, alike, 1, 0.85)), None)


def _are_few(count: int, rows: int) -> bool:
    return count <= min(max(_MOST_ODD, _ODD_SHARE * rows), _MOST_ODD_SHARE * rows)
