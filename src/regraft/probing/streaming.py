"""A linear head for more features than memory holds, by descent over one chunk at a time.

A sample gives the settings and the principal axes. Scaled along those, the problem is so well
conditioned that one learning rate serves for any data.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from regraft.networks.losses import losses
from regraft.probing.linear import LinearHead, Problem, standardising
from regraft.probing.solver import principal_axes
from regraft.scoring.task import Floats, Labels

MOST_VALUES = 120_000_000  # of features in memory; the exact solver holds three such arrays

_BATCH, _RATE, _WHITENING = 256, 0.3, 0.1  # the rate is divided by the root of the number of axes
_ROWS_TO_SEE, _MOST_PASSES = 300_000, 8


def passes_for(rows: int) -> int:
    """One for the largest sets, whose features may be too many for the cache as well."""
    return min(math.ceil(_ROWS_TO_SEE / rows), _MOST_PASSES)


def streamed_head(
    sample: Problem,
    depth_weight: float,
    penalty: float,
    chunks: Iterable[tuple[Floats, Labels]],
    rows: int,
    where: torch.device,
) -> LinearHead:
    """`chunks` go over all of so many `rows` in random order, `passes_for(rows)` times."""
    centre, scale, emphasis = standardising(sample, depth_weight)
    width, classes = len(centre), sample.classes

    def standardised(features: Floats) -> Tensor:
        return (torch.from_numpy(features[:, :width]) - centre).mul_(scale * emphasis)

    variances, axes = principal_axes(standardised(sample.features))
    variances /= len(sample.labels)
    units = variances**-_WHITENING / (variances ** (1 - 2 * _WHITENING)).mean().sqrt()
    basis, units = (axes * units).to(where), units.to(where)[:, None]

    weights = torch.zeros(len(units), classes, device=where, requires_grad=True)
    biases = torch.zeros(classes, device=where, requires_grad=True)
    optimizer, seen = torch.optim.Adam([weights, biases], fused=True), 0
    each = classes if sample.task.multi_label else 1  # as `losses` averages a row's labels
    for features, labels in chunks:
        coordinates = standardised(features).to(where) @ basis
        answers = torch.from_numpy(labels).to(where)
        for batch, targets in zip(coordinates.split(_BATCH), answers.split(_BATCH), strict=True):
            left = 1 - seen / (rows * passes_for(rows))
            optimizer.param_groups[0]["lr"] = left * _RATE / math.sqrt(len(units))
            seen += len(batch)
            with torch.enable_grad():
                loss = each * losses(batch @ weights + biases, targets).sum() / _BATCH
                (loss + penalty / (2 * rows) * (weights * units).square().sum()).backward()
            optimizer.step()
            optimizer.zero_grad()

    weight = (basis @ weights.detach()).T.cpu() * emphasis
    nothing_held = np.empty(0, np.intp), np.empty((0, classes), np.float32)
    return LinearHead(
        centre, scale, weight, biases.detach().cpu(), depth_weight, penalty, *nothing_held
    )
