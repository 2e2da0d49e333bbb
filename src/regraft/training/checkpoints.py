"""Checkpoints: one file with all that a run needs to go on as if it had never stopped."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from regraft.errors import InputError
from regraft.inference.spec import ModelSpec
from regraft.networks.classifier import Classifier
from regraft.storage import whole
from regraft.training.learner import Learner

LAST = "last.pt"


@dataclass
class Position:
    """How far a run has got, and which model it would keep if it ended now."""

    stage: int = 0
    step: int = 0  # of this stage
    stopped_early: bool = False
    epoch_totals: list[float] = field(
        default_factory=lambda: [0.0, 0.0, 0.0]
    )  # loss, right, images
    window_totals: list[float] = field(
        default_factory=lambda: [0.0, 0.0, 0.0]
    )  # of the running loss
    best: tuple[float, float] | None = None  # this stage's highest (merit, -loss)
    best_epoch: int = 0
    rival_merit: float | None = None  # of the model that this stage started from
    kept_stage: int = -1
    kept_epoch: int = 0


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    kept: Classifier
    learner: dict[str, Any]
    random_state: dict[str, torch.Tensor]

    def restore(self, learner: Learner) -> None:
        learner.load_state_dict(self.learner)
        torch.set_rng_state(self.random_state["cpu"])
        where = learner.device.where
        if where.type != "cpu" and where.type in self.random_state:
            torch.get_device_module(where).set_rng_state(self.random_state[where.type], where)


class Checkpoints:
    """The `checkpoints/` folder of a run."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / LAST
        self._saved_at = time.monotonic()

    def older_than(self, seconds: float) -> bool:
        return time.monotonic() - self._saved_at >= seconds

    def save(self, position: Position, kept: Classifier, learner: Learner) -> None:
        random_state, where = {"cpu": torch.get_rng_state()}, learner.device.where
        if where.type != "cpu":
            random_state[where.type] = torch.get_device_module(where).get_rng_state(where)
        content = {
            "format": 1,
            "position": asdict(position),
            "spec": kept.spec.model_dump_json(),
            "kept": kept.state_dict(),
            "learner": learner.state_dict(),
            "random_state": random_state,
        }
        with whole(self.path) as scratch, scratch.open("wb") as file:
            torch.save(content, file)
        self._saved_at = time.monotonic()

    def load(self, like: Classifier) -> Checkpoint | None:
        """The last checkpoint, if any. Its kept model is built on the backbone of `like`."""
        if not self.path.is_file():
            return None
        try:
            content = torch.load(self.path, map_location="cpu", weights_only=True)
            kept = Classifier(ModelSpec.model_validate_json(content["spec"]), like.backbone)
            kept.load_state_dict(content["kept"])
            position = Position(**content["position"])
            return Checkpoint(position, kept, content["learner"], content["random_state"])
        except Exception as error:  # a damaged file raises many types
            raise InputError(
                f"{self.path} is damaged ({type(error).__name__}). Delete it, and --resume will "
                "train again from the start."
            ) from error


@contextmanager
def catching_stop_signals() -> Iterator[list[int]]:
    """Give a list that gains SIGINT or SIGTERM when one comes. A second one acts as usual."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    usual = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def note(number: int, _: object) -> None:
        received.append(number)
        restore()

    for number in numbers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
