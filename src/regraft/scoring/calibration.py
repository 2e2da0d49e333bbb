"""The temperature that makes probabilities mean what they say."""

import math

import numpy as np

from regraft.scoring.task import Floats, Labels, Task

LOWEST, HIGHEST = 0.05, 20.0
_HALVINGS = 12  # of the range of its logarithm, which leaves 0.15%


def fit_temperature(task: Task, logits: Floats, labels: Labels) -> float:
    """The divisor of the logits with the least cross-entropy.

    Labels are smoothed as if one more image had been seen and missed, so that a small set
    without a mistake does not make the model certain of everything.
    """
    logs, labels = task.questions(logits, labels)
    smoothing = 1 / (len(labels) + 2)
    target = (1 - smoothing) * logs[np.arange(len(labels)), labels].mean() + smoothing * logs.mean()

    # The loss is convex in 1/T, and least where the expected logit equals that of the labels.
    low, high = LOWEST, HIGHEST
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        expected = (Task().probabilities(logs / middle) * logs).sum(axis=1).mean()
        low, high = (middle, high) if expected > target else (low, middle)
    return math.sqrt(low * high)


def calibrated_loss(task: Task, logits: Floats, labels: Labels) -> float:
    """Cross-entropy at the best temperature: it ranks models with less noise than accuracy."""
    return task.loss(logits / fit_temperature(task, logits, labels), labels)
