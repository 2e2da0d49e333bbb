"""The one training loop."""

import copy
import math
import signal
from dataclasses import replace

import numpy as np
from torch import Tensor

from regraft.errors import Interrupted, RegraftError
from regraft.events import Epoch, Note, RunningLoss, emit, job
from regraft.inference.batches import batch_size, forward
from regraft.networks.classifier import Classifier
from regraft.networks.modelfile import all_finite, save_classifier
from regraft.recipe.schema import Train
from regraft.scoring.scores import Role, Scores
from regraft.training.checkpoints import Checkpoint, Checkpoints, Position, catching_stop_signals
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
        self.feed = Feed(stage, position.stage, space)
        self.learner = Learner(kept, stage, stage.lr, space)
        self.steps = stage.epochs * len(self.feed)
        self._unread: list[tuple[Tensor, int]] = []

    def run(self, resume_from: Checkpoint | None = None) -> None:
        position, stage = self.position, self.stage
        if resume_from:
            resume_from.restore(self.learner)

        with (
            catching_stop_signals() as signals,
            job("Training", self.steps, position.step) as advance,
        ):
            while position.step < self.steps and not position.stopped_early:
                epoch, start = divmod(position.step, len(self.feed))
                self.learner.begin_training()
                for batch in self.feed.epoch(epoch, start):
                    factor = rate_factor(stage, position.step, self.steps)
                    totals = self.learner.step(batch.pixels, batch.labels, factor, batch.random)
                    position.step += 1
                    self.learner.update_average(position.step)
                    self._count(totals, len(batch.labels), epoch + 1)
                    advance(1)

                    epoch_ends = position.step % len(self.feed) == 0
                    if epoch_ends:
                        self._end_epoch(epoch + 1, self.rate * factor)
                    stop = signals[:1]
                    if epoch_ends or stop or self.checkpoints.older_than(stage.checkpoint_seconds):
                        self._save()
                    if stop:
                        self._stop(stop[0])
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
            position.window_totals = [0.0, 0.0, 0.0]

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
        (loss, right, seen), position.epoch_totals = position.epoch_totals, [0.0, 0.0, 0.0]
        scores = self._validate()
        figures = Epoch(position.stage, epoch, loss / seen, right / seen, learning_rate=rate)
        if scores:
            figures = replace(
                figures, validation_loss=scores.loss, validation_accuracy=scores.accuracy
            )
        emit(figures)

        merit = self._judge(scores, epoch) if scores else math.inf
        is_last = position.stopped_early or position.step == self.steps
        is_candidate = position.best_epoch == epoch if scores and stage.keep == "best" else is_last
        if is_candidate and (position.rival_merit is None or merit > position.rival_merit):
            self.learner.copy_into(self.kept)
            position.kept_stage, position.kept_epoch = position.stage, epoch

        if stage.keep_every and epoch % stage.keep_every == 0:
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
        return Scores.of(
            space.catalog.task, Role.USED_FOR_CHOICES, rows, space.catalog.labels[rows], logits
        )

    def _judge(self, scores: Scores, epoch: int) -> float:
        """Note a new best, and whether it is time to stop. Returns this epoch's merit."""
        position, stage, merit = self.position, self.stage, self.space.merit(scores)
        if position.best is None or (merit, -scores.loss) > position.best:
            position.best, position.best_epoch = (merit, -scores.loss), epoch

        if stage.stop_loss and scores.loss < stage.stop_loss:
            emit(Note(f"Stopping: the validation loss is under {stage.stop_loss:g}."))
            position.stopped_early = True
        elif stage.patience and epoch - position.best_epoch >= stage.patience:
            emit(Note(f"Stopping: no better epoch since epoch {position.best_epoch}."))
            position.stopped_early = True
        return merit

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

    def _stop(self, number: int) -> None:
        message = (
            f"Stopped at step {self.position.step} of {self.steps}, with a checkpoint. To go on, "
            f"repeat the command with --out {self.checkpoints.folder.parent} --resume."
        )
        raise KeyboardInterrupt(message) if number == signal.SIGINT else Interrupted(message)
