"""Likely wrong labels: those that a model which never saw the image disagrees with most."""

from dataclasses import dataclass

import numpy as np

from regraft.scoring.scores import Scores

_MULTI_LABEL_FROM = 0.9
_MOST_WRONG = 0.5  # a model that disagrees with more labels than this is itself the suspect
_LEARNABLE_FROM = 10  # images; a model doubts a rarer label only because it cannot learn it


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

    probabilities, labels = scores.probabilities, scores.labels
    if (probabilities.argmax(axis=1) != labels).mean() > _MOST_WRONG:
        return []
    suggested, own = probabilities.argmax(axis=1), probabilities[np.arange(len(labels)), labels]
    return [
        LabelIssue(int(scores.rows[i]), int(labels[i]), int(suggested[i]), float(1 - own[i]))
        for i in np.argsort(own, kind="stable")
        if suggested[i] != labels[i]
    ]


def _multi_label_issues(scores: Scores) -> list[LabelIssue]:
    """Each label is unlikely to begin with, so a rare one is doubted against its frequency."""
    frequencies = scores.labels.mean(axis=0)
    present = scores.probabilities * (1 - frequencies)
    absent = (1 - scores.probabilities) * frequencies
    against = np.where(scores.labels, absent / (present + absent + 1e-12), scores.probabilities)

    against[:, scores.labels.sum(axis=0) < _LEARNABLE_FROM] = 0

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
