"""Penalised logistic regression for many subsets of the same rows at once.

The features are rotated onto their principal axes. That leaves the problem as it is, shrinks it
to at most one axis a row, and makes its curvature nearly diagonal, so that L-BFGS needs tens of
steps where it would need hundreds. All folds share each matrix product.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

# A change to the solutions must raise `_METHOD` in `memo.py`.
_STEPS, _WEAK_PENALTY = 20, 0.01  # a weaker penalty gets more steps
_CHUNK_LOGITS = 4_000_000  # bounds the memory of one pass, whatever the rows and classes
_BIAS_PENALTY = 1e-3  # keeps the bias finite for a class that a fold has no example of


@dataclass(frozen=True)
class Solution:
    """For each subset a linear model on the solver's axes."""

    weights: Tensor  # subsets × classes × axes
    biases: Tensor  # subsets × classes


def _product(rows: Tensor, others: Tensor) -> Tensor:
    """`rows @ others.T`. As a convolution it runs on oneDNN, twice as fast as MKL on AMD."""
    if not rows.numel() or not others.numel():
        return rows @ others.T
    image, kernels = rows.contiguous()[None, None], others.contiguous()[:, None, None]
    product = F.conv2d(image.permute(0, 3, 1, 2), kernels.permute(0, 3, 1, 2))
    return product.permute(0, 2, 3, 1)[0, 0]


def principal_axes(features: Tensor) -> tuple[Tensor, Tensor]:
    """The summed squares along each axis on which centred rows differ, and the axes as columns."""
    if len(features) < features.shape[1]:  # the rows' products with each other are then the fewer
        variances, mixtures = principal_axes(features.T)
        return variances, features.T @ (mixtures / variances.sqrt())
    variances, axes = torch.linalg.eigh(features.T @ features)
    kept = variances > 1e-6 * variances[-1].clamp(min=1e-6)
    return variances[kept], axes[:, kept]


class Solver:
    """`features` are centred; `labels` are class indices or a boolean matrix."""

    def __init__(self, features: Tensor, labels: Tensor, classes: int) -> None:
        self.labels, self.classes = labels, classes
        rows, width = features.shape
        wide = rows < width
        self._variances, axes = principal_axes(features.T if wide else features)

        if wide:
            self.coordinates = (axes * self._variances.sqrt()).contiguous()
            self._to_features = lambda w: (
                features.T @ (axes @ (w / self._variances.sqrt()[:, None]))
            )
        else:
            self.coordinates = features @ axes
            self._to_features = lambda w: axes @ w

    def solve(self, subsets: Tensor, penalty: float, start: Solution | None = None) -> Solution:
        """Minimise summed loss + penalty / 2 × squared weights, on each column of `subsets`."""
        rows, count = subsets.shape
        # Of the loss in a logit, near a typical optimum. A weak penalty leaves few rows in doubt.
        curvature = 0.1 * min(penalty, 1) ** 0.4 / math.sqrt(self.classes)
        weight_unit = ((curvature * self._variances + penalty) / rows).rsqrt()
        bias_unit = curvature**-0.5

        weights = torch.zeros(count, self.classes, len(weight_unit))
        biases = torch.zeros(count, self.classes)
        if start:
            weights, biases = start.weights / weight_unit, start.biases / bias_unit
        factor = 1 if penalty >= _WEAK_PENALTY else 1.5 if start else 2.5
        optimizer = torch.optim.LBFGS(
            [weights.requires_grad_(), biases.requires_grad_()],
            max_iter=round(factor * _STEPS),
            history_size=8,
            tolerance_change=1e-6,
            line_search_fn="strong_wolfe",
        )

        def objective() -> float:
            optimizer.zero_grad()
            total = 0.0
            for chunk in torch.arange(rows).split(max(_CHUNK_LOGITS // biases.numel(), 1)):
                place = slice(int(chunk[0]), int(chunk[-1]) + 1)
                now = Solution(weights * weight_unit, biases * bias_unit)
                loss = (self._losses(self.logits(now, place), place) * subsets[place]).sum()
                if place.start == 0:
                    loss += penalty / 2 * now.weights.square().sum()
                    loss += _BIAS_PENALTY / 2 * now.biases.square().sum()
                (loss / rows).backward()
                total += loss.item() / rows
            return total

        with torch.enable_grad():
            optimizer.step(objective)
        return Solution(weights.detach() * weight_unit, biases.detach() * bias_unit)

    def logits(self, solution: Solution, rows: slice | Tensor) -> Tensor:
        """Of shape (rows, subsets, classes)."""
        weights, biases = solution.weights.flatten(0, -2), solution.biases
        return _product(self.coordinates[rows], weights).unflatten(1, biases.shape) + biases

    def weights_on_features(self, solution: Solution, subset: int) -> Tensor:
        """Of shape (classes, width)."""
        return torch.as_tensor(self._to_features(solution.weights[subset].T)).T

    def _losses(self, logits: Tensor, rows: slice) -> Tensor:
        labels = self.labels[rows]
        if labels.ndim == 2:
            targets = labels[:, None].expand_as(logits).float()
            return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(2)
        repeated = labels.repeat_interleave(logits.shape[1])
        each = F.cross_entropy(logits.flatten(0, 1), repeated, reduction="none")
        return each.view(len(labels), -1)
