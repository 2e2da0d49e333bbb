"""A box in an image, which is an example of its own."""

import math
from dataclasses import dataclass

from regraft.errors import UnreadableImage

_SAME_SHAPE = 0.02  # of two aspect ratios


@dataclass(frozen=True, slots=True)
class Box:
    """Left, top, right and bottom in the upright image.

    They are pixels of an image of the size `frame`, if the annotations give one. The file may
    have been resized since. A frame of (1, 1) makes them fractions.
    """

    edges: tuple[float, float, float, float]
    frame: tuple[float, float] | None = None

    def within(self, size: tuple[int, int]) -> tuple[int, int, int, int]:
        """Whole pixels of an image of this size."""
        frame = self.frame or size
        across, down = size[0] / frame[0], size[1] / frame[1]
        if frame != (1, 1) and not math.isclose(across, down, rel_tol=_SAME_SHAPE):
            raise UnreadableImage(
                "its boxes are for {:g} × {:g} pixels, and upright it has {} × {}".format(
                    *frame, *size
                )
            )
        scaled = zip(self.edges, (across, down) * 2, size * 2, strict=True)
        left, top, right, bottom = (min(max(round(e * s), 0), side) for e, s, side in scaled)
        if right <= left or bottom <= top:
            raise UnreadableImage("the box is empty, or outside the image")
        return left, top, right, bottom


@dataclass(frozen=True, slots=True)
class Boxed:
    """The bytes of an image file, and the part of it that counts."""

    content: bytes
    box: Box
