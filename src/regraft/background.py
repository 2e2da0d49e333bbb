"""Work for the cores that are idle while this process is busy with one thing, such as an import."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, TypeVar

In = TypeVar("In")
Out = TypeVar("Out")


@contextmanager
def meanwhile(
    work: Callable[[In], Out], inputs: Sequence[In], processes: int
) -> Iterator[dict[int, Out]]:
    """Map in other processes for as long as the block runs, the first inputs first.

    After it, the dictionary has each finished result by its input's index. The block never waits
    for them, so they may finish none.
    """
    finished: dict[int, Out] = {}
    with ExitStack() as files:
        outputs: list[IO[bytes]] = []
        with ExitStack() as helpers:
            with suppress(OSError):
                for first in range(processes):
                    outputs.append(files.enter_context(tempfile.TemporaryFile()))
                    share = list(enumerate(inputs))[first::processes]
                    helper = helpers.enter_context(_started((work, share), outputs[-1]))
                    helpers.callback(helper.kill)
            yield finished

        for output in outputs:
            output.seek(0)
            with suppress(EOFError, pickle.UnpicklingError):  # the last one may be cut short
                while True:
                    finished.update([pickle.load(output)])


def _started(task: object, output: IO[bytes]) -> "subprocess.Popen[bytes]":
    with tempfile.TemporaryFile() as given:
        pickle.dump(task, given)
        given.seek(0)
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=given,
            stdout=output,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
        )


def _help(work: Callable[[Any], object], share: list[tuple[int, object]]) -> None:
    for index, one in share:
        pickle.dump((index, work(one)), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _help(*pickle.load(sys.stdin.buffer))
