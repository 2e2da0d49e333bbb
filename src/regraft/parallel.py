"""Using this process's share of the machine: threads, worker processes and prefetching."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice

import joblib

# Pillow frees the interpreter while it decodes, so threads serve until the Python around many
# small images costs more than starting processes does.
_PROCESSES_FROM = 4000
_CHUNK = 64
_TASKS = 4  # that a thread gets at a time: handing over small images singly costs a fifth more

_local_processes = [1]


@contextmanager
def sharing_machine(processes: int) -> Iterator[None]:
    """Inside the block, so many processes divide the cores and the cache's room between them."""
    _local_processes.append(processes)
    try:
        yield
    finally:
        _local_processes.pop()


def local_processes() -> int:
    return _local_processes[-1]


def cores() -> int:
    """This process's share of the processors, which in a container are fewer than it sees."""
    return max(_processors() // local_processes(), 1)


@cache
def _processors() -> int:
    return int(joblib.cpu_count())


def thread_map[In, Out](
    work: Callable[[In], Out], inputs: Iterable[In], threads: int | None = None
) -> Iterator[Out]:
    """Map in order, with a bounded number of results waiting. By default on a thread a core."""
    remaining, threads = iter(inputs), threads or cores()
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(remaining, _CHUNK * threads)):
            size = max(len(chunk) // (_TASKS * threads), 1)
            parts = (chunk[start : start + size] for start in range(0, len(chunk), size))
            for results in pool.map(partial(_each, work), parts):
                yield from results


def parallel_map[In, Out](
    work: Callable[[In], Out], inputs: Iterable[In], count: int
) -> Iterator[Out]:
    """Map `count` inputs in order, in threads or in processes, whichever is sooner."""
    if count < _PROCESSES_FROM:
        yield from thread_map(work, inputs)
        return

    remaining = iter(inputs)
    chunks = iter(lambda: list(islice(remaining, _CHUNK)), [])
    for results in process_map(partial(_each, work), chunks):
        yield from results


def process_map[In, Out](work: Callable[[In], Out], inputs: Iterable[In]) -> Iterator[Out]:
    """Map in order. The workers neither import the user's script again nor use /dev/shm."""
    pool = joblib.Parallel(cores(), return_as="generator", max_nbytes=None)
    folder = os.getcwd()
    yield from pool(joblib.delayed(_inside)(folder, work, one) for one in inputs)


def _inside[In, Out](folder: str, work: Callable[[In], Out], one: In) -> Out:
    """A worker is kept for later jobs, by when relative paths may start somewhere else."""
    os.chdir(folder)
    return work(one)


def _each[In, Out](work: Callable[[In], Out], chunk: list[In]) -> list[Out]:
    return [work(one) for one in chunk]


def prefetch[In, Out](load: Callable[[In], Out], inputs: Iterable[In]) -> Iterator[Out]:
    """Map `load` over the inputs, preparing the next result while the caller uses this one."""
    with ThreadPoolExecutor(1) as loader:
        waiting = None
        for one in inputs:
            ready, waiting = waiting, loader.submit(load, one)
            if ready:
                yield ready.result()
        if waiting:
            yield waiting.result()
