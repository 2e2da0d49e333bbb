"""The patch head, by gradient descent on frozen patches. All folds share each matrix product."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from regraft.data.catalog import Catalog
from regraft.events import job
from regraft.inference.decisions import balancing_offsets, calibrate
from regraft.inference.spec import ReadoutShape
from regraft.networks.head import strongest_patches, strongest_responses
from regraft.networks.losses import losses
from regraft.probing.linear import prior_shifts, scorable
from regraft.probing.probe import EXTRACTING, SOLVING, held_folds, with_check
from regraft.recipe.plan import Plan
from regraft.recipe.schema import Decisions, Probe
from regraft.runtime.devices import Device
from regraft.runtime.features import Features
from regraft.scoring.calibration import fit_temperature
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Rows, Task, log_prior

_BATCH, _RATE, _DECAY, _SMOOTHING = 32, 3e-3, 0.05, 0.02
_USUAL_EPOCHS, _FEWEST_STEPS, _MOST_ROWS_SEEN = 16, 200, 100_000
_MOST_VALUES = 300_000_000  # kept in memory, at two bytes each; more are read again each epoch
_SCORING_FOLDS = 10  # heads that lack only a tenth of the images are nearly the saved one


def epochs_for(rows: int) -> int:
    enough = max(_USUAL_EPOCHS, math.ceil(_FEWEST_STEPS / math.ceil(rows / _BATCH)))
    return min(enough, math.ceil(_MOST_ROWS_SEEN / rows))


@dataclass(frozen=True)
class PatchSolution:
    state: dict[str, Tensor]  # of a `PatchHead`
    held_rows: Rows
    held_logits: Floats  # each from a head that never saw its row

    def describe(self) -> str:
        return f"{len(self.state['pooling.bias'])} patch detectors"


@dataclass(frozen=True)
class PatchProber:
    """What `Prober` is to a linear head."""

    features: Features
    catalog: Catalog
    plan: Plan
    settings: Probe
    shape: ReadoutShape
    device: Device

    def solve(self, rows: Rows, check_on: Rows | None) -> tuple[PatchSolution, Scores]:
        """The head for `rows`, and its scores on them. It is calibrated out of fold, or else on
        the rows `check_on`."""
        if check_on is None:
            used, folds = rows, self._folds(rows, self.settings.folds)
        else:
            used, folds = with_check(rows, check_on)
        heads, logits, held = self._train(used, folds, refit=check_on is None)

        labels, task = self.catalog.labels[used], self.catalog.task
        temperature = fit_temperature(task, logits[held, 0], labels[held]) if held.any() else 1.0
        offsets = balancing_offsets(self.plan, self.catalog, rows, len(self.catalog.classes))
        logits = (logits / temperature - offsets).astype(np.float32)
        solution = PatchSolution(heads.last(temperature, offsets), used[held], logits[held, 0])
        return solution, self.catalog.scores(rows, logits[: len(rows), 1], Role.TRAINED_ON)

    def out_of_fold(self, rows: Rows, saved: Task) -> Scores:
        """Each fold is scored by a head that never saw it, and calibrated on the other folds."""
        unguarded, catalog = self.plan.changed(decisions=Decisions()), self.catalog
        folds = self._folds(rows, _SCORING_FOLDS)
        held, scores = self._held_out(rows, folds), []
        folds = folds[np.isin(rows, held.rows)]
        for inside in (folds == fold for fold in np.unique(folds)):
            logits = calibrate(held.take(~inside), unguarded, catalog).apply(held.logits[inside])
            scores.append(catalog.scores(held.rows[inside], logits, Role.OUT_OF_FOLD, saved))
        return Scores.joined(scores)

    def at_random(self, rows: Rows) -> Scores:
        """What folds that ignore the groups would give."""
        catalog = replace(self.catalog, groups=np.arange(len(self.catalog.groups)))
        return self._held_out(
            rows, replace(self, catalog=catalog)._folds(rows, self.settings.folds)
        )

    def _held_out(self, rows: Rows, folds: Rows) -> Scores:
        _, logits, held = self._train(rows, folds, refit=False)
        offsets = balancing_offsets(self.plan, self.catalog, rows, len(self.catalog.classes))
        return self.catalog.scores(rows[held], (logits[held, 0] - offsets).astype(np.float32))

    def _folds(self, rows: Rows, count: int) -> Rows:
        return held_folds(self.catalog, rows, count, self.plan.seed)

    def _train(
        self, rows: Rows, folds: Rows, refit: bool
    ) -> tuple[_Heads, Floats, NDArray[np.bool_]]:
        """A head without each fold and, to `refit`, one on all rows.

        Gives them; each row's logits from the head without it, and from the last head; and which
        rows the former can be scored on.
        """
        device, labels, classes = self.device, self.catalog.labels[rows], len(self.catalog.classes)
        left_out = np.arange(folds.max() + 1 + refit)
        learns = device.upload((folds[:, None] != left_out).astype(np.float32))
        priors = np.stack([log_prior(labels[folds != fold], classes) for fold in left_out])
        heads = _Heads(self.shape, torch.from_numpy(priors).float(), self.plan.seed)
        heads.to(device.where)
        patches, answers = _Patches(self.features, rows, device), device.upload(labels)

        epochs, random = epochs_for(len(rows)), np.random.default_rng(self.plan.seed)
        optimizer, seen = heads.optimizer(), 0
        with job(SOLVING, epochs * len(rows)) as advance, torch.enable_grad():
            for order in (random.permutation(len(rows)) for _ in range(epochs)):
                for chosen, values in patches.batches(order, device.dtype or torch.float32):
                    seen += len(chosen)
                    done = seen / (epochs * len(rows))
                    for group in optimizer.param_groups:
                        group["lr"] = group["peak"] * min(done / 0.15, (1 - done) / 0.85)
                    with device.autocast():
                        logits = heads(values).flatten(0, 1)
                    truth = answers[chosen].repeat_interleave(len(left_out), 0)
                    each = losses(logits, truth, _SMOOTHING) * learns[chosen].flatten()
                    (each.sum() / _BATCH).backward()
                    optimizer.step()
                    optimizer.zero_grad()
                    advance(len(chosen))

        own, parts = device.upload(np.maximum(folds, 0)), []
        with torch.no_grad():
            for chosen, values in patches.batches(np.arange(len(rows)), torch.float32):
                logits = heads(values)
                without = logits[torch.arange(len(chosen), device=device.where), own[chosen]]
                parts.append(torch.stack([without, logits[:, -1]], 1).cpu())
        found = torch.cat(parts).numpy()
        found[:, 0] += prior_shifts(labels, folds, classes, len(left_out) > 1)
        return heads, found, scorable(labels, folds, classes)


class _Patches:
    """The features of some rows in batches: from memory if they fit, or else from the cache."""

    def __init__(self, features: Features, rows: Rows, device: Device) -> None:
        self._features, self._rows, self._device, self._kept = features, rows, device, None
        if len(rows) * features.widths[-1] <= _MOST_VALUES:
            self._kept = torch.empty(len(rows), features.widths[-1], dtype=torch.float16)
            for place, values in self._chunks(rows):
                self._kept[place] = values

    def _chunks(self, rows: Rows) -> Iterator[tuple[slice, Tensor]]:
        for place, values in self._features.chunks(rows, EXTRACTING):
            yield place, torch.from_numpy(values[:, -self._features.widths[-1] :])

    def batches(self, order: Rows, dtype: torch.dtype) -> Iterator[tuple[Tensor, Tensor]]:
        """Positions among the rows, and their features."""
        where = self._device.where
        if self._kept is not None:
            for chosen in torch.from_numpy(order).split(_BATCH):
                yield chosen.to(where), self._kept.index_select(0, chosen).to(where, dtype)
            return
        for place, values in self._chunks(self._rows[order]):
            parts = torch.from_numpy(order[place]), values.half()
            for chosen, batch in zip(*(part.split(_BATCH) for part in parts), strict=True):
                yield chosen.to(where), batch.to(where, dtype)


class _Heads(torch.nn.Module):
    """Several patch heads side by side. They start alike, so that each fold's is like the last."""

    def __init__(self, shape: ReadoutShape, priors: Tensor, seed: int) -> None:
        super().__init__()
        count, classes = priors.shape
        self._count, generator = count, torch.Generator().manual_seed(seed)
        self._strongest = shape.strongest
        detectors = torch.randn(shape.channels, shape.detectors, generator=generator)
        weight = torch.randn(shape.detectors, classes, generator=generator)
        self.detectors = torch.nn.Parameter(detectors.repeat(1, count) / 2 / shape.channels**0.5)
        self.shift = torch.nn.Parameter(torch.zeros(count * shape.detectors))
        self.weight = torch.nn.Parameter(0.02 * weight.repeat(count, 1, 1))
        self.bias = torch.nn.Parameter(priors)

    def forward(self, features: Tensor) -> Tensor:
        """Logits of shape (images, heads, classes)."""
        is_slow = features.is_cpu and features.dtype == torch.float32
        respond = _with_sparse_gradient if is_slow else strongest_responses
        found = respond(features, self.detectors, self.shift, self._strongest)
        with torch.autocast(features.device.type, enabled=False):
            found = found.unflatten(1, (self._count, -1))
            return torch.einsum("ihd,hdc->ihc", found, self.weight) + self.bias

    def optimizer(self) -> torch.optim.Optimizer:
        groups = [
            {"params": [self.detectors], "peak": _RATE},
            {"params": [self.shift, self.weight, self.bias], "peak": 3 * _RATE},
        ]
        return torch.optim.AdamW(groups, weight_decay=_DECAY, fused=True)

    def last(self, temperature: float, offsets: Floats) -> dict[str, Tensor]:
        """The weights of the last head, at this temperature and less these offsets."""
        weights = {name: value.detach().cpu() for name, value in self.named_parameters()}
        count = weights["weight"].shape[1]
        return {
            "centre": torch.zeros(count),
            "scale": torch.ones(count),
            "pooling.weight": weights["detectors"][:, -count:].clone(),
            "pooling.bias": weights["shift"][-count:].clone(),
            "last.weight": weights["weight"][-1].T / temperature,
            "last.bias": weights["bias"][-1] / temperature - torch.from_numpy(offsets).float(),
        }


def _with_sparse_gradient(features: Tensor, weight: Tensor, bias: Tensor, count: int) -> Tensor:
    """`strongest_responses`, whose backward pass reads only the patches that were chosen."""
    patches = features.unflatten(1, (-1, len(weight)))
    _, places = strongest_patches(patches, weight.detach(), count)
    rows = places + patches.shape[1] * torch.arange(len(patches))[:, None, None]
    means = F.embedding_bag(rows.transpose(0, 1).flatten(0, 1), patches.flatten(0, 1), mode="mean")
    responses = means.unflatten(0, (-1, len(patches))) @ weight.T[:, :, None]
    return (responses[:, :, 0].T + bias).relu()
