"""Fitting a Detector to features. Its thresholds are chosen in `novelty_thresholds.py`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from regraft.scoring.novelty import Detector, parts_matrix
from regraft.scoring.task import Floats, Rows

MOST_FITTED, MOST_AXES = 800, 64  # more of either hardly catches more
_SPARE_AXES = 8  # make the leading ones of a randomised decomposition accurate
_FINAL_SHARE = 1 / 3  # of the score. Final features tell the subject, and earlier ones its look.
_MEAN_AND_SPREAD = 3, 1  # of an earlier depth. A spread varies more among images of one kind.
_GRID_SHARE = 2 / 3  # where position tells the classes apart, it also tells what is usual
_LEAST_DISTANCE = 1e-3  # at unit length; less is rounding


def fit_detector(features: Floats, widths: Sequence[int]) -> Detector:
    """Probabilistic PCA of each part, on the first rows. Its thresholds are still to be set."""
    features = features[:MOST_FITTED]
    count = max(min(MOST_AXES, len(features) // 3), 1)
    parts = np.split(features, np.cumsum(widths)[:-1], axis=1)
    centres, axes = zip(*(_gaussian(part, count) for part in parts), strict=True)
    unset = np.ones(len(widths), np.float32), np.ones((), np.float32)
    return Detector(parts_matrix(widths), np.concatenate(centres), np.concatenate(axes), *unset)


def _gaussian(part: Floats, count: int) -> tuple[Floats, Floats]:
    """The centre and so many axes. Every other direction counts as the last axis does."""
    part = part / np.sqrt(np.einsum("ij,ij->i", part, part) + 1e-12)[:, None]
    centre = part.mean(axis=0)
    part -= centre

    kept = max(min(count, part.shape[1] // 3), 1)
    basis: Floats = np.random.default_rng(0).standard_normal(
        (part.shape[1], kept + _SPARE_AXES), np.float32
    )
    for _ in range(2):
        basis = np.linalg.qr(part.T @ (part @ basis)).Q
    coordinates = part @ basis
    variances, turns = np.linalg.eigh(coordinates.T @ coordinates)
    variances = variances[-kept:].clip(1e-12)

    axes = np.zeros((part.shape[1], count), np.float32)
    axes[:, :kept] = basis @ turns[:, -kept:] * np.sqrt(1 - variances[0] / variances)
    return centre, axes


def out_of_fold_distances(
    features: Floats, widths: Sequence[int], folds: Rows, may_fit: NDArray[np.bool_]
) -> Floats:
    """Each row's distances from the rows of the other folds that `may_fit`."""
    distances = np.empty((len(features), len(widths)), np.float32)
    for fold in np.unique(folds):
        others = np.flatnonzero(may_fit & (folds != fold))[:MOST_FITTED]
        detector = fit_detector(features[others], widths)
        distances[folds == fold] = detector.distances(features[folds == fold])
    return distances.clip(_LEAST_DISTANCE)


def part_weights(distances: Floats, has_grid: bool) -> Floats:
    """Weights under which a usual image scores about 1. A grid is the last part."""
    if has_grid:
        pooled = (1 - _GRID_SHARE) * part_weights(distances[:, :-1], has_grid=False)
        return np.append(pooled, _GRID_SHARE / np.median(distances[:, -1]))
    earlier = np.resize(_MEAN_AND_SPREAD, distances.shape[1] - 1)
    final = _FINAL_SHARE if len(earlier) else 1
    shares = np.append(final, (1 - final) * earlier / max(earlier.sum(), 1))
    return np.asarray(shares / np.median(distances, axis=0))
