"""Learner: a working copy of the classifier, its optimiser, and one step of gradient descent."""

import copy
import weakref
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from regraft.data.listing import Split
from regraft.errors import RegraftError, is_out_of_memory
from regraft.events import Note, emit
from regraft.flags import option, usage
from regraft.inference.decisions import balancing_offsets
from regraft.networks.classifier import Classifier
from regraft.networks.layers import HEAD, find_layers
from regraft.networks.losses import is_correct, logit_errors, losses
from regraft.recipe.schema import Train
from regraft.runtime.cuda_graphs import GraphedPass
from regraft.runtime.distributed import replicated
from regraft.runtime.frozen import frozen_copy, use_fast_attention
from regraft.runtime.memory import release_memory
from regraft.runtime.torch_private import BatchNorm
from regraft.training.augment import augment, partners
from regraft.training.batch_norm import measure_statistics
from regraft.training.context import Context
from regraft.training.loader import Batch, batches
from regraft.training.optimizers import build_optimizer
from regraft.training.trimming import copy_back, trim

# torch's own starts at 65,536, and skips each step until it has come down.
_LOSS_SCALE: dict[str, Any] = {"init_scale": 256.0, "growth_interval": 200}


class Learner:
    def __init__(self, classifier: Classifier, stage: Train, rate: float, context: Context) -> None:
        self.stage, self.device, self._augment = stage, context.device, context.plan.augment
        self.model, self._start = copy.deepcopy(classifier), classifier
        self._windows = trim(self.model.backbone)
        self.device.place(self.model).requires_grad_(False)

        self._trained = find_layers(self.model, (*stage.layers, *stage.rates, HEAD))
        for layer in self._trained:
            layer.requires_grad_(True)
        self.tunes_backbone = any(p.requires_grad for p in self.model.backbone.parameters())
        use_fast_attention(self.model, self.device)
        self._average = copy.deepcopy(self.model) if stage.ema else None
        if not self.tunes_backbone:
            frozen = frozen_copy(classifier.backbone, self.device)
            self.model.backbone = self.product.backbone = frozen

        self.optimizer = build_optimizer(self.model, stage, rate)
        self._scaler = torch.GradScaler(
            self.device.where.type, **_LOSS_SCALE, enabled=self.device.precision == "fp16"
        )
        rows = context.catalog.rows(Split.TRAIN)
        offsets = balancing_offsets(context.plan, context.catalog, rows, classifier.spec.outputs)
        self._offsets = self.device.upload(offsets.astype(np.float32))

        self._replica = replicated(
            self.model, self.device.group, may_skip_layers=not self.model.backbone.default_taps
        )
        self._call = torch.compile(self._replica) if stage.compile else self._replica
        pairs_each = -(-stage.batch_size // (2 * self.device.group.size))
        self._pass_size = stage.batch_size if self.device.group.size == 1 else 2 * pairs_each
        self._rehearsals = 2 * (self.device.group.size > 1)  # the optimiser takes memory after one
        self._graphed = self._graphed_pass()

    @property
    def product(self) -> Classifier:
        """The model to score and keep: the moving average, if there is one."""
        return self._average or self.model

    def to_score(self) -> Classifier:
        """`product`, as `Context.score` takes it: on a backbone that can be copied."""
        backbone = self.product.backbone if self.tunes_backbone else self._start.backbone
        spec = self.product.spec
        if self.tunes_backbone:
            spec = spec.with_architecture(tuned=True)  # so that its features are not cached
        scored = Classifier(spec, backbone)
        scored.head = self.product.head
        return scored

    def begin_training(self) -> None:
        """Frozen layers stay in evaluation mode, so that their batch-norm statistics hold still."""
        self.model.eval()
        for layer in self._trained:
            layer.train()
        for layer in self.model.modules() if self.stage.batch_norm == "frozen" else ():
            if isinstance(layer, BatchNorm):
                layer.eval()

    def end_epoch(self, context: Context) -> None:
        """Before the model is scored."""
        if self.stage.batch_norm == "precise":
            pairs = zip(self.model.modules(), self.product.modules(), strict=True)
            norms = [kept for own, kept in pairs if own.training and isinstance(kept, BatchNorm)]
            measure_statistics(self.product, norms, self._pass_size, context)

    def step(self, batch: Batch, factor: float) -> Tensor:
        """Learn from a batch at `factor` of the peak rates.

        Returns the whole group's summed loss and the number predicted correctly, still on the
        device: reading them would make an accelerator wait.
        """
        if self._rehearsals:  # where running out of memory is safe: it is not, in an exchange
            self._rehearsals -= 1
            before = [buffer.clone() for buffer in self.model.buffers()]
            self._within_memory(batch, exchanges=False)
            for buffer, value in zip(self.model.buffers(), before, strict=True):
                buffer.copy_(value)
        totals = self._within_memory(batch, exchanges=self.device.group.size > 1)

        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        if self.stage.clip:
            self._scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.stage.clip)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        return self.device.group.all_reduce(totals)

    @torch.no_grad()
    def update_average(self, steps_done: int) -> None:
        if not (self._average and self.stage.ema):
            return
        # A short memory at first, or the starting weights would outweigh a short run.
        decay = min(self.stage.ema, steps_done / (steps_done + 9))
        current = self.model.state_dict()
        for name, average in self._average.state_dict().items():
            if average.is_floating_point():
                average.lerp_(current[name], 1 - decay)
            else:
                average.copy_(current[name])

    def copy_into(self, classifier: Classifier) -> None:
        classifier.head.load_state_dict(self.product.head.state_dict())
        if self.tunes_backbone:
            copy_back(self.product.backbone, self._windows, classifier.backbone)
            classifier.spec = classifier.spec.with_architecture(tuned=True)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # a scaler has none outside fp16, from which the run may have come
                part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "optimizer": self.optimizer, "scaler": self._scaler}
        return parts | ({"average": self._average} if self._average else {})

    def _within_memory(self, batch: Batch, exchanges: bool) -> Tensor:
        while True:
            try:
                return self._gradients(batch, exchanges)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if exchanges:
                    raise RegraftError(
                        f"{self.device} ran out of memory. Free some, and add {usage(resume=True)}."
                    ) from None
            self._halve_passes()

    def _gradients(self, batch: Batch, exchanges: bool) -> Tensor:
        """Of the mean loss over the whole step. The group exchanges them in the last pass."""
        self.optimizer.zero_grad()
        self.device.seed(batch.seed)
        if self._graphed and len(batch) == self.stage.batch_size:
            return self._graphed(*self._inputs(batch))

        totals = torch.zeros(2, device=self.device.where)
        parts = batches(len(batch), self._pass_size)
        weight = batch.counts * self.device.group.size / batch.global_size
        for part in parts:
            holds_back = self.device.group.size > 1 and not (exchanges and part == parts[-1])
            with self._replica.no_sync() if holds_back else nullcontext():  # type: ignore[operator]
                totals += self._pass(weight, *self._inputs(batch[part])) * batch.counts
        return totals

    def _inputs(self, batch: Batch) -> tuple[Tensor, ...]:
        """Images, labels and a teacher's logits.

        Under mixup, the partners' labels follow, and the share of each image that is its own.
        """
        images = augment(batch.images, self._augment, self.model.spec.framing, batch.draws)
        if not self._augment.mixup:
            return images, batch.labels, batch.taught
        others = self.device.upload(np.array(partners(len(batch))))
        images = torch.lerp(images[others].float(), images.float(), batch.blend)
        taught = torch.lerp(batch.taught[others], batch.taught, batch.blend)
        return images, batch.labels, taught, batch.labels[others], images.new_full((), batch.blend)

    def _pass(
        self, weight: float, images: Tensor, labels: Tensor, taught: Tensor, *mixed: Tensor
    ) -> Tensor:
        """Add the gradients of `weight` times the summed loss. Returns as `step` does."""
        with self.device.autocast():
            logits = self._call(images)

        adjusted, smoothing = logits + self._offsets, self.stage.label_smoothing
        loss = losses(adjusted, labels, smoothing)
        if mixed:
            others, blend = mixed
            loss = torch.lerp(losses(adjusted, others, smoothing), loss, blend)
        if teacher := self.stage.teacher:
            loss = torch.lerp(loss, logit_errors(adjusted, taught, labels), teacher.weight)
        self._scaler.scale(loss.sum() * weight).backward()
        return torch.stack([loss.detach().sum(), is_correct(logits, labels).sum()])

    def _graphed_pass(self) -> GraphedPass | None:
        """For whole steps on one GPU. A network of an unknown family may branch on its input."""
        stage, device = self.stage, self.device
        is_plain = device.group.size == stage.accumulate == 1 and not stage.compile
        if not (device.where.type == "cuda" and is_plain and self.model.backbone.default_taps):
            return None
        # Held weakly, so that a finished Learner frees the graph's memory at once.
        one_pass = partial(Learner._pass, weakref.proxy(self), 1 / stage.batch_size)
        return GraphedPass(one_pass, self.model.parameters(), device)

    def _halve_passes(self) -> None:
        if self._pass_size <= 2:
            raise RegraftError(
                f"{self.device} has too little memory to train on even two images at a time. "
                f"Choose a smaller {option('size')} or {option('model')}, or fewer train.layers."
            )
        self._pass_size, self._graphed = 2 * -(-self._pass_size // 4), None
        release_memory(self.device.where)
        emit(Note(f"Out of memory: each step now takes its images {self._pass_size} at a time."))
