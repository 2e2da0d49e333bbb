"""Work for the cores that are idle while this process is busy with one thing, such as an import."""

import io
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

_BEGIN = b"\0results\0"  # what comes before it was printed while Python started


@contextmanager
def meanwhile[In, Out](
    work: Callable[[In], Out], inputs: Sequence[In], processes: int
) -> Iterator[dict[int, Out]]:
    """Map in other processes for as long as the block runs, the first inputs first.

    After it, the dictionary has each finished result by its input's index. The block never waits
    for them, so they may finish none.
    """
    finished: dict[int, Out] = {}
    outputs, numbered = [], list(enumerate(inputs))
    is_python = Path(sys.executable or "").name.lower().startswith("python")  # not a host program
    with ExitStack() as stack:
        with suppress(OSError):
            for first in range(processes if is_python else 0):
                helper = stack.enter_context(_started((work, numbered[first::processes])))
                reader = stack.enter_context(ThreadPoolExecutor(1))
                stack.callback(helper.kill)
                assert helper.stdout
                outputs.append(reader.submit(helper.stdout.read))
        yield finished

    for output in outputs:
        results = io.BytesIO(output.result().partition(_BEGIN)[2])
        with suppress(EOFError, pickle.UnpicklingError):  # the last one may be cut short
            while True:
                finished.update([pickle.load(results)])


def python_environment() -> dict[str, str]:
    """For another Python process, so that it imports what this one does."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}


def _started(task: object) -> subprocess.Popen[bytes]:
    with tempfile.TemporaryFile() as given:
        pickle.dump(task, given)
        given.seek(0)
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=python_environment() | {"OMP_NUM_THREADS": "1"},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )


def _help() -> None:
    """If the main process dies, the next write fails and ends this one."""
    results = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    results.write(_BEGIN)
    work: Callable[[Any], object]
    work, share = pickle.load(sys.stdin.buffer)
    for index, one in share:
        pickle.dump((index, work(one)), results)
        results.flush()


if __name__ == "__main__":
    _help()
