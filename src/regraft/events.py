"""Work reports what it does as events. The terminal, the history and callbacks listen to them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Note:
    """Something that the user should know, in one sentence."""

    text: str


@dataclass(frozen=True)
class Progress:
    """`done` of `total` units of a job are finished. The job ends when they are equal."""

    job: str
    done: int
    total: int


@dataclass(frozen=True)
class RunStarted:
    """The plan is made and is in the run folder. Training starts next, or is resumed."""

    folder: Path


@dataclass(frozen=True)
class RunFinished:
    """The model, its metrics and the report are in the run folder."""

    folder: Path


@dataclass(frozen=True)
class RunningLoss:
    """The mean training loss since the previous such event. `train.log_every` turns these on."""

    epoch: int
    step: int  # counted from the start of the stage
    loss: float
    stage: int


@dataclass(frozen=True)
class Epoch:
    """The metrics of one pass over the training images. A probe counts as epoch 0."""

    stage: int  # the first is 0
    epoch: int  # counted from 1 in each stage
    train_loss: float
    train_accuracy: float
    validation_loss: float | None = None
    validation_accuracy: float | None = None
    merit: float | None = None  # the recipe's metric on validation, signed so that more is better
    learning_rate: float | None = None


@dataclass(frozen=True)
class LearningRate:
    """The rate that a range test found for a stage, before it is used; and the test's curve."""

    stage: int
    rate: float
    curve: list[tuple[float, float]]


@dataclass(frozen=True)
class LiveTable:
    """A table that replaces the one before it."""

    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


Event = Note | Progress | RunStarted | RunningLoss | Epoch | LearningRate | LiveTable | RunFinished
Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


def emit(event: Event) -> None:
    for listener in _listeners.get():
        listener(event)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send every event raised inside the block to `listener`."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def only_progress() -> AbstractContextManager[None]:
    """Inside the block, the listeners hear of nothing else."""
    return _filtered(lambda event: event if isinstance(event, Progress) else None)


def only_notes() -> AbstractContextManager[None]:
    """For the steps of a larger job, whose own progress would only flicker."""
    return _filtered(lambda event: event if isinstance(event, Note) else None)


def rewording(reword: Callable[[str], str]) -> AbstractContextManager[None]:
    """Inside the block, the listeners get each note in other words."""
    return _filtered(lambda e: replace(e, text=reword(e.text)) if isinstance(e, Note) else e)


@contextmanager
def _filtered(change: Callable[[Event], Event | None]) -> Iterator[None]:
    listeners = _listeners.get()

    def forward(event: Event) -> None:
        if changed := change(event):
            for listener in listeners:
                listener(changed)

    with _listeners.set((forward,)):
        yield


@contextmanager
def job(name: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Announce a job, and give a function that reports so many more units as finished."""

    def advance(units: int) -> None:
        nonlocal done
        done += units
        emit(Progress(name, done, total))

    if done < total:
        advance(0)
    yield advance
    if done < total:  # it had less to do than it expected
        advance(total - done)
