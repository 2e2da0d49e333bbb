"""Points: the images as short vectors, which become known a part at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.scoring.task import Floats, Mask, Rows

_DIMENSIONS = 256
_BASIS_IMAGES = 2000  # the axes are found again with each part, until there are so many
_EARLIER_DEPTHS = 0.5  # their weight, against 1 for the final features
_IMAGES_A_CLUSTER, _MOST_CLUSTERS, _CLUSTERED, _STEPS = 25, 60, 4000, 10


@dataclass(frozen=True)
class Points:
    """Vectors of length 1, where an image is `ready`. Similar ones share a cluster."""

    vectors: Floats
    ready: Mask
    clusters: Rows
    centrality: Floats  # the cosine to the centre of its cluster

    @classmethod
    def none(cls, images: int) -> Points:
        zeros = np.zeros((images, 1), np.float32)
        return cls(zeros, np.zeros(images, bool), np.zeros(images, np.intp), zeros[:, 0])


class PointMaker:
    """Keeps the main axes of the features, so that a head is solved in milliseconds."""

    def __init__(self, images: int, widths: Sequence[int]) -> None:
        self._points = Points.none(images)
        self._weights = np.repeat([1, *[_EARLIER_DEPTHS] * (len(widths) - 1)], widths)
        self._rows, self._features = np.empty(0, np.intp), np.empty((0, sum(widths)), np.float32)

    def add(self, rows: Rows, features: Floats) -> Points:
        """All that there are so far. Earlier results stay as they were."""
        vectors, ready = self._points.vectors.copy(), self._points.ready.copy()
        if len(self._rows) < _BASIS_IMAGES:
            rows = self._rows = np.concatenate([self._rows, rows])
            features = self._features = np.concatenate([self._features, features])
            self._find_axes(features[:_BASIS_IMAGES])
            vectors = np.zeros((len(ready), self._axes.shape[1]), np.float32)
        vectors[rows], ready[rows] = unit_length((features - self._centre) @ self._axes), True

        nearness = vectors @ _centres(vectors[ready]).T
        self._points = Points(vectors, ready, nearness.argmax(axis=1), nearness.max(axis=1))
        return self._points

    def _find_axes(self, features: Floats) -> None:
        """By a randomised singular value decomposition."""
        self._centre, variances = features.mean(axis=0), features.var(axis=0)
        floor = 0.05 * np.median(variances) + 1e-12
        scales = (self._weights / np.sqrt(variances + floor)).astype(np.float32)
        scaled = (features - self._centre) * scales
        mixing = np.random.default_rng(0).standard_normal((len(scaled), _DIMENSIONS), np.float32)
        span = np.linalg.qr(scaled @ (scaled.T @ mixing)).Q
        axes = np.linalg.qr(scaled.T @ span).Q
        self._axes = axes * scales[:, None]


def _centres(vectors: Floats) -> Floats:
    """Spherical k-means."""
    sample = np.random.default_rng(0).permutation(vectors)[:_CLUSTERED]
    centres = sample[: min(len(sample) // _IMAGES_A_CLUSTER + 2, _MOST_CLUSTERS)]
    for _ in range(_STEPS):
        nearest = (sample @ centres.T).argmax(axis=1)
        members = np.unique(nearest)[:, None] == nearest
        centres = unit_length(members.astype(np.float32) @ sample)
    return centres


def unit_length(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
