"""Decoding on every core."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice
from typing import TypeVar

import joblib

from regraft.team import team

In = TypeVar("In")
Out = TypeVar("Out")

# Pillow frees the interpreter while it decodes, so threads serve until the Python around many
# small pictures costs more than starting processes does.
_PROCESSES_FROM = 4000
_CHUNK = 64


def cores() -> int:
    """This process's share of the processors, which in a container are fewer than it sees."""
    return max(_processors() // team().local_size, 1)


@cache
def _processors() -> int:
    return int(joblib.cpu_count())


def in_threads(work: Callable[[In], Out], inputs: Iterable[In]) -> Iterator[Out]:
    """Map in order, with a bounded number of results waiting."""
    remaining = iter(inputs)
    with ThreadPoolExecutor(cores()) as pool:
        while chunk := list(islice(remaining, _CHUNK * cores())):
            yield from pool.map(work, chunk)


def in_parallel(work: Callable[[In], Out], inputs: Iterable[In], count: int) -> Iterator[Out]:
    """Map `count` inputs in order, in threads or in processes, whichever is sooner."""
    if count < _PROCESSES_FROM:
        yield from in_threads(work, inputs)
        return

    remaining = iter(inputs)
    chunks = iter(lambda: list(islice(remaining, _CHUNK)), [])
    # joblib's workers neither import the user's script again nor, told so, use /dev/shm.
    pool = joblib.Parallel(cores(), return_as="generator", max_nbytes=None)
    for results in pool(joblib.delayed(_each)(work, chunk) for chunk in chunks):
        yield from results


def _each(work: Callable[[In], Out], chunk: list[In]) -> list[Out]:
    return [work(one) for one in chunk]
