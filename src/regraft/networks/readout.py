"""Readouts: what a head gets from the feature maps, beyond their means.

Both kinds whiten the features at each place. That needs sample images and no labels, so a readout
is part of the frozen backbone, and its output is cached like any other features.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from regraft.inference.spec import ReadoutShape

_MOST_CELLS_A_SIDE, _MOST_VALUES, _FEWEST_CHANNELS = 8, 8192, 8
_MOST_WEIGHTS = 1_200_000  # that a head spends on position, which keeps it small for many classes
_USUAL_PATCHES, _MOST_PATCHES, _MOST_CHANNELS = 256, 1024, 384
_FEWEST_DETECTORS, _MOST_DETECTORS = 32, 128
_MOST_PATCH_VALUES, _FEWEST_PATCH_CHANNELS = 160_000, 32  # where every patch is kept
# These keep whitening from magnifying noise. A search for the strongest patches would find it.
_DAMPING, _PATCH_DAMPING = 0.02, 2


def position_shape(channels: int, rows: int, columns: int, classes: int) -> ReadoutShape:
    """For one map of this size, read on a coarse grid."""
    cell = math.ceil(math.sqrt(rows * columns) / _MOST_CELLS_A_SIDE)
    cells = math.ceil(rows / cell) * math.ceil(columns / cell)
    kept = max(min(_MOST_VALUES, _MOST_WEIGHTS // classes) // cells, _FEWEST_CHANNELS)
    return ReadoutShape(inputs=channels, channels=min(kept, channels, _MOST_CHANNELS), cell=cell)


def patches_shape(channels: int, rows: int, columns: int, classes: int) -> ReadoutShape:
    """For one map of this size, of which the most unusual patches are read."""
    return ReadoutShape(
        inputs=channels,
        channels=min(channels, _MOST_CHANNELS),
        patches=min(max(_USUAL_PATCHES, rows * columns // 8), _MOST_PATCHES, rows * columns),
        detectors=min(max(2 * classes, _FEWEST_DETECTORS), _MOST_DETECTORS),
    )


def every_patch_shape(channels: int, rows: int, columns: int, classes: int) -> ReadoutShape:
    """The same for a chip, which cannot sort: each detector keeps its one strongest response."""
    shape, patches = patches_shape(channels, rows, columns, classes), rows * columns
    kept = min(shape.channels, max(_MOST_PATCH_VALUES // patches, _FEWEST_PATCH_CHANNELS))
    return shape.model_copy(update={"channels": kept, "patches": patches, "strongest": 1})


class Readout(nn.Module):
    """From a map of shape (images, channels, rows, columns) to one vector per image."""

    centre: Tensor
    projection: Tensor

    def __init__(self, shape: ReadoutShape) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("centre", torch.zeros(shape.inputs))
        self.register_buffer("projection", torch.zeros(shape.inputs, shape.channels))

    @property
    def is_fitted(self) -> bool:
        return bool(self.projection.any())

    def forward(self, found: Tensor) -> Tensor:
        return self.flattened(self.whitened(found))

    def places(self, found: Tensor) -> Tensor:
        """Of shape (images, rows, columns, channels), in fp32."""
        return self.cells(found.float()).permute(0, 2, 3, 1)

    def cells(self, found: Tensor) -> Tensor:
        if self.shape.cell == 1:
            return found
        return F.avg_pool2d(found, self.shape.cell, ceil_mode=True, count_include_pad=False)

    def whitened(self, found: Tensor) -> Tensor:
        with torch.autocast(found.device.type, enabled=False):
            return (self.places(found) - self.centre) @ self.projection

    def flattened(self, whitened: Tensor) -> Tensor:
        """Every cell in its place; or else the patches that lie furthest from the usual one."""
        values = whitened.flatten(1, 2)
        if 0 < self.shape.patches < values.shape[1]:
            unusual = values.square().sum(2).topk(self.shape.patches).indices
            values = values.gather(1, unusual[:, :, None].expand(-1, -1, self.shape.channels))
        return values.flatten(1)

    @torch.no_grad()
    def fit(self, places: Tensor) -> None:
        """To sample features of shape (places, channels): their leading axes, evened out."""
        spread = places.std(0, correction=0)
        spread = spread + 0.01 * spread.mean() + 1e-6
        standard = (places - places.mean(0)) / spread
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        kept = slice(-self.shape.channels, None)
        damping = _PATCH_DAMPING if self.shape.patches else _DAMPING
        units = (variances[kept].clamp(min=0) + damping).rsqrt()
        self.centre.copy_(places.mean(0))
        self.projection.copy_(axes[:, kept] * units / spread[:, None])
