"""The one training loop."""

import copy
import math
import signal
from dataclasses import replace
from itertools import islice
from typing import NoReturn

from torch import Tensor

from regraft.callbacks import stop_is_asked
from regraft.errors import Interrupted, NotFinite, RegraftError
from regraft.events import Epoch, Note, RunningLoss, emit, job
from regraft.flags import setting, usage
from regraft.inference.decisions import calibrate
from regraft.networks.classifier import Classifier
from regraft.networks.modelfile import all_finite, save_classifier
from regraft.recipe.schema import Train
from regraft.runtime.distributed import broadcast_buffers
from regraft.scoring.scores import Scores
from regraft.training.checkpoints import (
    Checkpoints,
    TrainerState,
    catching_stop_signals,
    no_totals,
)
from regraft.training.context import Context
from regraft.training.learner import Learner
from regraft.training.loader import Loader, cache_pixels
from regraft.training.optimizers import lr_factor
from regraft.training.teaching import Lessons, with_taught_head

_EXPLODED = 1e4  # a loss above this is beyond recovery: chance among a million classes is 14
_STEPS_BETWEEN_READS = 10  # of the loss, which makes an accelerator wait


class Trainer:
    """One train stage. It updates `kept` and `state` in place whenever it has done better."""

    def __init__(
        self,
        kept: Classifier,
        stage: Train,
        state: TrainerState,
        context: Context,
        checkpoints: Checkpoints,
        lessons: Lessons | None = None,
    ) -> None:
        assert stage.lr != "find", "the rate has been found by now"
        self.kept, self.stage, self.state = kept, stage, state
        self.group = context.device.group
        self.context, self.checkpoints, self.rate = context, checkpoints, stage.lr
        cache_pixels(context.pixels, context.catalog.choice_rows, self.group)
        self.loader = Loader(stage, state.stage, context, lessons)
        start = with_taught_head(kept, lessons, context) if lessons and not state.step else kept
        self.learner = Learner(start, stage, stage.lr, context)
        self.steps = math.ceil(stage.epochs * len(self.loader))
        self._unread: list[tuple[Tensor, int]] = []

    def run(self) -> None:
        state, stage = self.state, self.stage
        self.checkpoints.restore(self.learner)

        with (
            catching_stop_signals() as signals,
            job("Training", self.steps, state.step) as advance,
        ):
            while state.step < self.steps and not state.stopped_early:
                epoch, start = divmod(state.step, len(self.loader))
                self.learner.begin_training()
                for batch in islice(self.loader.epoch(epoch, start), self.steps - state.step):
                    factor = lr_factor(stage, state.step, self.steps)
                    totals = self.learner.step(batch, factor)
                    state.step += 1
                    self.learner.update_average(state.step)
                    self._count(totals, batch.global_size, epoch + 1)
                    advance(1)

                    epoch_ends = state.step % len(self.loader) == 0 or state.step == self.steps
                    if epoch_ends:
                        self._end_epoch(epoch + 1, self.rate * factor)
                    is_asked = self.group.any(bool(signals) or stop_is_asked())
                    stops = is_asked and self.group.any(bool(signals))
                    if is_asked and not (stops or epoch_ends):  # a callback cuts this epoch short
                        self._end_epoch(epoch + 1, self.rate * factor)
                    if stops or self.checkpoints.is_due(epoch_ends, stage.checkpoint_seconds):
                        self._save()
                    if stops:
                        self._stop(by_keyboard=signal.SIGINT in signals)
                    if state.stopped_early:
                        break
            if state.stopped_early:
                advance(self.steps - state.step)

    def _count(self, totals: Tensor, images: int, epoch: int) -> None:
        state, every = self.state, self.stage.log_every
        self._unread.append((totals, images))
        logs = every is not None and state.step % every == 0
        if logs or len(self._unread) >= _STEPS_BETWEEN_READS:
            self._read_totals()
        if logs:
            loss, _, seen = state.window_totals
            emit(RunningLoss(epoch, state.step, loss / seen, state.stage))
            state.window_totals = no_totals()

    def _read_totals(self) -> None:
        for totals, images in self._unread:
            loss, right = totals.tolist()
            if not loss / images < _EXPLODED:
                self._explode(f"the loss reached {loss / images:.3g}")
            for sums in (self.state.epoch_totals, self.state.window_totals):
                sums[:] = [a + b for a, b in zip(sums, (loss, right, images), strict=True)]
        self._unread.clear()

    def _end_epoch(self, epoch: int, rate: float) -> None:
        state, stage = self.state, self.stage
        self.learner.end_epoch(self.context)
        self._check_health()
        broadcast_buffers(self.learner.product, self.group)
        (loss, right, seen), state.epoch_totals = state.epoch_totals, no_totals()
        scores = self._validate()
        merit = self.context.merit(scores) if scores else math.inf
        figures = Epoch(state.stage, epoch, loss / seen, right / seen, learning_rate=rate)
        if scores:
            figures = replace(
                figures,
                validation_loss=scores.loss,
                validation_accuracy=scores.accuracy,
                merit=merit,
            )
        emit(figures)

        if self.group.any(stop_is_asked()):
            self._cut_short()
        if scores:
            self._judge(merit, scores.loss, epoch)
        is_last = state.stopped_early or state.step == self.steps
        is_candidate = state.best_epoch == epoch if scores and stage.keep == "best" else is_last
        if is_candidate and state.is_beaten_by(merit):
            self.learner.copy_into(self.kept)
            state.kept_stage, state.kept_epoch = state.stage, epoch

        if stage.keep_every and epoch % stage.keep_every == 0 and self.group.is_main:
            snapshot = copy.deepcopy(self.kept)
            self.learner.copy_into(snapshot)
            snapshot.calibrate(calibrate(None, self.context.plan, self.context.catalog))
            name = f"stage-{state.stage}-epoch-{epoch}.safetensors"
            save_classifier(snapshot, self.checkpoints.folder / name)

    def _cut_short(self) -> None:
        """Weights from the middle of a schedule may be poor, so they must beat the kept ones."""
        state = self.state
        state.stopped_early = state.stopped_by_callback = True
        has_rival = state.kept_stage >= 0 or self.kept.inherited_head
        if state.baseline is None and has_rival and (scores := self.context.validate(self.kept)):
            state.baseline = self.context.merit(scores)

    def _validate(self) -> Scores | None:
        try:
            return self.context.validate(self.learner.to_score())
        except NotFinite:
            self._explode("its outputs are no longer numbers")

    def _judge(self, merit: float, loss: float, epoch: int) -> None:
        """Note a new best, and whether it is time to stop."""
        state, stage = self.state, self.stage
        if state.best is None or (merit, -loss) > state.best:
            state.best, state.best_epoch = (merit, -loss), epoch

        if stage.stop_loss and loss < stage.stop_loss:
            emit(Note(f"Stopping: the validation loss is under {stage.stop_loss:g}."))
            state.stopped_early = True
        elif stage.patience and epoch - state.best_epoch >= stage.patience:
            emit(Note(f"Stopping: no better epoch since epoch {state.best_epoch}."))
            state.stopped_early = True

    def _save(self) -> None:
        self._check_health()
        self.checkpoints.save(self.state, self.kept, self.learner)

    def _check_health(self) -> None:
        self._read_totals()
        if not all_finite(self.learner.model.state_dict()):
            self._explode("some weights are no longer numbers")

    def _explode(self, symptom: str) -> NoReturn:
        path = self.checkpoints.path
        saved = f" The last good checkpoint is {path}." if path.is_file() else ""
        lower = float(f"{self.rate / 10:g}")
        raise RegraftError(
            f"Training diverged by step {self.state.step}: {symptom}. The usual cause is too "
            f"high a learning rate: start a new run with {setting('train.lr', lower)}, or "
            f"with train.clip=1 and train.warmup=0.1.{saved}"
        )

    def _stop(self, by_keyboard: bool) -> None:
        self.group.barrier()  # for the main process's checkpoint: torchrun ends all when one ends
        message = (
            f"Stopped at step {self.state.step} of {self.steps}, with a checkpoint. To go on, "
            f"run it again with {usage(out=self.checkpoints.folder.parent, resume=True)}."
        )
        raise KeyboardInterrupt(message) if by_keyboard else Interrupted(message)
