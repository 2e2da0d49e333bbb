"""Learner: a working copy of the classifier, its optimiser, and one step of gradient descent."""

import copy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from regraft.data.listing import Split
from regraft.networks.classifier import Classifier
from regraft.networks.layers import HEAD, find_layers
from regraft.recipe.schema import Train
from regraft.scoring.task import Labels
from regraft.training.augment import augment
from regraft.training.freezing import frozen_copy
from regraft.training.optimizers import build_optimizer
from regraft.training.trimming import copy_back, trim
from regraft.training.workspace import Workspace


class Learner:
    def __init__(self, classifier: Classifier, stage: Train, rate: float, space: Workspace) -> None:
        self.stage, self.device, self._augment = stage, space.device, space.recipe.augment
        self.model = copy.deepcopy(classifier)
        self._windows = trim(self.model.backbone)
        self.device.place(self.model).requires_grad_(False)

        self._trained = find_layers(self.model, (*stage.layers, *stage.rates, HEAD))
        for layer in self._trained:
            layer.requires_grad_(True)
        self.tunes_backbone = any(p.requires_grad for p in self.model.backbone.parameters())

        if not self.tunes_backbone:
            self.model.backbone = frozen_copy(classifier.backbone, self.device)

        self.optimizer = build_optimizer(self.model, stage, rate)
        self._scaler = torch.GradScaler(
            self.device.where.type, enabled=self.device.precision == "fp16"
        )
        self._average = copy.deepcopy(self.model) if stage.ema else None
        offsets = space.frequency_offsets(space.catalog.rows(Split.TRAIN), classifier.spec.outputs)
        self._offsets = self.device.upload(offsets.astype(np.float32))

    @property
    def product(self) -> Classifier:
        """The model to score and keep: the moving average, if there is one."""
        return self._average or self.model

    def begin_training(self) -> None:
        """Frozen layers stay in evaluation mode, so that their batch-norm statistics hold still."""
        self.model.eval()
        for layer in self._trained:
            layer.train()
        for layer in self.model.modules() if self.stage.batch_norm == "frozen" else ():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.eval()

    def step(
        self, pixels: NDArray[np.uint8], labels: Labels, factor: float, random: np.random.Generator
    ) -> Tensor:
        """Learn from these images at `factor` of the peak rates.

        Returns their summed loss and the number answered rightly, still on the device: reading
        them would make an accelerator wait.
        """
        totals = torch.zeros(2, device=self.device.where)
        for part in batches(len(labels), self.stage.batch_size):
            images, targets = self.device.images(pixels[part]), self.device.upload(labels[part])
            loss, right = self._forward(images, targets, random)
            self._scaler.scale(loss * (len(targets) / len(labels))).backward()
            totals += torch.stack([loss.detach() * len(targets), right])

        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        if self.stage.clip:
            self._scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.stage.clip, foreach=True)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()
        return totals

    @torch.no_grad()
    def update_average(self, steps_done: int) -> None:
        if self._average and self.stage.ema:
            # A short memory at first, or the starting weights would outweigh a short run.
            decay = min(self.stage.ema, steps_done / (steps_done + 9))
            pairs = zip(
                self._average.state_dict().values(), self.model.state_dict().values(), strict=True
            )
            for average, value in pairs:
                average.lerp_(value, 1 - decay) if value.is_floating_point() else average.copy_(
                    value
                )

    def copy_into(self, classifier: Classifier) -> None:
        classifier.head.load_state_dict(self.product.head.state_dict())
        if self.tunes_backbone:
            copy_back(self.product.backbone, self._windows, classifier.backbone)
            classifier.spec = classifier.spec.with_architecture(tuned=True)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "optimizer": self.optimizer, "scaler": self._scaler}
        return parts | ({"average": self._average} if self._average else {})

    def _forward(
        self, images: Tensor, targets: Tensor, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        images = augment(images, self._augment, self.model.spec.framing, random)
        share = 1.0
        if alpha := self._augment.mixup:
            share = 0.5 + abs(random.beta(alpha, alpha) - 0.5)  # an image is mostly its own
            images = torch.lerp(images.roll(1, 0).float(), images.float(), share)

        with self.device.autocast():
            logits = self.model(images)
        loss = self._loss(logits, targets)
        if share < 1:
            loss = share * loss + (1 - share) * self._loss(logits, targets.roll(1, 0))

        if self._is_softmax(logits):
            return loss, (logits.argmax(1) == targets).sum()
        return loss, ((logits > 0) == targets.view_as(logits)).all(1).sum()

    def _loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits, smoothing = logits + self._offsets, self.stage.label_smoothing
        if self._is_softmax(logits):
            return F.cross_entropy(logits, targets, label_smoothing=smoothing)
        smoothed = targets.view_as(logits).float() * (1 - smoothing) + smoothing / 2
        return F.binary_cross_entropy_with_logits(logits, smoothed)

    def _is_softmax(self, logits: Tensor) -> bool:
        return logits.shape[1] > 1 and not self.model.spec.task.multi_label


def batches(count: int, size: int) -> list[slice]:
    """Consecutive slices. A lone last image joins the one before: batch norm needs two."""
    starts = list(range(0, count, size))
    if size > 1 and len(starts) > 1 and count - starts[-1] == 1:
        starts.pop()
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], count], strict=True)]
