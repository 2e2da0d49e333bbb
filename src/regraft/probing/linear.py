"""The best linear head for given features: depths, penalty and temperature by cross-validation."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from regraft.data.folds import stratified_group_split
from regraft.probing.memo import remembered
from regraft.probing.solver import Solution, Solver
from regraft.recipe.schema import Probe
from regraft.scoring.calibration import calibrated_loss, fit_temperature
from regraft.scoring.task import Floats, Labels, Rows, Task, class_counts, log_prior

NEVER_HELD = -1

SEARCH_ROWS, SEARCH_CLASSES = 2000, 100  # settings are compared on at most about so many
_ONE_FOLD_ROWS, _ONE_FOLD_LOGITS = 10_000, 2_000_000
_CACHED_FROM = 5_000_000  # feature values times classes
_VARIANCE_FLOOR = 0.05  # of the median channel's: a nearly dead channel must not be magnified
_POSITION_SHARE = 0.8  # of the features' squared length


@dataclass(frozen=True)
class Problem:
    """Features whose parts have `widths` (the final ones first), with labels and folds.

    `folds` numbers the rows that are held out in turn. With `refit` the head is then solved on
    all rows; without, on those that are `NEVER_HELD`. With `has_position`, the last part is a grid.
    """

    features: Floats
    widths: list[int]
    labels: Labels
    task: Task
    classes: int
    folds: NDArray[np.intp]
    refit: bool = True
    has_position: bool = False

    def take(self, rows: Rows) -> Problem:
        return replace(
            self, features=self.features[rows], labels=self.labels[rows], folds=self.folds[rows]
        )

    def of_commonest(self, most: int) -> Problem:
        """The same problem for at most so many classes."""
        if self.classes <= most:
            return self
        chosen = np.sort(np.argsort(-class_counts(self.labels, self.classes), kind="stable")[:most])
        if self.task.multi_label:
            return replace(self, labels=self.labels[:, chosen], classes=most)
        part = self.take(np.flatnonzero(np.isin(self.labels, chosen)))
        return replace(part, labels=chosen.searchsorted(part.labels), classes=most)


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
    temperature: float = 1.0  # that has been divided out
    views: int = 1

    @property
    def state(self) -> dict[str, Tensor]:
        """Of the `Head` that computes it."""
        last = {"last.weight": self.weight, "last.bias": self.bias}
        return {"centre": self.centre, "scale": self.scale} | last

    def describe(self) -> str:
        earlier = f"earlier depths at weight {self.depth_weight:g}"
        return f"{earlier if self.depth_weight else 'final features'}, penalty {self.penalty:g}"

    def logits(self, features: Floats) -> Floats:
        leading = torch.from_numpy(features[:, : len(self.centre)])
        return (((leading - self.centre) * self.scale) @ self.weight.T + self.bias).numpy()


def best_head(
    problem: Problem, stage: Probe, offsets: Floats, seed: int, mirrored: Floats | None = None
) -> LinearHead:
    """Try each setting of `stage`, and give the winner calibrated and less `offsets`.

    `mirrored` are the features of each row's other view. They are learned from if that helps: it
    does not where left and right tell classes apart.
    """
    if len(problem.labels) > 1.25 * SEARCH_ROWS or problem.classes > 1.25 * SEARCH_CLASSES:
        depth_weight, penalty = best_settings(problem, stage, seed)
        stage = stage.changed(depth_weights=depth_weight, penalties=penalty)
    head = _winner(problem, stage)
    if mirrored is not None:
        stage = stage.changed(depth_weights=head.depth_weight, penalties=head.penalty)
        head = min(head, _on_both_views(problem, stage, mirrored), key=partial(_loss, problem))
    return calibrated(head, problem.task, problem.labels[head.held_rows], offsets)


def held_out_like(
    head: LinearHead, problem: Problem, offsets: Floats, mirrored: Floats | None
) -> tuple[Rows, Floats]:
    """The held rows of another problem and their logits, with every choice as `head` made it."""
    stage = Probe(depth_weights=(head.depth_weight,), penalties=(head.penalty,))
    if mirrored is not None and head.views > 1:
        solved = _on_both_views(problem, stage, mirrored)
    else:
        solved = _winner(problem, stage)
    return solved.held_rows, solved.held_logits / head.temperature - offsets


def best_settings(problem: Problem, stage: Probe, seed: int) -> tuple[float, float]:
    """The depth weight and penalty that win on a part of the classes and rows."""
    if len(problem.widths) == 1:
        stage = stage.changed(depth_weights=0)
    if len(stage.depth_weights) == len(stage.penalties) == 1:
        return stage.depth_weights[0], stage.penalties[0]

    problem = problem.of_commonest(SEARCH_CLASSES)
    share = SEARCH_ROWS / len(problem.labels)
    if share < 1:
        parts = stratified_group_split(
            problem.labels, np.arange(len(problem.labels)), [share, 1 - share], seed
        )
        problem = problem.take(np.flatnonzero(parts == 0))
    winner = _winner(problem, stage)
    return winner.depth_weight, winner.penalty


def calibrated(head: LinearHead, task: Task, labels: Labels, offsets: Floats) -> LinearHead:
    """At the temperature that suits its held rows, which have `labels`, and less `offsets`."""
    temperature = fit_temperature(task, head.held_logits, labels) if len(labels) else 1.0
    return replace(
        head,
        weight=head.weight / temperature,
        bias=head.bias / temperature - torch.from_numpy(offsets).float(),
        held_logits=head.held_logits / temperature - offsets,
        temperature=temperature,
    )


def standardising(problem: Problem, depth_weight: float) -> tuple[Tensor, Tensor, Tensor]:
    """The centre, scale and emphasis of the features that a head of this depth weight reads."""
    widths = problem.widths if depth_weight else problem.widths[:1]
    features = torch.from_numpy(problem.features[:, : sum(widths)])
    emphasis = torch.full((sum(widths),), float(depth_weight))
    emphasis[: widths[0]] = 1
    scales = _scales(features, widths)
    if problem.has_position:  # a cell in which images hardly differ must not be magnified
        grid = slice(-widths[-1], None)
        scales[grid] = scales[grid].pow(-2).mean().rsqrt()
        odds = _POSITION_SHARE / (1 - _POSITION_SHARE)
        emphasis[grid] = emphasis[: grid.start].norm() * (odds / widths[-1]) ** 0.5
    return features.mean(0), scales, emphasis / emphasis.norm()


def needs_every_fold(rows: int, classes: int) -> bool:
    """With enough rows, holding out one fold serves as well as holding out each in turn."""
    return rows < min(_ONE_FOLD_ROWS, _ONE_FOLD_LOGITS / classes)


def scorable(labels: Labels, folds: NDArray[np.intp], classes: int) -> NDArray[np.bool_]:
    """The held-out rows whose class also has a row outside their fold."""
    held = folds != NEVER_HELD
    if labels.ndim == 1:
        totals = class_counts(labels, classes)
        for fold in np.unique(folds[held]):
            inside = folds == fold
            held[inside] = (totals > class_counts(labels[inside], classes))[labels[inside]]
    return held


def prior_shifts(labels: Labels, folds: NDArray[np.intp], classes: int, refit: bool) -> Floats:
    """For each row, what gives the head without its fold the class frequencies of all rows.

    A fold that is rich in a class leaves its head short of that class. With few or large groups,
    that alone would put every score too low, and even far below chance. Without a
    `refit`, the fold's head is the one that is kept, and it stays as it is.
    """
    shifts = np.zeros((len(labels), classes), np.float32)
    for fold in range(folds.max() + 1 if refit else 0):
        if len(others := labels[folds != fold]):
            shifts[folds == fold] = log_prior(labels, classes) - log_prior(others, classes)
    return shifts


def _winner(problem: Problem, stage: Probe) -> LinearHead:
    """From the cache, if it is there and the problem is large enough to be worth it."""
    if problem.features.size * problem.classes < _CACHED_FROM:
        return _searched(problem, stage)

    held_rows = np.flatnonzero(scorable(problem.labels, problem.folds, problem.classes))
    record = np.dtype(
        [
            ("settings", "<f8", 2),
            ("weight", "<f4", (problem.classes, sum(problem.widths))),
            ("bias", "<f4", (problem.classes,)),
            ("held_logits", "<f4", (len(held_rows), problem.classes)),
        ]
    )

    def solve() -> NDArray[Any]:
        head, kept = _searched(problem, stage), np.zeros((), record)
        kept["settings"], kept["bias"] = (head.depth_weight, head.penalty), head.bias.numpy()
        kept["weight"][:, : len(head.centre)] = head.weight.numpy()
        kept["held_logits"] = head.held_logits
        return kept

    arrays = problem.features, problem.labels, problem.folds
    settings = problem.widths, problem.task, problem.refit, problem.has_position, stage.model_dump()
    kept = remembered(solve, arrays, settings, record)
    depth_weight, penalty = kept["settings"].tolist()
    centre, scale, _ = standardising(problem, depth_weight)
    last = torch.tensor(kept["weight"][:, : len(centre)]), torch.tensor(kept["bias"])
    return LinearHead(centre, scale, *last, depth_weight, penalty, held_rows, kept["held_logits"])


def _searched(problem: Problem, stage: Probe) -> LinearHead:
    """The depths are compared at a middling penalty, and then the penalties at the best depth."""
    loss, penalties = partial(_loss, problem), sorted(stage.penalties)
    middling = penalties.pop(len(penalties) // 2)
    depths = stage.depth_weights if len(problem.widths) > 1 else (0,)
    paths = (_HeadsAtDepth(problem, depth_weight) for depth_weight in depths)
    first, path = min(((path.at(middling), path) for path in paths), key=lambda pair: loss(pair[0]))
    return min([first, *map(path.at, penalties)], key=loss)


def _loss(problem: Problem, head: LinearHead) -> float:
    labels = problem.labels[head.held_rows]
    return calibrated_loss(problem.task, head.held_logits, labels) if len(labels) else 0.0


def _on_both_views(problem: Problem, stage: Probe, mirrored: Floats) -> LinearHead:
    """A row's two views are in the same fold, and only the true one is scored."""
    both = replace(
        problem,
        features=np.concatenate([problem.features, mirrored]),
        labels=np.concatenate([problem.labels] * 2),
        folds=np.tile(problem.folds, 2),
    )
    head = _winner(both, stage)
    is_true = head.held_rows < len(problem.labels)
    held = head.held_rows[is_true], head.held_logits[is_true]
    return replace(head, held_rows=held[0], held_logits=held[1], views=2)


