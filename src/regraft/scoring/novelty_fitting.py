"""Fitting a Detector to features, and choosing the distance at which an image is unknown."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from regraft.scoring.novelty import Detector, parts_matrix
from regraft.scoring.task import Floats, Labels, Rows

_MOST_FITTED, _MOST_AXES = 800, 64  # more of either hardly catches more
_SPARE_AXES = 8  # make the leading ones of a randomised decomposition accurate
_FINAL_SHARE = 1 / 3  # of the score. Final features tell the subject, and earlier ones its look.
_LEAST_DISTANCE = 1e-3  # at unit length; less is rounding
_TAIL_SHARE, _FEWEST_IN_TAIL, _LEAST_TAIL, _TAIL_CAUTION = 0.1, 5, 0.03, 1.5
_MOST_BEYOND = 1.5  # times the highest score, as distances at unit length are bounded
_LEAST_ROUGHNESS_MARGIN = 0.15


def fit_detector(features: Floats, widths: Sequence[int]) -> Detector:
    """Probabilistic PCA of each part, on the first rows. Its thresholds are still to be set."""
    features = features[:_MOST_FITTED]
    count = max(min(_MOST_AXES, len(features) // 3), 1)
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
        others = np.flatnonzero(may_fit & (folds != fold))[:_MOST_FITTED]
        detector = fit_detector(features[others], widths)
        distances[folds == fold] = detector.distances(features[folds == fold])
    return distances.clip(_LEAST_DISTANCE)


def part_weights(distances: Floats) -> Floats:
    """Weights under which a usual image scores about 1."""
    earlier = distances.shape[1] - 1
    shares = np.full(earlier + 1, (1 - _FINAL_SHARE) / max(earlier, 1))
    shares[0] = _FINAL_SHARE if earlier else 1
    return np.asarray(shares / np.median(distances, axis=0))


def threshold_for(scores: Floats, labels: Labels, groups: Rows, rate: float) -> float:
    """The score that new images exceed at no more than this rate, on average.

    That also holds with the classes weighted equally. Otherwise a rare class, such as a defect,
    could have every unknown image.
    """
    order, count = np.argsort(-scores), len(scores)
    _, firsts = np.unique(groups[order], return_index=True)
    highest = np.log(scores[order[np.sort(firsts)]])  # of each group, in falling order
    # A new group is as likely to fall in any of the gaps around these. So many may be above.
    if (gaps := rate * (len(highest) + 1)) < 1:
        return math.exp(highest[0]) * min(math.pow(gaps, -_tail_scale(highest)), _MOST_BEYOND)

    weightings = [np.ones(count)]
    if labels.ndim == 1:
        sizes = np.bincount(labels)
        weightings.append(count / np.count_nonzero(sizes) / sizes[labels[order]])
    allowed = (gaps - 1) * count / len(highest) + 1 + 1e-9  # images at or above the threshold
    above = min(int(np.count_nonzero(weights.cumsum() <= allowed)) for weights in weightings)
    return float(scores[order[max(above, 1) - 1]])


def _tail_scale(falling: Floats) -> float:
    """Too few groups have none as rare as is asked for, so their tail is taken as exponential."""
    tail = falling[: max(int(_TAIL_SHARE * len(falling)), _FEWEST_IN_TAIL) + 1]
    excess = float((tail - tail[-1]).sum()) / max(len(tail) - 1, 1)
    return _TAIL_CAUTION * max(excess, _LEAST_TAIL)


def most_roughness(roughness: Floats, rate: float) -> float:
    """Halfway from the roughest images to noise; or beyond, if such images are no mere strays."""
    roughest = float(np.quantile(roughness, 1 - rate / 2, method="lower"))
    return max((1 + roughest) / 2, roughest + _LEAST_ROUGHNESS_MARGIN)
