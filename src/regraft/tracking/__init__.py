"""Logging a run to an experiment tracker. Each has a module here, and an extra of its name."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec

from regraft.errors import InputError, did_you_mean, missing_extra
from regraft.events import listening
from regraft.flags import option, usage
from regraft.tracking.logger import Logger

_NAMES = "tensorboard", "mlflow"


def checked_trackers(given: str | Iterable[str] | None) -> list[str]:
    names = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    chosen = list(dict.fromkeys(str(name).lower() for name in names if name))
    for name in chosen:
        if name not in _NAMES:
            raise InputError(
                f'{option("log")} takes {" or ".join(_NAMES)}, not "{name}"'
                f"{did_you_mean(name, _NAMES)}."
            )
        if not find_spec(name):
            raise missing_extra(name, usage(log=name))
    return chosen


@contextmanager
def logging_to(names: list[str]) -> Iterator[None]:
    with ExitStack() as stack:
        for name in names:
            logger = Logger(name, import_module(f"{__name__}.{name}").open_tracker())
            stack.callback(logger.close)
            stack.enter_context(listening(logger))
        yield
