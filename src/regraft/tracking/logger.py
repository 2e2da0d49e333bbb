"""What is logged of a run, whichever tracker gets it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from regraft.events import Epoch, Event, Note, RunFinished, RunningLoss, RunStarted, emit
from regraft.runs.run import Run

_OF_AN_EPOCH = {
    "train/loss": "train_loss",
    "train/accuracy": "train_accuracy",
    "train/learning_rate": "learning_rate",
    "validation/loss": "validation_loss",
    "validation/accuracy": "validation_accuracy",
}
_OF_A_RUN = "accuracy", "balanced_accuracy", "macro_f1", "mean_average_precision", "loss", "ece"


class Tracker(Protocol):
    def start(self, folder: Path) -> None:
        """For a new run or a resumed one, whose recipe is in the folder."""

    def log(self, values: Mapping[str, float], step: int) -> None: ...

    def close(self, has_finished: bool) -> None:
        """Also if the run has not started."""


class Logger:
    """A listener. The step counts epochs of training through all stages, so a probe is step 0."""

    def __init__(self, name: str, tracker: Tracker) -> None:
        self._name, self._tracker = name, tracker
        self._epochs: set[tuple[int, int]] = set()  # by stage and number
        self._has_finished = self._has_failed = False

    def __call__(self, event: Event) -> None:
        if not self._has_failed:
            with self._sparing_the_run():
                self._hear(event)

    def close(self) -> None:
        with self._sparing_the_run():
            self._tracker.close(self._has_finished)

    def _hear(self, event: Event) -> None:
        match event:
            case RunStarted(folder):
                self._epochs = {(e.stage, e.epoch) for e in Run(folder).history if e.epoch}
                self._tracker.start(folder)
            case RunningLoss(step=step, loss=loss, stage=stage):
                self._tracker.log({f"running_loss/stage_{stage}": loss}, step)
            case Epoch(stage, epoch):
                values = {tag: getattr(event, name) for tag, name in _OF_AN_EPOCH.items()}
                step = epoch + sum(earlier < stage for earlier, _ in self._epochs)
                self._epochs |= {(stage, epoch)} if epoch else set()
                self._tracker.log({tag: v for tag, v in values.items() if v is not None}, step)
            case RunFinished(folder):
                metrics = Run(folder).metrics
                role = metrics.role.replace(" ", "_")
                values = {f"{role}/{name}": getattr(metrics, name) for name in _OF_A_RUN}
                self._tracker.log(values, len(self._epochs))
                self._has_finished = True

    @contextmanager
    def _sparing_the_run(self) -> Iterator[None]:
        """A server that goes away must not cost hours of training."""
        try:
            yield
        except Exception as error:  # a tracker's errors share no base class
            if not self._has_failed:
                self._has_failed = True
                emit(Note(f"Logging to {self._name} has failed, and the run goes on: {error}"))
