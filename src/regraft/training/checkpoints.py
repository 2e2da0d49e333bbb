"""Checkpoints: one file with all that a run needs to go on as if it had never stopped."""

import signal
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from regraft.errors import InputError
from regraft.flags import usage
from regraft.inference.spec import ModelSpec
from regraft.networks.classifier import Classifier
from regraft.networks.weights import save_tensors
from regraft.runtime.group import ProcessGroup
from regraft.training.learner import Learner

LAST = "last.pt"
_MOST_SHARE_OF_TIME = 0.05
_STORED_BASELINE = "rival_merit"  # its key in the file


def no_totals() -> list[float]:
    """Summed loss, images predicted correctly, and images."""
    return [0.0, 0.0, 0.0]


@dataclass
class TrainerState:
    """How far a run has got, and which model it would keep if it ended now."""

    stage: int = 0
    step: int = 0  # of this stage
    stopped_early: bool = False
    stopped_by_callback: bool = False  # and then no later stage runs
    epoch_totals: list[float] = field(default_factory=no_totals)
    window_totals: list[float] = field(default_factory=no_totals)  # of the running loss
    best: tuple[float, float] | None = None  # this stage's highest (merit, -loss)
    best_epoch: int = 0
    baseline: float | None = None  # the merit of the model that this stage started from
    kept_stage: int = -1
    kept_epoch: int = 0

    def entering(self, stage: int, baseline: float | None) -> TrainerState:
        start = TrainerState(stage, baseline=baseline)
        return replace(start, kept_stage=self.kept_stage, kept_epoch=self.kept_epoch)

    def is_beaten_by(self, merit: float) -> bool:
        return self.baseline is None or merit > self.baseline


class Checkpoints:
    """The `checkpoints/` folder of a run. Only the main process touches it."""

    def __init__(self, folder: Path, group: ProcessGroup, each_epoch: bool = True) -> None:
        self.folder, self.path = folder, folder / LAST
        self._group, self._each_epoch = group, each_epoch
        self._saved_at, self._rest_seconds = time.monotonic(), 0.0
        self._learner_state: dict[str, Any] | None = None

    def is_due(self, epoch_ends: bool, seconds: float) -> bool:
        since = time.monotonic() - self._saved_at
        return (epoch_ends and self._each_epoch and since >= self._rest_seconds) or since >= seconds

    def save(self, state: TrainerState, kept: Classifier, learner: Learner) -> None:
        began = time.monotonic()
        if self._group.is_main:
            position = asdict(state)
            position[_STORED_BASELINE] = position.pop("baseline")
            content = {
                "format": 1,
                "position": position,
                "spec": kept.spec.model_dump_json(),
                "kept": kept.state_dict(),
                "learner": learner.state_dict(),
            }
            save_tensors(content, self.path)
        self._saved_at = time.monotonic()
        if learner.device.where.type == "cuda":  # where an epoch may take less time than this
            self._rest_seconds = (self._saved_at - began) / _MOST_SHARE_OF_TIME

    def load(self, start: Classifier) -> tuple[Classifier, TrainerState]:
        """The kept model and the state at the last checkpoint, or else at the start."""
        content = self._group.on_main(self._read)
        if content is None:
            return start, TrainerState()
        spec = ModelSpec.model_validate_json(content["spec"])
        for_chips = start.spec.architecture.for_chips  # which format 1 does not say
        kept = Classifier(spec.with_architecture(for_chips=for_chips), start.backbone)
        kept.load_state_dict(content["kept"])
        self._learner_state, position = content["learner"], content["position"]
        position["baseline"] = position.pop(_STORED_BASELINE)
        return kept, TrainerState(**position)

    def restore(self, learner: Learner) -> None:
        """Put back the weights and optimiser of the stage that `load` found under way, if any."""
        if self._learner_state:
            learner.load_state_dict(self._learner_state)
            self._learner_state = None

    def _read(self) -> dict[str, Any] | None:
        if not self.path.is_file():
            return None
        try:
            with zipfile.ZipFile(self.path) as archive:  # torch does not check its own checksums
                if archive.testzip():
                    raise zipfile.BadZipFile
            return torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file raises many types
            raise InputError(
                f"{self.path} is damaged ({type(error).__name__}). Delete it, and "
                f"{usage(resume=True)} will train again from the start."
            ) from error


@contextmanager
def catching_stop_signals() -> Iterator[list[int]]:
    """Give a list that gains SIGINT or SIGTERM when one comes. A second Ctrl-C acts as usual."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    usual = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def note(number: int, _: object) -> None:
        received.append(number)
        if number == signal.SIGINT:  # SIGTERM often comes twice: from the system and from torchrun
            restore()

    for number in numbers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
