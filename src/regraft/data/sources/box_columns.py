"""A table's columns that give a box for each row."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from unicodedata import normalize

import numpy as np

from regraft.data.sources.columns import Table, simplified
from regraft.errors import InputError
from regraft.flags import setting
from regraft.images.boxes import Box
from regraft.images.decoding import MAX_PICTURE_SIDE
from regraft.scoring.task import Floats

_CORNERS = (
    "xmin ymin xmax ymax",
    "x1 y1 x2 y2",
    "x0 y0 x1 y1",
    "xtl ytl xbr ybr",
    "left top right bottom",
)
_SIZES = [
    f"{start} {size}"
    for start in ("x y", "xmin ymin", "left top")
    for size in ("w h", "width height")
]
_CENTRES = [
    f"{centre} {size}"
    for centre in ("xcenter ycenter", "cx cy", "centerx centery")
    for size in ("w h", "width height")
]
_SPELLINGS = *_CORNERS, *_SIZES, *_CENTRES
_EDGE = 1.02  # of the image, as a fraction, with room for rounding


@dataclass(frozen=True)
class BoxColumns:
    indices: list[int]
    names: str  # one of the spellings above
    frame: list[int]  # the image's width and height, if they are given
    are_fractions: bool

    def box(self, cells: list[str]) -> Box | None:
        """None unless the cells are four numbers."""
        if not (numbers := _numbers(cells, self.indices)):
            return None
        left, top, right, bottom = numbers
        if self.names in _CENTRES:
            left, top = left - right / 2, top - bottom / 2
        if self.names not in _CORNERS:
            right, bottom = left + right, top + bottom
        frame = [1, 1] if self.are_fractions else _numbers(cells, self.frame)
        return Box(
            (left, top, right, bottom), (frame[0], frame[1]) if frame and min(frame) > 0 else None
        )


def find_box_columns(table: Table, image: int) -> BoxColumns | None:
    """With one row for each image, `x` and `y` more often say where it was taken."""
    keys = [simplified(heading) for heading in table.header]
    repeats = len(set(table.column(image))) < len(table.rows)
    for prefix, names in product(("bbox", "box", "", *["roi"] * repeats), _SPELLINGS):
        may_be_a_place = not (prefix or repeats) and names.startswith(("x y", "c", "xcenter"))
        if all(prefix + name in keys for name in names.split()) and not may_be_a_place:
            indices = [keys.index(prefix + name) for name in names.split()]
            numbers = np.array([n for row in table.rows if (n := _numbers(row, indices))])
            if len(numbers) and _could_be_boxes(numbers, names):
                are_fractions = bool(numbers.max() <= 1.1)
                if are_fractions and names.startswith("x y"):
                    names = _corner_or_centre(numbers, names, table)
                frame = _frame_columns(table, keys, indices if names in _CORNERS else [])
                return BoxColumns(indices, names, frame, are_fractions)
    return None


def refuse_unclear_boxes(table: Table, image: int) -> None:
    """Where an image has several rows, and columns seem to hold boxes in some other form."""
    named = [
        heading for heading in table.header if re.match("b?box|boundingbox", simplified(heading))
    ]
    if named and len(set(table.column(image))) < len(table.rows):
        raise InputError(
            f'"{named[0]}" in {table.name} could be of two corners, or of a corner and a size. '
            "Give the boxes as the columns xmin, ymin, xmax and ymax; or add "
            f"{setting('data.boxes', False)} to use whole images."
        )


def _could_be_boxes(numbers: Floats, names: str) -> bool:
    """And not, say, map coordinates."""
    sizes = numbers[:, 2:] - numbers[:, :2] * (names in _CORNERS)
    fits = (sizes > 0).all(axis=1) & (np.abs(numbers) < MAX_PICTURE_SIDE).all(axis=1)
    return bool(fits.mean() > 0.5)


def _corner_or_centre(numbers: Floats, names: str, table: Table) -> str:
    """YOLO's `x` and `y` are the centre. Only one reading usually keeps the boxes inside."""
    as_corners = (numbers[:, :2] + numbers[:, 2:]).max() < _EDGE
    as_centres = (np.abs(numbers[:, :2] - 0.5) + numbers[:, 2:] / 2).max() + 0.5 < _EDGE
    if as_corners == as_centres:
        raise InputError(
            f'Are "x" and "y" in {table.name} a corner or the centre of each box? Rename them '
            '"xmin" and "ymin", or "x_center" and "y_center".'
        )
    return names if as_corners else _CENTRES[0]


def _frame_columns(table: Table, keys: list[str], corners: list[int]) -> list[int]:
    """A plain `width` is the image's, and not the box's, if each box ends within it."""
    for prefix in ("image", "img", ""):
        if {f"{prefix}width", f"{prefix}height"} <= set(keys) and (prefix or corners):
            sides = [keys.index(f"{prefix}width"), keys.index(f"{prefix}height")]
            rows = (n for row in table.rows if (n := _numbers(row, [*corners, *sides])))
            if prefix or all(n[2] <= n[4] + 1 and n[3] <= n[5] + 1 for n in rows):
                return sides
    return []


def _numbers(cells: list[str], indices: list[int]) -> list[float]:
    with suppress(ValueError):
        numbers = [float(normalize("NFKC", cells[index]).replace(",", ".")) for index in indices]
        if all(map(math.isfinite, numbers)):
            return numbers
    return []
