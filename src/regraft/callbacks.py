"""The user's callbacks: listeners to a run's events, which may ask it to stop training."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event as Flag

from regraft.errors import InputError
from regraft.events import Event, Listener, listening
from regraft.flags import option

_stop: ContextVar[Flag | None] = ContextVar("stop", default=None)


class StopTraining(Exception):
    """Raise it in a callback to end training. The best model so far is scored and saved."""


def stop_is_asked() -> bool:
    return (flag := _stop.get()) is not None and flag.is_set()


def checked_callbacks(given: Listener | Iterable[Listener] | None) -> list[Listener]:
    callbacks = list(given) if isinstance(given, Iterable) else [given] if given else []
    if wrong := [one for one in callbacks if isinstance(one, type) or not callable(one)]:
        raise InputError(
            f"{option('callbacks')} takes a list of functions, each of which gets one event at a "
            f"time. {wrong[0]!r} is not such a function."
        )
    return callbacks


@contextmanager
def calling(callbacks: list[Listener]) -> Iterator[None]:
    flag = Flag()

    def call(event: Event) -> None:
        for callback in callbacks:
            try:
                callback(event)
            except StopTraining:
                flag.set()

    with _stop.set(flag), listening(call):
        yield
