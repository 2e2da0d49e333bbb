"""Figures from Scores. The tests hold each to scikit-learn's, which is slow to import."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import UNSURE, Floats, Mask, indicators

MetricName = Literal["accuracy", "balanced_accuracy", "macro_f1", "mean_average_precision", "loss"]

Interval = tuple[float, float]  # with 95% confidence

CALIBRATION_BINS = 15
Z_95 = 1.959964  # standard errors on each side of a 95% interval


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
    precision_interval: Interval | None = None
    recall_interval: Interval | None = None
    unknown: int = 0  # how many of its images are, which the other figures do not depend on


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


@dataclass(frozen=True)
class Balancing:
    """The class weights, and the metrics had the likeliest class been predicted instead."""

    class_weights: dict[str, float]
    plain_accuracy: float
    plain_balanced_accuracy: float


@dataclass(frozen=True)
class Need:
    """A recall that was asked for, or without a class an accuracy; and what was reached."""

    name: str | None
    wanted: float
    reached: float | None = None  # None if there is no image to measure it on
    interval: Interval | None = None
    pooled: bool = False  # it counts a prediction of any class that has a need


@dataclass(frozen=True)
class Relations:
    """What was done about images that show one thing. The scores are headline metrics."""

    searched: bool  # for more than copies and the user's groups
    images: int  # that are in a group with others
    groups: int
    evidence: tuple[str, ...]
    shared: int = 0  # held-out images that are related to training images
    shared_left_out: bool = False
    shared_classes: tuple[str, ...] = ()  # nearly all of whose scored images are shared
    split_unused: bool = False  # the data's own held-out split was nearly all shared
    with_shared: float | None = None
    without_shared: float | None = None
    random_split: float | None = None  # what a probe gets on folds that ignore the groups


@dataclass(frozen=True)
class RandomSample:
    """For data of which the user labelled only a part: the headline metric on a fair sample."""

    unlabelled: int
    images: int  # scored ones that are in that sample
    score: float | None = None  # None if they are too few
    interval: Interval | None = None


@dataclass(frozen=True)
class Change:
    """An image for which two models predict differently. None is "unsure", or no label."""

    path: str
    true: str | None
    label: str | None
    other_label: str | None


@dataclass(frozen=True)
class ClassChange:
    """Of a class's images, the share that each model finds."""

    recall: float
    other_recall: float
    images: int

    @property
    def change(self) -> float:
        return self.recall - self.other_recall


@dataclass(frozen=True)
class Against:
    """Another model on the same images. `difference` is this one's accuracy less the other's."""

    model: str
    accuracy: float
    difference: float
    difference_interval: Interval
    fixed: int  # images that only this model has right
    broken: int  # and that only the other has
    per_class: dict[str, ClassChange]
    lacks: tuple[str, ...]  # classes of the scored images that the other model does not have
    changed: tuple[Change, ...]


