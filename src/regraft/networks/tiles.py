"""Tiles: a large image as several small ones, since attention costs the square of their area."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from regraft.images.framing import Framing

TILE_SIDE = 448


@dataclass(frozen=True)
class Tiling:
    """`rows` by `columns` tiles of one `size`. Most networks take the image as a single tile."""

    rows: int
    columns: int
    size: tuple[int, int]
    padding: tuple[int, int, int, int]  # left, right, top, bottom

    @classmethod
    def of(cls, framing: Framing, patch: int | None, most_side: int | None = None) -> Tiling:
        """A transformer would drop an odd edge, so that is padded up to whole patches."""
        sides, step = (framing.height, framing.width), patch or 1
        rows, columns = (-(-side // (most_side or side)) for side in sides)
        height, width = (
            -(-sides[0] // (rows * step)) * step,
            -(-sides[1] // (columns * step)) * step,
        )
        padding = 0, columns * width - sides[1], 0, rows * height - sides[0]
        return cls(rows, columns, (height, width), padding)

    @property
    def count(self) -> int:
        return self.rows * self.columns

    def cut(self, images: Tensor) -> Tensor:
        """The tiles of all the images, as one batch."""
        images = F.pad(images, self.padding) if any(self.padding) else images
        if self.count == 1:
            return images
        parts = images.unflatten(3, (self.columns, -1)).unflatten(2, (self.rows, -1))
        return parts.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)

    def joined(self, maps: Tensor) -> Tensor:
        """The inverse of `cut`, for feature maps."""
        if self.count == 1:
            return maps
        parts = maps.unflatten(0, (-1, self.rows, self.columns)).permute(0, 3, 1, 4, 2, 5)
        return parts.flatten(4, 5).flatten(2, 3)
