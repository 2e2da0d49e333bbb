"""Charts as data. The page draws them as SVG, and matplotlib as figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.events import Epoch
from regraft.scoring.metrics import operating_points, reliability
from regraft.scoring.scores import Scores
from regraft.scoring.task import UNSURE, UNSURE_NAME
from regraft.search.study import Trial

MOST_MATRIX_CLASSES = 30
_MOST_POINTS = 300


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    weights: Sequence[float] = ()  # from 0 to 1, for the size of each point's dot
    joined: bool = True


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: list[Line]
    x_ticks: Sequence[float] = (0, 0.25, 0.5, 0.75, 1)
    y_ticks: Sequence[float] = (0, 0.25, 0.5, 0.75, 1)
    x_format: str = "{:.0%}"
    y_format: str = "{:.0%}"
    diagonal: bool = False


@dataclass(frozen=True)
class Confusion:
    """Counts by true class and answer. A last column, if `answers` has one more, is "unsure"."""

    classes: Sequence[str]
    answers: Sequence[str]
    counts: NDArray[np.intp]

    @classmethod
    def of(cls, scores: Scores, classes: Sequence[str]) -> Confusion:
        answers = [*classes, UNSURE_NAME] if (scores.decisions == UNSURE).any() else classes
        counts = np.zeros((len(classes), len(answers)), np.intp)
        np.add.at(counts, (scores.labels, scores.decisions), 1)  # UNSURE is -1, the last column
        return cls(classes, answers, counts)

    @property
    def shares(self) -> NDArray[np.float64]:
        return self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1)

    def worst_pairs(self, most: int) -> list[tuple[int, int]]:
        cells = np.argwhere(self.counts)
        true, answered = cells[cells[:, 0] != cells[:, 1]].T
        order = np.argsort(-self.counts[true, answered], kind="stable")[:most]
        return list(zip(true[order].tolist(), answered[order].tolist(), strict=True))


def training_charts(history: Sequence[Epoch]) -> list[Chart]:
    """Loss and accuracy by epoch. A probe before the first epoch is drawn at 0."""
    trained = [epoch for epoch in history if epoch.epoch]
    epochs = [*history[: history[0].epoch == 0], *trained] if history else []
    start = len(trained) + 1 - len(epochs)

    charts = []
    for figure in ("loss", "accuracy"):
        lines = []
        for split in ("train", "validation"):
            values = [getattr(epoch, f"{split}_{figure}") for epoch in epochs]
            points = [(x, y) for x, y in enumerate(values, start) if y is not None]
            if points:
                x, y = zip(*points, strict=True)
                lines.append(Line(split, x, y, [0.15] * len(x) if len(x) <= 30 else ()))
        if lines:
            every = [y for line in lines for y in line.y]
            x_ticks = _ticks(start, max(len(trained), start + 1), whole=True)
            y_ticks = _ticks(0 if figure == "loss" else min(*every, max(every) - 0.04), max(every))
            y_format = "{:g}" if figure == "loss" else "{:.0%}"
            charts.append(
                Chart(figure.capitalize(), "Epoch", lines, x_ticks, y_ticks, "{:g}", y_format)
            )
    return charts


def trial_charts(trials: Sequence[Trial], metric: str) -> list[Chart]:
    """The metric against the trial's number, and against each setting that is a number."""
    scored = [trial for trial in trials if trial.merit is not None]
    figures = {trial.number: abs(trial.merit or 0) for trial in scored}
    columns: dict[str, dict[int, Any]] = {"Trial": {trial.number: trial.number for trial in scored}}
    columns |= {key: {t.number: t.settings[key] for t in scored} for key in trials[0].settings}

    numeric = {name: c for name, c in columns.items() if {*map(type, c.values())} <= {int, float}}
    best = max(figures.values())
    y_ticks = _ticks(min(*figures.values(), best - 0.004), best)
    title, y_format = (
        metric.replace("_", " ").capitalize(),
        "{:g}" if metric == "loss" else "{:.1%}",
    )

    charts = []
    for name, column in numeric.items():
        whole, x_format = all(isinstance(value, int) for value in column.values()), "{:g}"
        if not whole and 0 < 10 * min(column.values()) < max(column.values()):
            column = {number: math.log10(value) for number, value in column.items()}
            whole, x_format = True, "1e{:g}"
        lines = []
        for status in ("done", "stopped"):
            numbers = [trial.number for trial in scored if trial.status == status]
            x, y = ([values[number] for number in numbers] for values in (column, figures))
            lines += [Line(status, x, y, [0.3] * len(x), joined=False)] if x else []
        x_ticks = _ticks(min(column.values()), max(column.values()), whole)
        charts.append(Chart(title, name, lines, x_ticks, y_ticks, x_format, y_format))
    return charts


def reliability_chart(scores: Scores) -> Chart:
    stated, true, counts = reliability(scores)
    line = Line(
        "", stated.tolist(), true.tolist(), np.sqrt(counts / counts.max()).tolist(), joined=False
    )
    return Chart("How often it is right", "Stated confidence", [line], diagonal=True)


def two_class_charts(scores: Scores, classes: Sequence[str]) -> list[Chart]:
    """ROC and precision-recall curves for the class with a threshold, or else the rarer one."""
    guarded = [index for index, t in enumerate(scores.task.thresholds) if t is not None]
    index = guarded[0] if guarded else int(scores.labels.mean() <= 0.5)
    positive = classes[index]
    _, hits, false = operating_points(scores.labels == index, scores.probabilities[:, index])
    if not (hits[-1] and false[-1]):
        return []

    recall, alarms = np.append(0, hits / hits[-1]), np.append(0, false / false[-1])
    precision, area = np.append(1, hits / (hits + false)), np.trapezoid(recall, alarms)
    some = np.unique(np.linspace(0, len(hits), _MOST_POINTS).astype(int))
    roc = Line("", alarms[some].tolist(), recall[some].tolist())
    curve = Line("", recall[some].tolist(), precision[some].tolist())
    return [
        Chart(
            f"ROC: recall of “{positive}” (area {area:.3f})", "False alarms", [roc], diagonal=True
        ),
        Chart(f"Precision of “{positive}”", "Recall", [curve]),
    ]


def _ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """About five round numbers that enclose the range."""
    rough = max((high - low) / 5, 1 if whole else 1e-9)
    step = next(
        s for m in (1, 2, 5, 10) if (s := m * 10 ** np.floor(np.log10(rough))) >= rough * 0.999
    )
    first, last = np.floor(low / step + 1e-6), np.ceil(high / step - 1e-6)
    return (np.arange(first, max(last, first + 1) + 1) * step).round(10).tolist()
