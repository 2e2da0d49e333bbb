"""Figures from Scores. The tests hold each to scikit-learn's, which is slow to import."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import UNSURE, Floats, Task, indicators

MetricName = Literal["accuracy", "balanced_accuracy", "macro_f1", "mean_average_precision", "loss"]

CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Skipped:
    """A file that was left out, and why."""

    path: str
    reason: str


@dataclass(frozen=True)
class ClassMetrics:
    """A figure is None where there is nothing to measure it on."""

    precision: float
    recall: float | None
    f1: float | None
    support: int
    mean_confidence: float | None  # of the class's correct predictions
    average_precision: float | None


@dataclass(frozen=True)
class Means:
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class ThresholdCost:
    """A class's threshold, and its figures had the likeliest class been answered instead."""

    threshold: float
    plain_precision: float
    plain_recall: float | None
    flagged: float | None = None  # the share of its images answered as any class with a threshold


@dataclass(frozen=True)
class DecisionCost:
    """What a model's thresholds change. Elsewhere, "unsure" counts as a mistake."""

    plain_accuracy: float
    plain_macro_f1: float
    unsure_below: float
    unsure: float
    accuracy_when_sure: float | None
    thresholds: dict[str, ThresholdCost]


class Metrics(BaseModel):
    """The content of `metrics.json`. Fractions run from 0 to 1."""

    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...]
    multi_label: bool
    split: str
    role: Role
    images: int
    accuracy: float  # for a multi-label task, of images with every label right
    accuracy_interval: tuple[float, float]
    balanced_accuracy: float
    top5_accuracy: float | None
    mean_average_precision: float
    mean_average_precision_interval: tuple[float, float] | None = None
    baseline: float  # the headline figure of a model that knows only the label frequencies
    loss: float
    ece: float
    macro: Means
    weighted: Means
    per_class: dict[str, ClassMetrics]
    decisions: DecisionCost | None = None
    skipped: tuple[Skipped, ...] = ()

    @property
    def macro_f1(self) -> float:
        return self.macro.f1

    @property
    def headline(self) -> float:
        """Accuracy, or for a multi-label model mean average precision."""
        return self.mean_average_precision if self.multi_label else self.accuracy

    def merit(self, name: MetricName) -> float:
        """The named figure, signed so that more is better."""
        return -self.loss if name == "loss" else float(getattr(self, name))


def compute_metrics(
    scores: Scores,
    classes: Sequence[str],
    split: str = "",
    skipped: Sequence[Skipped] = (),
    groups: NDArray[Any] | None = None,
) -> Metrics:
    """Every figure of `scores`. Means over classes leave out those with no image.

    The slow interval of a multi-label figure is only for one that is reported, on a `split`.
    `groups` has one for each scored row.
    """
    truth = indicators(scores.labels, len(classes))
    answered = indicators(scores.decisions, len(classes))
    columns = zip(classes, truth.T, answered.T, scores.probabilities.T, strict=True)
    per_class = {name: _class_metrics(*column) for name, *column in columns}

    scored = [figures for figures in per_class.values() if figures.support]
    supports = np.array([figures.support for figures in scored])
    table = np.array([(c.precision, c.recall, c.f1, c.average_precision) for c in scored])
    macro, weighted = table.mean(axis=0), np.average(table, axis=0, weights=supports)
    images, multi_label = len(truth), scores.task.multi_label
    independent = images if groups is None else _independent_images(scores.correct, groups)
    _, recall, _, average_precision = macro
    resampled = _resampled_interval(scores, average_precision) if multi_label and split else None

    return Metrics(
        classes=tuple(classes),
        multi_label=multi_label,
        split=split,
        role=scores.role,
        images=images,
        accuracy=scores.accuracy,
        accuracy_interval=wilson_interval(scores.accuracy * independent, independent),
        balanced_accuracy=(recall + _specificity(truth, answered)) / 2 if multi_label else recall,
        top5_accuracy=None if multi_label or len(classes) <= 5 else _top5_accuracy(scores),
        mean_average_precision=average_precision,
        mean_average_precision_interval=resampled,
        baseline=(supports.mean() if multi_label else supports.max()) / images,
        loss=scores.loss,
        ece=calibration_error(scores),
        macro=Means(*macro[:3].tolist()),
        weighted=Means(*weighted[:3].tolist()),
        per_class=per_class,
        decisions=_decision_cost(scores, classes),
        skipped=tuple(skipped),
    )


