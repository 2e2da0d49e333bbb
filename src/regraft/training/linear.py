"""The best linear head for given features: depths, penalty and temperature by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from regraft.data.dealing import deal
from regraft.recipe.schema import Probe
from regraft.scoring.calibration import calibrated_loss, fit_temperature
from regraft.scoring.task import Floats, Labels, Rows, Task, class_counts
from regraft.training.solver import Solution, Solver

NEVER_HELD = -1

SEARCH_ROWS = 2000  # settings are compared on at most about so many rows
_VARIANCE_FLOOR = 0.05  # of the median channel's: a nearly dead channel must not be magnified


@dataclass(frozen=True)
class Problem:
    """Features whose parts have `widths` (the final ones first), with labels and folds.

    `folds` numbers the rows that are held out in turn. With `refit` the head is then solved on
    all rows; without, on those that are `NEVER_HELD`.
    """

    features: Floats
    widths: list[int]
    labels: Labels
    task: Task
    classes: int
    folds: NDArray[np.intp]
    refit: bool = True

    def take(self, rows: Rows) -> "Problem":
        return replace(
            self, features=self.features[rows], labels=self.labels[rows], folds=self.folds[rows]
        )


@dataclass(frozen=True)
class LinearHead:
    """Logits are `((features - centre) * scale) @ weight.T + bias`, on the leading features."""

    centre: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor
    depth_weight: float
    penalty: float
    held_rows: Rows
    held_logits: Floats  # each from a head that never saw its row

    def logits(self, features: Floats) -> Floats:
        leading = torch.from_numpy(features[:, : len(self.centre)])
        return (((leading - self.centre) * self.scale) @ self.weight.T + self.bias).numpy()

    def adjusted(self, temperature: float, offsets: Floats) -> "LinearHead":
        """The head whose logits are these divided by `temperature`, less `offsets`."""
        return replace(
            self,
            weight=self.weight / temperature,
            bias=self.bias / temperature - torch.from_numpy(offsets).float(),
            held_logits=self.held_logits / temperature - offsets,
        )


def best_head(problem: Problem, stage: Probe, offsets: Floats, seed: int) -> LinearHead:
    """Try each setting of `stage`, and give the winner calibrated and less `offsets`."""
    if len(problem.widths) == 1:
        stage = stage.changed(depth_weights=0)

    share = max(SEARCH_ROWS, 10 * problem.classes) / len(problem.labels)
    if share < 0.8 and len(stage.depth_weights) * len(stage.penalties) > 1:
        parts = deal(problem.labels, np.arange(len(problem.labels)), [share, 1 - share], seed)
        winner = _winner(problem.take(np.flatnonzero(parts == 0)), stage)
        stage = stage.changed(depth_weights=winner.depth_weight, penalties=winner.penalty)

    head = _winner(problem, stage)
    labels = problem.labels[head.held_rows]
    temperature = fit_temperature(problem.task, head.held_logits, labels) if len(labels) else 1.0
    return head.adjusted(temperature, offsets)


def scorable(labels: Labels, folds: NDArray[np.intp], classes: int) -> NDArray[np.bool_]:
    """The held-out rows whose class also has a row outside their fold."""
    held = folds != NEVER_HELD
    if labels.ndim == 1:
        totals = class_counts(labels, classes)
        for fold in np.unique(folds[held]):
            inside = folds == fold
            held[inside] = (totals > class_counts(labels[inside], classes))[labels[inside]]
    return held


def _winner(problem: Problem, stage: Probe) -> LinearHead:
    def loss(head: LinearHead) -> float:
        labels = problem.labels[head.held_rows]
        return calibrated_loss(problem.task, head.held_logits, labels) if len(labels) else 0.0

    return min(_candidates(problem, stage), key=loss)


def _candidates(problem: Problem, stage: Probe) -> Iterator[LinearHead]:
    features, labels, folds = map(
        torch.from_numpy, (problem.features, problem.labels, problem.folds)
    )
    final_rows = torch.ones_like(folds, dtype=torch.bool) if problem.refit else folds == NEVER_HELD
    subsets = torch.stack(
        [*(folds != fold for fold in range(int(folds.max()) + 1)), final_rows], dim=1
    )
    held_rows = np.flatnonzero(scorable(problem.labels, problem.folds, problem.classes))
    centre, scale = features.mean(0), _scales(features, problem.widths)

    for depth_weight in stage.depth_weights:
        width = sum(problem.widths) if depth_weight else problem.widths[0]
        emphasis = torch.full((width,), float(depth_weight))
        emphasis[: problem.widths[0]] = 1
        emphasis /= emphasis.norm()
        weighted = (features[:, :width] - centre[:width]).mul_(scale[:width] * emphasis)
        solver = Solver(weighted, labels, problem.classes)
        del weighted

        solution = None
        for penalty in sorted(stage.penalties, reverse=True):  # each starts the next
            solution = solver.solve(subsets.float(), penalty, solution)
            weight = solver.weights_on_features(solution, -1) * emphasis
            held_logits = _held_logits(solver, solution, held_rows, problem.folds)
            yield LinearHead(
                centre[:width],
                scale[:width],
                weight,
                solution.biases[-1],
                depth_weight,
                penalty,
                held_rows,
                held_logits,
            )


def _held_logits(solver: Solver, solution: Solution, rows: Rows, folds: NDArray[np.intp]) -> Floats:
    logits = np.empty((len(rows), solver.classes), np.float32)
    for fold in np.unique(folds[rows]).tolist():
        inside = folds[rows] == fold
        own = Solution(solution.weights[:, fold], solution.biases[fold])
        logits[inside] = solver.logits(own, torch.from_numpy(rows[inside])).numpy()
    return logits


def _scales(features: Tensor, widths: list[int]) -> Tensor:
    scales = []
    for variances in features.var(0, correction=0).split(widths):
        alive = variances[variances > 1e-12]
        floor = _VARIANCE_FLOOR * alive.median() if len(alive) else 1.0
        scales.append((variances + floor).rsqrt())
    return torch.cat(scales)
