"""The clock that budgets run on. It stands still during downloads."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_downloads: list[float] = []  # the seconds of each


def now() -> float:
    return time.monotonic() - sum(_downloads)


@contextmanager
def downloading() -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        _downloads.append(time.monotonic() - began)
