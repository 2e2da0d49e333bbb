"""Task: from logits to probabilities to decisions."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.intp]
# One class index an image, or for a multi-label task a boolean matrix of images by classes.
Labels = NDArray[Any]

UNSURE, UNSURE_NAME = -1, "(unsure)"


@dataclass(frozen=True)
class Task:
    """How a model's outputs are read.

    `thresholds` has one entry a class, or none at all. A multi-label task answers every class
    whose probability reaches its threshold (0.5 without one). A single-label task answers the
    likeliest class, except that a class which reaches its threshold goes first; failing that,
    a probability under `unsure_below` gives `UNSURE`.
    """

    kind: Literal["single-label", "multi-label"] = "single-label"
    thresholds: tuple[float | None, ...] = ()
    unsure_below: float = 0.0

    @property
    def multi_label(self) -> bool:
        return self.kind == "multi-label"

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

        likeliest = probabilities.argmax(axis=1)
        likeliest[probabilities.max(axis=1) < self.unsure_below] = UNSURE
        if not self.thresholds:
            return likeliest
        favoured = np.where(reached, probabilities, -1).argmax(axis=1)
        return np.where(reached.any(axis=1), favoured, likeliest)

    def frequency_offsets(self, labels: Labels, outputs: int) -> Floats:
        """What the class frequencies add to each logit. This is all of class balancing.

        A balanced model has these taken out, so that it judges a rare class as it would a common
        one: a probe subtracts them from its bias, and training adds them back inside the loss
        (logit adjustment, arXiv 2007.07314). A multi-label task has thresholds for this instead.
        """
        if self.multi_label:
            return np.zeros(outputs)

        counts = np.bincount(labels, minlength=max(outputs, 2))
        logs = np.log(np.where(counts > 0, counts, counts.max()))
        return np.asarray(logs[1:] - logs[0] if outputs == 1 else logs - logs.mean())


def indicators(labels: Labels, classes: int) -> NDArray[np.bool_]:
    """Labels or decisions of either kind as a boolean matrix of images by classes."""
    return labels if labels.ndim == 2 else labels[:, None] == np.arange(classes)


def class_counts(labels: Labels, classes: int) -> NDArray[np.intp]:
    return labels.sum(axis=0) if labels.ndim == 2 else np.bincount(labels, minlength=classes)