def _independent_images(correct: NDArray[np.bool_], groups: NDArray[Any]) -> float:
    """How many images these are worth, given that those of a group are right or wrong together."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    errors = correct - correct.mean()
    if not errors.any():  # nothing shows how alike they are, so a group counts once
        return len(sizes)
    inflation = np.square(np.bincount(numbers, errors)).sum() / np.square(errors).sum()
    return float(len(correct) / max(inflation, 1))


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """The 95% confidence interval of a proportion."""
    z = 1.959964
    centre = (successes + z**2 / 2) / (trials + z**2)
    margin = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return max(centre - margin, 0.0), min(centre + margin, 1.0)


def reliability(scores: Scores) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Mean confidence, accuracy and count in each occupied, equally wide bin of confidence."""
    logs, answers = scores.task.questions(scores.logits, scores.labels)
    confidence, right = np.exp(logs.max(axis=1)), logs.argmax(axis=1) == answers
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(np.intp), CALIBRATION_BINS - 1)

    counts = np.bincount(bins)
    used = counts > 0
    stated, true = (np.bincount(bins, weights)[used] for weights in (confidence, right))
    return stated / counts[used], true / counts[used], counts[used]


def calibration_error(scores: Scores) -> float:
    stated, true, counts = reliability(scores)
    return float(np.average(np.abs(stated - true), weights=counts))


def operating_points(
    truth: NDArray[np.bool_], probabilities: Floats
) -> tuple[Floats, NDArray[np.intp], NDArray[np.intp]]:
    """Each distinct probability, highest first, with the true and false positives down to it."""
    order = np.argsort(-probabilities)
    ranked = probabilities[order]
    ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
    hits = truth[order].cumsum()[ends]
    return ranked[ends], hits, ends + 1 - hits


def _class_metrics(
    truth: NDArray[np.bool_], answered: NDArray[np.bool_], probabilities: Floats
) -> ClassMetrics:
    found = truth & answered
    hits, support, answers = int(found.sum()), int(truth.sum()), int(answered.sum())
    if not support:
        return ClassMetrics(0.0, None, None, 0, None, None)

    _, true, false = operating_points(truth, probabilities)
    return ClassMetrics(
        precision=hits / answers if answers else 0.0,
        recall=hits / support,
        f1=2 * hits / (support + answers),
        support=support,
        mean_confidence=float(probabilities[found].mean()) if hits else None,
        average_precision=float(np.diff(true, prepend=0) @ (true / (true + false))) / support,
    )


def _decision_cost(scores: Scores, classes: Sequence[str]) -> DecisionCost | None:
    task, without = scores.task, Task(scores.task.kind)
    if task == without:
        return None

    plain = compute_metrics(
        Scores.of(without, scores.role, scores.rows, scores.labels, scores.logits), classes
    )
    sure = np.ones(len(scores.rows), bool) if task.multi_label else scores.decisions != UNSURE
    guarded = [index for index, threshold in enumerate(task.thresholds) if threshold is not None]

    def cost_of(index: int) -> ThresholdCost:
        before, flagged = plain.per_class[classes[index]], None
        if before.support and not task.multi_label:
            flagged = float(np.isin(scores.decisions[scores.labels == index], guarded).mean())
        return ThresholdCost(
            task.thresholds[index] or 0.0, before.precision, before.recall, flagged
        )

    return DecisionCost(
        plain_accuracy=plain.accuracy,
        plain_macro_f1=plain.macro.f1,
        unsure_below=task.unsure_below,
        unsure=float(1 - sure.mean()),
        accuracy_when_sure=float(scores.correct[sure].mean()) if sure.any() else None,
        thresholds={classes[index]: cost_of(index) for index in guarded},
    )


def _resampled_interval(scores: Scores, figure: float) -> tuple[float, float]:
    """Two standard errors of mean average precision, from weighting the images at random."""
    weights = np.random.default_rng(0).standard_exponential((100, len(scores.rows)), np.float32)
    precisions = []
    for present, column in zip(scores.labels.T, scores.logits.T, strict=True):
        if present.any():
            order = np.argsort(-column)
            ranked, found = weights[:, order], present[order]
            hits = ranked[:, found]
            precision = hits.cumsum(axis=1) / ranked.cumsum(axis=1)[:, found]
            precisions.append(np.average(precision, axis=1, weights=hits))
    margin = 1.96 * float(np.mean(precisions, axis=0).std())
    return max(figure - margin, 0.0), min(figure + margin, 1.0)


def _specificity(truth: NDArray[np.bool_], answered: NDArray[np.bool_]) -> float:
    false_alarms = (answered & ~truth).sum(axis=0) / np.maximum((~truth).sum(axis=0), 1)
    return float(1 - false_alarms[truth.any(axis=0)].mean())


def _top5_accuracy(scores: Scores) -> float:
    top = np.argpartition(-scores.logits, 5, axis=1)[:, :5]
    return float((top == scores.labels[:, None]).any(axis=1).mean())
