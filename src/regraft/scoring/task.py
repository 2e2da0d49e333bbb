"""Task: from logits to probabilities to decisions."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
# One class index an image, or for a multi-label task a boolean matrix of images by classes.
Labels = NDArray[Any]

UNSURE, UNSURE_NAME, UNKNOWN_NAME = -1, "(unsure)", "(unknown)"
_NEVER = -16.0  # a logit for about one chance in ten million
UNKNOWN_ABOVE = 1.0  # the novelty from which an image is unknown


@dataclass(frozen=True)
class Task:
    """The decision rule: how a model's probabilities become predictions.

    Each tuple has one entry per class, or none at all. A multi-label task predicts every class
    whose probability reaches its threshold (0.5 without one). A single-label task predicts the
    class with the largest product of probability and weight, or `UNSURE` if that probability is
    under `unsure_below`. But the likeliest class that reaches its threshold goes before either.
    """

    kind: Literal["single-label", "multi-label"] = "single-label"
    thresholds: tuple[float | None, ...] = ()
    unsure_below: float = 0.0
    class_weights: tuple[float, ...] = ()  # above 1 for rare classes, if they are balanced
    min_recall: tuple[float | None, ...] = ()  # the needs that the thresholds were chosen for
    min_accuracy: float | None = None
    unknown_rate: float = 0.0  # that the novelty is scaled for; 0 if the model has none

    @property
    def without_thresholds(self) -> Task:
        return Task(self.kind, class_weights=self.class_weights)

    @property
    def multi_label(self) -> bool:
        return self.kind == "multi-label"

    def with_classes_it_lacks(self, count: int, logits: Floats) -> tuple[Task, Floats]:
        """The same predictions, with so many more classes at the end that are never predicted."""
        logits = logits if self.multi_label else self.log_probabilities(logits)
        task = replace(
            self,
            thresholds=self.thresholds and self.thresholds + (None,) * count,
            class_weights=self.class_weights and self.class_weights + (1.0,) * count,
            min_recall=self.min_recall and self.min_recall + (None,) * count,
        )
        return task, np.hstack([logits, np.full((len(logits), count), _NEVER)])

    def log_probabilities(self, logits: Floats) -> Floats:
        """One column a class, also for a one-logit head, whose logit is the second class's."""
        logits = np.asarray(logits, dtype=np.float64)
        if self.multi_label:
            return np.asarray(-np.logaddexp(0, -logits))

        if logits.shape[1] == 1:
            logits = np.hstack([np.zeros_like(logits), logits])
        shifted = logits - logits.max(axis=1, keepdims=True)
        del logits  # with many images and classes, each of these arrays is large
        shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        return shifted

    def probabilities(self, logits: Floats) -> Floats:
        logs = self.log_probabilities(logits)
        return np.exp(logs, out=logs)

    def loss(self, logits: Floats, labels: Labels) -> float:
        """Mean cross-entropy."""
        logs, answers = self.questions(logits, labels)
        return -float(logs[np.arange(len(answers)), answers].mean())

    def questions(self, logits: Floats, labels: Labels) -> tuple[Floats, Labels]:
        """Log-probabilities and the right column, for each image or each yes-or-no label."""
        if self.multi_label:
            logits, labels = logits.reshape(-1, 1), labels.ravel().astype(np.intp)
        return Task().log_probabilities(logits), labels

    def decide(self, probabilities: Floats) -> Labels:
        unset = 0.5 if self.multi_label else np.inf
        thresholds = np.array([unset if t is None else t for t in self.thresholds] or [unset])
        reached = probabilities >= thresholds
        if self.multi_label:
            return reached

        best = (probabilities * np.array(self.class_weights or 1)).argmax(axis=1)
        best[probabilities[np.arange(len(best)), best] < self.unsure_below] = UNSURE
        if not self.thresholds:
            return best
        favoured = np.where(reached, probabilities, -1).argmax(axis=1)
        return np.where(reached.any(axis=1), favoured, best)


def log_prior(labels: Labels, classes: int) -> Floats:
    """What the class frequencies add to each class's logit."""
    counts = class_counts(labels, classes)
    if labels.ndim == 2:
        return np.log((counts + 0.5) / (len(labels) - counts + 0.5))
    logs = np.log(np.where(counts > 0, counts, counts.max()))
    return np.zeros(classes) if np.ptp(logs) == 0 else logs - logs.mean()


def for_outputs(per_class: Floats, outputs: int) -> Floats:
    """Logits or offsets for a head of this width. A one-logit head has only their difference."""
    return np.diff(per_class) if per_class.shape[-1] > outputs else per_class


def indicators(labels: Labels, classes: int) -> NDArray[np.bool_]:
    """Labels or decisions of either kind as a boolean matrix of images by classes."""
    return labels if labels.ndim == 2 else labels[:, None] == np.arange(classes)


def class_counts(labels: Labels, classes: int) -> NDArray[np.intp]:
    return labels.sum(axis=0) if labels.ndim == 2 else np.bincount(labels, minlength=classes)