class Metrics(BaseModel):
    """The content of `metrics.json`. Fractions run from 0 to 1."""

    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...]
    multi_label: bool
    split: str  # the one that was scored
    role: Role  # whether its images were held out
    images: int
    accuracy: float  # for a multi-label task, of images with every label right
    accuracy_interval: tuple[float, float]
    balanced_accuracy: float
    top5_accuracy: float | None
    mean_average_precision: float
    mean_average_precision_interval: tuple[float, float] | None = None
    baseline: float  # the headline score of a model that knows only the label frequencies
    loss: float
    ece: float  # the calibration error
    macro: Means
    weighted: Means
    per_class: dict[str, ClassMetrics]
    unknown_rate: float = 0.0  # the share of the images that is unknown
    expected_unknown_rate: float = 0.0  # that the model aims at; 0 if it makes no check
    decisions: DecisionCost | None = None
    balancing: Balancing | None = None
    needs: tuple[Need, ...] = ()
    related: Relations | None = None
    lacks: tuple[str, ...] = ()  # classes of the scored images that the model does not have
    random_sample: RandomSample | None = None
    against: Against | None = None
    skipped: tuple[Skipped, ...] = ()

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes."""
        return self.macro.f1

    @property
    def mean_recall_interval(self) -> Interval | None:
        """The 95% interval of `balanced_accuracy`. Runs of format 1 have none."""
        known = [c for c in self.per_class.values() if c.recall_interval and c.recall is not None]
        if not known:
            return None
        errors = np.array([c.recall_interval for c in known]) - [[c.recall] for c in known]
        below, above = (np.linalg.norm(errors, axis=0) / len(known)).tolist()
        by_chance = _has_fold_bias(self.role, self.multi_label) / len(self.classes)
        return _up_to_chance((self.macro.recall - below, self.macro.recall + above), by_chance)

    @property
    def headline(self) -> float:
        """Accuracy, or for a multi-label model mean average precision."""
        return self.mean_average_precision if self.multi_label else self.accuracy

    @property
    def headline_interval(self) -> Interval:
        """The 95% interval of `headline`."""
        return self.mean_average_precision_interval or self.accuracy_interval

    def merit(self, name: MetricName) -> float:
        """The named metric, signed so that more is better."""
        return -self.loss if name == "loss" else float(getattr(self, name))


def compute_metrics(
    scores: Scores,
    classes: Sequence[str],
    split: str = "",
    skipped: Sequence[Skipped] = (),
    groups: NDArray[Any] | None = None,
    related: Relations | None = None,
) -> Metrics:
    """Every figure of `scores`. Means over classes leave out those with no image.

    The slow interval of a multi-label figure is only for one that is reported, on a `split`.
    `groups` has one for each scored row.
    """
    truth = indicators(scores.labels, len(classes))
    answered = indicators(scores.decisions, len(classes))
    interval = _Intervals.of(scores, groups)
    unknown = truth[scores.unknown].sum(axis=0).tolist()
    columns = zip(classes, truth.T, answered.T, scores.probabilities.T, unknown, strict=True)
    per_class = {name: _class_metrics(interval, *column) for name, *column in columns}

    scored = [figures for figures in per_class.values() if figures.support]
    supports = np.array([figures.support for figures in scored])
    table = np.array([(c.precision, c.recall, c.f1, c.average_precision) for c in scored])
    macro, weighted = table.mean(axis=0), np.average(table, axis=0, weights=supports)
    images, multi_label = len(truth), scores.task.multi_label
    _, recall, _, average_precision = macro
    by_chance = (
        truth.mean(axis=0) @ answered.mean(axis=0) * _has_fold_bias(scores.role, multi_label)
    )
    resampled = (
        _resampled_interval(scores, average_precision, interval.groups)
        if multi_label and split
        else None
    )

    return Metrics(
        classes=tuple(classes),
        multi_label=multi_label,
        split=split,
        role=scores.role,
        images=images,
        accuracy=scores.accuracy,
        accuracy_interval=_up_to_chance(interval(scores.correct, slice(None)), by_chance),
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
        unknown_rate=float(scores.unknown.mean()),
        expected_unknown_rate=scores.task.unknown_rate,
        decisions=_decision_cost(scores, classes),
        balancing=_balancing(scores, classes),
        needs=tuple(_needs(scores, classes, interval)),
        related=related,
        skipped=tuple(skipped),
    )


@dataclass(frozen=True)
class _Intervals:
    """Gives the interval of a share of the scored images, allowing for how they are related."""

    groups: NDArray[Any]
    widening: float  # of the variance

    @classmethod
    def of(cls, scores: Scores, groups: NDArray[Any] | None) -> _Intervals:
        """Out of fold, each image helps to predict the others, so their luck is shared.

        That doubles the variance for a model that only guesses, and hardly touches a good one.
        """
        groups, widening = np.arange(len(scores.rows)) if groups is None else groups, 1.0
        if _has_fold_bias(scores.role, scores.task.multi_label):
            guessing = 1 - np.square(np.bincount(scores.labels) / len(groups)).sum()
            widening += min((1 - scores.accuracy) / max(guessing, 1e-9), 1)
        return cls(groups, widening)

    def __call__(self, right: Mask, among: Mask | slice) -> Interval:
        worth = _independent_images(right[among], self.groups[among]) / self.widening
        return wilson_interval(float(right[among].mean()) * worth, worth)


def _has_fold_bias(role: Role, multi_label: bool) -> bool:
    """What a fold holds out is missing from its training images. So a model that has learned
    nothing scores under chance out of fold, which it will not on new images."""
    return role == Role.OUT_OF_FOLD and not multi_label


def _up_to_chance(interval: Interval, by_chance: float) -> Interval:
    return interval[0], max(interval[1], float(by_chance))


def _independent_images(correct: Mask, groups: NDArray[Any]) -> float:
    """How many images these are worth, given that those of a group are right or wrong together."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    errors = correct - correct.mean()
    if not errors.any() or len(sizes) == len(correct):  # nothing shows how alike they are
        return len(sizes)
    inflation = np.square(np.bincount(numbers, errors)).sum() / np.square(errors).sum()
    count = sizes.sum() ** 2 / np.square(sizes).sum()  # of equal groups that would tell as much
    inflation *= count / max(count - 2, 0.5)  # few groups also leave that figure uncertain
    return float(len(correct) / max(inflation, 1)) if len(sizes) > 2 else len(sizes)


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """The 95% confidence interval of a proportion."""
    z, successes = Z_95, min(successes, trials)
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
    truth: Mask, probabilities: Floats
) -> tuple[Floats, NDArray[np.intp], NDArray[np.intp]]:
    """Each distinct probability, highest first, with the true and false positives down to it."""
    order = np.argsort(-probabilities)
    ranked = probabilities[order]
    ends = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
    hits = truth[order].cumsum()[ends]
    return ranked[ends], hits, ends + 1 - hits