class _HeadsAtDepth:
    """The heads of one depth weight. Each starts from the first that was solved."""

    def __init__(self, problem: Problem, depth_weight: float) -> None:
        self._problem, self._depth_weight = problem, depth_weight
        self._centre, self._scale, self._emphasis = standardising(problem, depth_weight)
        features = torch.from_numpy(problem.features[:, : len(self._centre)])
        weighted = (features - self._centre).mul_(self._scale * self._emphasis)
        self._solver = Solver(weighted, torch.from_numpy(problem.labels), problem.classes)
        self._first: Solution | None = None

    def at(self, penalty: float) -> LinearHead:
        problem, folds = self._problem, self._problem.folds
        final = np.ones(len(folds), bool) if problem.refit else folds == NEVER_HELD
        subsets = np.column_stack([*(folds != fold for fold in range(folds.max() + 1)), final])
        solution = self._solver.solve(torch.from_numpy(subsets).float(), penalty, self._first)
        self._first = self._first or solution

        held_rows = np.flatnonzero(scorable(problem.labels, folds, problem.classes))
        shifts = prior_shifts(problem.labels, folds, problem.classes, problem.refit)
        return LinearHead(
            self._centre,
            self._scale,
            self._solver.weights_on_features(solution, -1) * self._emphasis,
            solution.biases[-1],
            self._depth_weight,
            penalty,
            held_rows,
            _held_logits(self._solver, solution, held_rows, folds) + shifts[held_rows],
        )


def _held_logits(solver: Solver, solution: Solution, rows: Rows, folds: NDArray[np.intp]) -> Floats:
    logits = np.empty((len(rows), solver.classes), np.float32)
    for fold in np.unique(folds[rows]).tolist():
        inside = folds[rows] == fold
        own = Solution(solution.weights[fold], solution.biases[fold])
        logits[inside] = solver.logits(own, torch.from_numpy(rows[inside])).numpy()
    return logits


def _scales(features: Tensor, widths: list[int]) -> Tensor:
    scales = []
    for variances in features.var(0, correction=0).split(widths):
        alive = variances[variances > 1e-12]
        floor = _VARIANCE_FLOOR * alive.median() if len(alive) else 1.0
        scales.append((variances + floor).rsqrt())
    return torch.cat(scales)
