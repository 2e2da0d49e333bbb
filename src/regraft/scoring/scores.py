"""Scores: what a model answered on labelled images, and how far the figures can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.scoring.task import UNKNOWN_ABOVE, Floats, Labels, Rows, Task


class Role(StrEnum):
    HELD_OUT = "held out"
    OUT_OF_FOLD = "out of fold"
    USED_FOR_CHOICES = "used for choices"
    TRAINED_ON = "trained on"
    UNCHECKED = "unchecked"  # for weights without the run folder that knows what they have seen


@dataclass(frozen=True)
class Scores:
    """Logits and decisions for some rows of a Catalog, beside their true labels.

    A decision does not depend on the `novelty`, which only a finished model may have.
    """

    task: Task
    role: Role
    rows: Rows
    labels: Labels
    logits: Floats
    decisions: Labels
    novelty: Floats | None = None

    @classmethod
    def of(cls, task: Task, role: Role, rows: Rows, labels: Labels, logits: Floats) -> Scores:
        return cls(task, role, rows, labels, logits, task.decide(task.probabilities(logits)))

    @classmethod
    def joined(cls, folds: Sequence[Scores]) -> Scores:
        """Several folds as one, in row order."""
        order = np.concatenate([fold.rows for fold in folds]).argsort()
        columns = (
            np.concatenate([getattr(fold, name) for fold in folds])[order]
            for name in ("rows", "labels", "logits", "decisions")
        )
        return cls(folds[0].task, folds[0].role, *columns)

    def take(self, chosen: Rows | NDArray[np.bool_]) -> Scores:
        columns: tuple[NDArray[Any], ...] = self.rows, self.labels, self.logits, self.decisions
        taken = Scores(self.task, self.role, *(column[chosen] for column in columns))
        return taken if self.novelty is None else replace(taken, novelty=self.novelty[chosen])

    @property
    def unknown(self) -> NDArray[np.bool_]:
        if self.novelty is None:
            return np.zeros(len(self.rows), bool)
        return self.novelty > UNKNOWN_ABOVE

    @cached_property
    def probabilities(self) -> Floats:
        return self.task.probabilities(self.logits)

    @cached_property
    def correct(self) -> NDArray[np.bool_]:
        """Whether each image was answered exactly right."""
        return np.asarray((self.decisions == self.labels).reshape(len(self.rows), -1).all(axis=1))

    @property
    def accuracy(self) -> float:
        return float(self.correct.mean())

    @property
    def loss(self) -> float:
        return self.task.loss(self.logits, self.labels)