def _class_metrics(
    interval: _Intervals,
    truth: Mask,
    answered: Mask,
    probabilities: Floats,
    unknown: int,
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
        precision_interval=interval(truth, answered) if answers else None,
        recall_interval=interval(answered, truth),
        unknown=unknown,
    )


def _decision_cost(scores: Scores, classes: Sequence[str]) -> DecisionCost | None:
    task, without = scores.task, scores.task.without_thresholds
    if not (task.thresholds or task.unsure_below):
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


def _balancing(scores: Scores, classes: Sequence[str]) -> Balancing | None:
    if not scores.task.class_weights:
        return None
    right = scores.probabilities.argmax(axis=1) == scores.labels
    counts = np.bincount(scores.labels)
    recalls = np.bincount(scores.labels, right)[counts > 0] / counts[counts > 0]
    weights = dict(zip(classes, scores.task.class_weights, strict=True))
    return Balancing(weights, float(right.mean()), float(recalls.mean()))


def _needs(scores: Scores, classes: Sequence[str], interval: _Intervals) -> Iterator[Need]:
    """Where several classes have a need, an image is found if it is predicted as any of them.

    That suits kinds of defect beside a good class. If every class has a need, it would say nothing.
    """
    task, truth = scores.task, indicators(scores.labels, len(classes))
    guarded = [index for index, wanted in enumerate(task.min_recall) if wanted]
    predicted = indicators(scores.decisions, len(classes))
    pooled = not task.multi_label and 1 < len(guarded) < len(classes)

    def need(name: str | None, wanted: float, right: Mask, among: Mask) -> Need:
        if not among.any():
            return Need(name, wanted)
        return Need(name, wanted, float(right[among].mean()), interval(right, among), pooled)

    for index in guarded:
        found = np.asarray(predicted[:, guarded if pooled else [index]].any(axis=1))
        yield need(classes[index], task.min_recall[index] or 0, found, truth[:, index])
    if task.min_accuracy:
        yield need(None, task.min_accuracy, scores.correct, scores.decisions != UNSURE)


def _resampled_interval(scores: Scores, figure: float, groups: NDArray[Any]) -> Interval:
    """Two standard errors of mean average precision, from weighting the groups at random."""
    _, numbers = np.unique(groups, return_inverse=True)
    weights = np.random.default_rng(0).standard_exponential((100, numbers.max() + 1), np.float32)
    weights = weights[:, numbers]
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


def _specificity(truth: Mask, answered: Mask) -> float:
    false_alarms = (answered & ~truth).sum(axis=0) / np.maximum((~truth).sum(axis=0), 1)
    return float(1 - false_alarms[truth.any(axis=0)].mean())


def _top5_accuracy(scores: Scores) -> float:
    top = np.argpartition(-scores.logits, 5, axis=1)[:, :5]
    return float((top == scores.labels[:, None]).any(axis=1).mean())
