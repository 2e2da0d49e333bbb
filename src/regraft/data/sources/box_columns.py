"""A table's columns that give a box for each row."""

import math
from contextlib import suppress
from dataclasses import dataclass

from regraft.data.sources.columns import Table, simplified
from regraft.errors import InputError
from regraft.flags import setting
from regraft.images.boxes import Box

_CORNERS = "xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom"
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
    for prefix in ("bbox", "box", ""):
        for names in (*_CORNERS, *(_SIZES + _CENTRES if prefix or repeats else ())):
            if all(prefix + name in keys for name in names.split()):
                indices = [keys.index(prefix + name) for name in names.split()]
                sides = [keys.index(key) for key in ("imagewidth", "imageheight") if key in keys]
                most = max((n for row in table.rows for n in _numbers(row, indices)), default=2)
                return BoxColumns(indices, names, sides if sides[1:] else [], most <= 1.1)
    return None


def refuse_boxes_in_one_cell(table: Table, image: int) -> None:
    index = table.find(["bbox", "box", "boundingbox"])
    if index is not None and len(set(table.column(image))) < len(table.rows):
        raise InputError(
            f'"{table.header[index]}" in {table.name} could hold two corners, or a corner and a '
            "size. Give the boxes as the columns xmin, ymin, xmax and ymax; or add "
            f"{setting('data.boxes', False)} to use whole images."
        )


def _numbers(cells: list[str], indices: list[int]) -> list[float]:
    with suppress(ValueError):
        numbers = [float(cells[index].replace(",", ".")) for index in indices]
        if all(map(math.isfinite, numbers)):
            return numbers
    return []
