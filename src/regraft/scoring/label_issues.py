"""Likely wrong labels: those that a model which never saw the image disagrees with most."""

from dataclasses import dataclass

import numpy as np

from regraft.scoring.calibration import fit_scaling
from regraft.scoring.scores import Scores
from regraft.scoring.task import Floats, Task, log_prior

_MULTI_LABEL_FROM = 0.9
_NOISE, _SHARPNESS = np.geomspace(0.002, 0.5, 16), (1, 1.2, 1.5, 2, 3)
_MOST_WRONG = 0.5  # a model that disagrees with more labels than this is itself the suspect
LEARNABLE_FROM = 10  # images; a model doubts a rarer label only because it cannot learn it


@dataclass(frozen=True)
class LabelIssue:
    """Class indices. For a multi-label row one is None: a label to take away, or one to add."""

    row: int
    label: int | None
    suggested: int | None
    confidence: float  # that the label is wrong


def label_issues(scores: Scores) -> list[LabelIssue]:
    """Most suspect first. `scores` must come from a model that was not fitted to these rows."""
    if scores.task.multi_label:
        return _multi_label_issues(scores)

    labels, suggested = scores.labels, scores.task.without_thresholds.decide(scores.probabilities)
    if (suggested != labels).mean() > _MOST_WRONG:
        return []
    chances = _chances_of_being_wrong(scores)
    return [
        LabelIssue(int(scores.rows[i]), int(labels[i]), int(suggested[i]), float(chances[i]))
        for i in np.argsort(-chances, kind="stable")
        if suggested[i] != labels[i]
    ]


def _chances_of_being_wrong(scores: Scores) -> Floats:
    """Fit "a label is right, or else drawn at random", and give each label's chance of the latter.

    A weak model's surprises are explained by its own doubt, so it finds little noise and accuses
    nobody. Of the rates of noise that fit about equally well, the lowest is taken.
    """
    task, labels = Task(), scores.labels
    logs = scores.task.log_probabilities(scores.logits)
    logs += np.log(scores.task.class_weights or 1)
    prior = log_prior(labels, logs.shape[1])
    temperature, strength = fit_scaling(task, logs, prior, labels)

    rows, by_chance = np.arange(len(labels)), (np.bincount(labels) / len(labels))[labels]
    sharpened = (logs * (factor / temperature) + strength * prior for factor in _SHARPNESS)
    own = np.array([task.probabilities(logits)[rows, labels] for logits in sharpened])
    fits = np.array([np.log((1 - rate) * own + rate * by_chance).sum(axis=1) for rate in _NOISE])
    index = int((fits.max(axis=1) >= fits.max() - 2).argmax())
    own, noise = own[fits[index].argmax()], _NOISE[index] * by_chance
    return noise * (1 - own) / ((1 - _NOISE[index]) * own + noise)


def _multi_label_issues(scores: Scores) -> list[LabelIssue]:
    """Each label is unlikely to begin with, so a rare one is doubted against its frequency."""
    frequencies = scores.labels.mean(axis=0)
    present = scores.probabilities * (1 - frequencies)
    absent = (1 - scores.probabilities) * frequencies
    against = np.where(scores.labels, absent / (present + absent + 1e-12), scores.probabilities)

    against[:, scores.labels.sum(axis=0) < LEARNABLE_FROM] = 0

    found = []
    for i in np.argsort(-against.max(axis=1), kind="stable"):
        row, label = int(scores.rows[i]), int(against[i].argmax())
        confidence = float(against[i, label])
        if confidence > _MULTI_LABEL_FROM:
            has_it = scores.labels[i, label]
            found.append(
                LabelIssue(row, label if has_it else None, None if has_it else label, confidence)
            )
    return found
