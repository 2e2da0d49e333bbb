"""The scaling that makes probabilities mean what they say."""

import math

import numpy as np

from regraft.scoring.task import Floats, Labels, Task, indicators

LOWEST, HIGHEST = 0.05, 20.0
_PULL = 4  # of the strength towards 1, in images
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


def fit_scaling(task: Task, evidence: Floats, prior: Floats, labels: Labels) -> tuple[float, float]:
    """The temperature and strength for which `evidence / temperature + strength * prior` fits best.

    One temperature for both would also scale the class frequencies, and leave a rare class's
    probabilities too high or too low. Few images leave the strength near 1.
    """
    if not prior.any():
        return fit_temperature(task, evidence, labels), 1.0

    from scipy.optimize import minimize

    classes = 2 if evidence.shape[1] == 1 else evidence.shape[1]
    smoothing, others = 1 / (len(labels) + 2), 2 if task.multi_label else classes
    smoothing /= classes if task.multi_label else 1
    target = (1 - smoothing) * indicators(labels, classes) + smoothing / others

    def loss_and_slope(point: Floats) -> tuple[float, Floats]:
        sharpness, strength = point
        logits = sharpness * evidence + strength * prior
        logs = task.log_probabilities(logits)
        loss = -(target * logs).sum()
        if task.multi_label:
            loss -= ((1 - target) * (logs - logits)).sum()
        errors = (np.exp(logs) - target)[:, -evidence.shape[1] :]
        slope = np.array(
            [(errors * evidence).sum(), errors.sum(axis=0) @ prior + _PULL * (strength - 1)]
        )
        return (loss + _PULL / 2 * (strength - 1) ** 2) / len(labels), slope / len(labels)

    bounds = (1 / HIGHEST, 1 / LOWEST), (0, 3)
    sharpness, strength = minimize(loss_and_slope, (1, 1), jac=True, bounds=bounds).x.tolist()
    return 1 / sharpness, strength
