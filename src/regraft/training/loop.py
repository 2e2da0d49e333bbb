"""The one training loop."""

import copy
import math
import signal
from dataclasses import replace
from itertools import islice

import numpy as np
from torch import Tensor

from regraft.errors import Interrupted, RegraftError
from regraft.events import Epoch, Note, RunningLoss, emit, job
from regraft.inference.batches import batch_size, forward
from regraft.networks.classifier import Classifier
from regraft.networks.modelfile import all_finite, save_classifier
from regraft.recipe.schema import Train
from regraft.scoring.scores import Role, Scores
from regraft.team import team
from regraft.training.checkpoints import (
    Checkpoint,
    Checkpoints,
    Position,
    catching_stop_signals,
    no_totals,
)
from regraft.training.distributed import adopt_leaders_buffers
from regraft.training.feed import Feed
from regraft.training.learner import Learner
from regraft.training.optimizers import rate_factor
from regraft.training.workspace import Workspace

_EXPLODED = 1e4  # a loss above this is beyond recovery: chance among a million classes is 14
_STEPS_BETWEEN_READS = 10  # of the loss, which makes an accelerator wait


class Training:
    """One train stage. It updates `kept` and `position` in place whenever it has done better."""

    def __init__(
        self,
        kept: Classifier,
        stage: Train,
        position: Position,
        space: Workspace,
        checkpoints: Checkpoints,
    ) -> None:
        assert stage.lr != "find", "the rate has been found by now"
        self.kept, self.stage, self.position = kept, stage, position
        self.space, self.checkpoints, self.rate = space, checkpoints, stage.lr
        space.pixels.prepare(space.catalog.choice_rows)
        self.feed = Feed(stage, position.stage, space)
        self.learner = Learner(kept, stage, stage.lr, space)
        self.steps = math.ceil(stage.epochs * len(self.feed))
        self._unread: list[tuple[Tensor, int]] = []

    def run(self, resume_from: Checkpoint | None = None) -> None:
        position, stage = self.position, self.stage
        if resume_from:
            self.learner.load_state_dict(resume_from.learner)

        with (
            catching_stop_signals() as signals,
            job("Training", self.steps, position.step) as advance,
        ):
            while position.step < self.steps and not position.stopped_early:
                epoch, start = divmod(position.step, len(self.feed))
                self.learner.begin_training()
                for batch in islice(self.feed.epoch(epoch, start), self.steps - position.step):
                    factor = rate_factor(stage, position.step, self.steps)
                    totals = self.learner.step(batch, factor)
                    position.step += 1
                    self.learner.update_average(position.step)
                    self._count(totals, batch.everyones, epoch + 1)
                    advance(1)

                    epoch_ends = position.step % len(self.feed) == 0 or position.step == self.steps
                    if epoch_ends:
                        self._end_epoch(epoch + 1, self.rate * factor)
                    stops = team().any(bool(signals))
                    if stops or self.checkpoints.is_due(epoch_ends, stage.checkpoint_seconds):
                        self._save()
                    if stops:
                        self._stop(by_keyboard=signal.SIGINT in signals)
            if position.stopped_early:
                advance(self.steps - position.step)

    def _count(self, totals: Tensor, images: int, epoch: int) -> None:
        position, every = self.position, self.stage.log_every
        self._unread.append((totals, images))
        logs = every is not None and position.step % every == 0
        if logs or len(self._unread) >= _STEPS_BETWEEN_READS:
            self._read_totals()
        if logs:
            loss, _, seen = position.window_totals
            emit(RunningLoss(epoch, position.step, loss / seen))
            position.window_totals = no_totals()

    def _read_totals(self) -> None:
        for totals, images in self._unread:
            loss, right = totals.tolist()
            if not loss / images < _EXPLODED:
                self._explode(f"the loss reached {loss / images:.3g}")
            for sums in (self.position.epoch_totals, self.position.window_totals):
                sums[:] = [a + b for a, b in zip(sums, (loss, right, images), strict=True)]
        self._unread.clear()

    def _end_epoch(self, epoch: int, rate: float) -> None:
        position, stage = self.position, self.stage
        self._check_health()
        adopt_leaders_buffers(self.learner.product)
        (loss, right, seen), position.epoch_totals = position.epoch_totals, no_totals()
        scores = self._validate()
        merit = self.space.merit(scores) if scores else math.inf
        figures = Epoch(position.stage, epoch, loss / seen, right / seen, learning_rate=rate)
        if scores:
            figures = replace(
                figures,
                validation_loss=scores.loss,
                validation_accuracy=scores.accuracy,
                merit=merit,
            )
        emit(figures)

        if scores:
            self._judge(merit, scores.loss, epoch)
        is_last = position.stopped_early or position.step == self.steps
        is_candidate = position.best_epoch == epoch if scores and stage.keep == "best" else is_last
        if is_candidate and (position.rival_merit is None or merit > position.rival_merit):
            self.learner.copy_into(self.kept)
            position.kept_stage, position.kept_epoch = position.stage, epoch

        if stage.keep_every and epoch % stage.keep_every == 0 and team().leads:
            snapshot = copy.deepcopy(self.kept)
            self.learner.copy_into(snapshot)
            name = f"stage-{position.stage}-epoch-{epoch}.safetensors"
            save_classifier(snapshot, self.checkpoints.folder / name)

    def _validate(self) -> Scores | None:
        space, rows = self.space, self.space.catalog.choice_rows
        if not len(rows):
            return None
        compute = space.device.computing(self.learner.product.eval())
        size = batch_size(space.pixels.framing, space.device.accelerated)
        logits = forward(compute, space.pixels, rows, size, "Validating")
        if not np.isfinite(logits).all():
            self._explode("its outputs are no longer numbers")
        return space.scores(logits, rows, Role.USED_FOR_CHOICES)

    def _judge(self, merit: float, loss: float, epoch: int) -> None:
        """Note a new best, and whether it is time to stop."""
        position, stage = self.position, self.stage
        if position.best is None or (merit, -loss) > position.best:
            position.best, position.best_epoch = (merit, -loss), epoch

        if stage.stop_loss and loss < stage.stop_loss:
            emit(Note(f"Stopping: the validation loss is under {stage.stop_loss:g}."))
            position.stopped_early = True
        elif stage.patience and epoch - position.best_epoch >= stage.patience:
            emit(Note(f"Stopping: no better epoch since epoch {position.best_epoch}."))
            position.stopped_early = True

    def _save(self) -> None:
        self._check_health()
        self.checkpoints.save(self.position, self.kept, self.learner)

    def _check_health(self) -> None:
        self._read_totals()
        if not all_finite(self.learner.model.state_dict()):
            self._explode("some weights are no longer numbers")

    def _explode(self, symptom: str) -> None:
        path = self.checkpoints.path
        saved = f" The last good checkpoint is {path}." if path.is_file() else ""
        raise RegraftError(
            f"Training diverged by step {self.position.step}: {symptom}. The usual cause is too "
            f"high a learning rate: start a new run with --set train.lr={self.rate / 10:g}, or "
            f"with train.clip=1 and train.warmup=0.1.{saved}"
        )

    def _stop(self, by_keyboard: bool) -> None:
        team().wait()  # for the leader's checkpoint: torchrun ends all when one ends
        message = (
            f"Stopped at step {self.position.step} of {self.steps}, with a checkpoint. To go on, "
            f"repeat the command with --out {self.checkpoints.folder.parent} --resume."
        )
        raise KeyboardInterrupt(message) if by_keyboard else Interrupted(message)
