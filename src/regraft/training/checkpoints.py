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
from regraft.inference.spec import ModelSpec
from regraft.networks.classifier import Classifier
from regraft.networks.weights import save_tensors
from regraft.team import team
from regraft.training.learner import Learner

LAST = "last.pt"


def no_totals() -> list[float]:
    """Summed loss, images answered rightly, and images."""
    return [0.0, 0.0, 0.0]


@dataclass
class Position:
    """How far a run has got, and which model it would keep if it ended now."""

    stage: int = 0
    step: int = 0  # of this stage
    stopped_early: bool = False
    epoch_totals: list[float] = field(default_factory=no_totals)
    window_totals: list[float] = field(default_factory=no_totals)  # of the running loss
    best: tuple[float, float] | None = None  # this stage's highest (merit, -loss)
    best_epoch: int = 0
    rival_merit: float | None = None  # of the model that this stage started from
    kept_stage: int = -1
    kept_epoch: int = 0

    def entering(self, stage: int, rival_merit: float | None) -> "Position":
        start = Position(stage, rival_merit=rival_merit)
        return replace(start, kept_stage=self.kept_stage, kept_epoch=self.kept_epoch)


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    kept: Classifier
    learner: dict[str, Any]


class Checkpoints:
    """The `checkpoints/` folder of a run. Only the leader of a team touches it."""

    def __init__(self, folder: Path, each_epoch: bool = True) -> None:
        self.folder, self.path, self._each_epoch = folder, folder / LAST, each_epoch
        self._saved_at = time.monotonic()

    def is_due(self, epoch_ends: bool, seconds: float) -> bool:
        return (epoch_ends and self._each_epoch) or time.monotonic() - self._saved_at >= seconds

    def save(self, position: Position, kept: Classifier, learner: Learner) -> None:
        if team().leads:
            content = {
                "format": 1,
                "position": asdict(position),
                "spec": kept.spec.model_dump_json(),
                "kept": kept.state_dict(),
                "learner": learner.state_dict(),
            }
            save_tensors(content, self.path)
        self._saved_at = time.monotonic()

    def load(self, like: Classifier) -> Checkpoint | None:
        """The last checkpoint, if any. Its kept model is built on the backbone of `like`."""
        content = team().by_leader(self._read)
        if content is None:
            return None
        kept = Classifier(ModelSpec.model_validate_json(content["spec"]), like.backbone)
        kept.load_state_dict(content["kept"])
        return Checkpoint(Position(**content["position"]), kept, content["learner"])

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
                f"{self.path} is damaged ({type(error).__name__}). Delete it, and --resume will "
                "train again from the start."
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
