"""Choosing thresholds on probabilities for a stated need."""

import math

import numpy as np
from numpy.typing import NDArray

from regraft.scoring.metrics import operating_points
from regraft.scoring.task import Floats

_OWN_THRESHOLD_FROM = 10  # images of a label; rarer ones share the threshold of all labels
_SLACK = 0.98  # a threshold sits a little under the probability that set it, to absorb rounding


def for_f1(truth: NDArray[np.bool_], probabilities: Floats) -> list[float]:
    """For each label of a multi-label task, the threshold with the best F1."""
    shared = _best_f1(truth.ravel(), probabilities.ravel())
    return [
        _best_f1(present, column) if present.sum() >= _OWN_THRESHOLD_FROM else shared
        for present, column in zip(truth.T, probabilities.T, strict=True)
    ]


def for_recall(probabilities: Floats, recall: float) -> float:
    """The threshold that a new image of the class reaches with probability `recall` or more.

    A new image is as likely to fall in any of the n + 1 gaps between these n, which is stricter
    than matching the recall on these alone.
    """
    gaps_below = math.floor((len(probabilities) + 1) * (1 - recall) + 1e-9)
    return _SLACK * float(np.sort(probabilities)[max(gaps_below, 1) - 1])


def for_accuracy(confidences: Floats, right: NDArray[np.bool_], accuracy: float) -> float:
    """The lowest confidence from which answers are right at least so often.

    If there is none, the one that comes nearest; the report then says that the need is not met.
    """
    thresholds, hits, misses = operating_points(right, confidences)
    reached = hits / (hits + misses + 1)  # as if one more were wrong
    good = np.flatnonzero(reached >= min(accuracy, reached.max()))
    return 0.0 if good[-1] == len(thresholds) - 1 else float(thresholds[good[-1]])


def _best_f1(truth: NDArray[np.bool_], probabilities: Floats) -> float:
    thresholds, hits, false_alarms = operating_points(truth, probabilities)
    best = int((hits / (truth.sum() + hits + false_alarms)).argmax())
    return float(thresholds[best : best + 2].mean())  # midway to the first image left out
