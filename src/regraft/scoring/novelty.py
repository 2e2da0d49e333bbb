"""Novelty: how far an image is from the training images. Over 1, it is unknown.

Each formula takes NumPy arrays or torch tensors, so it serves fitting, the network and its exports.
"""

from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from regraft.scoring.task import Floats

type Array = Any  # of NumPy or of torch

_FAINT = 0.03  # a variance in grey levels, summed over channels, under which an image is flat
_EVERY_NTH_ROW = 4


class Detector(NamedTuple):
    """A Gaussian for each part of the features: the final ones, and those of earlier depths."""

    parts: Array  # (parts, blocks): 1 where one of the equal blocks of features is in a part
    centre: Array  # (width,): the mean of each part at unit length
    axes: Array  # (width, axes): where training images vary; the longer, the more they do
    weights: Array  # (parts,): of the distances, so that their sum is 1 at the threshold
    most_roughness: Array  # a scalar

    def novelty(self, features: Array, roughness: Array) -> Array:
        """The larger of two scores: that of the features, and that of the pixels."""
        far, rough = self.distances(features) @ self.weights, roughness / self.most_roughness
        return far + (rough - far).clip(min=0)

    def distances(self, features: Array) -> Array:
        """Mahalanobis distances up to a factor, of shape (images, parts)."""
        (parts, blocks), (width, axes) = self.parts.shape, self.axes.shape
        features = features.reshape(-1, blocks, width // blocks)
        lengths = ((features * features).sum(2) @ self.parts.T + 1e-12) ** 0.5
        offsets = features / (lengths @ self.parts)[:, :, None] - self.centre.reshape(blocks, -1)
        by_block = offsets.swapaxes(0, 1) @ self.axes.reshape(blocks, -1, axes)
        along = (self.parts @ by_block.reshape(blocks, -1)).reshape(parts, -1, axes)
        squares = (offsets * offsets).sum(2) @ self.parts.T - (along * along).sum(2).T
        return squares.clip(min=0) ** 0.5


def parts_matrix(widths: Sequence[int]) -> Floats:
    return np.eye(len(widths), dtype=np.float32).repeat(np.array(widths) // gcd(*widths), axis=1)


def roughness(pixels: Array) -> Array:
    """Near 0 where neighbouring pixels are alike, as in a photo, and 1 for noise or a flat frame.

    A network may take those for a calm surface. `pixels` are floats from 0 to 255, of shape
    (images, channels, height, width). Rows and columns that are all black, as padding is, are left
    out.
    """
    rows = pixels[:, :, ::_EVERY_NTH_ROW]
    total = rows.sum(1)
    inside = total.sum(1).clip(max=1)[:, None, :] * total.sum(2).clip(max=1)[:, :, None]
    count = inside.sum((1, 2)).clip(min=1)
    centred = rows - (rows.sum((2, 3)) / count[:, None])[:, :, None, None]
    steps, pairs = rows[..., 1:] - rows[..., :-1], inside[..., 1:] * inside[..., :-1]
    across = ((steps * steps).sum(1) * pairs).sum((1, 2)) / 2
    variance = ((centred * centred).sum(1) * inside).sum((1, 2))
    return (across + _FAINT * count) / (variance + _FAINT * count)
