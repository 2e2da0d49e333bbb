"""Running one function in each process of a group: for `devices`, or under torchrun."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import cloudpickle

from regraft.background import python_environment
from regraft.errors import Abandoned, InputError, Interrupted, RegraftError
from regraft.flags import names_flags, naming_flags, option
from regraft.runtime.group import ALONE, ProcessGroup
from regraft.storage import atomic_write

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_READY = "ready"
_SECONDS_TO_EXIT = 10


def torchrun_place() -> ProcessGroup:
    """Where torchrun has put this process. Without torchrun it is alone."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return ALONE
    names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
    return ProcessGroup(*(int(os.environ[name]) for name in names))


def launch[Value](
    work: Callable[[ProcessGroup], Value], devices: int | None, device: str | None
) -> Value:
    """Do `work` here, and in as many more processes as it takes to have one a device."""
    place = torchrun_place()
    if devices is not None and (devices < 1 or (place.size > 1 and devices != place.local_size)):
        raise InputError(
            f"{option('devices')} takes a number from 1 up. Under torchrun, leave it out."
        )
    if place.size == 1 and devices in (None, 1):
        return work(ALONE)

    from regraft.runtime.distributed import connected
    from regraft.runtime.hardware import check_enough_devices

    check_enough_devices(device, devices or place.local_size)
    if place.size > 1:
        with connected(place, None) as group:
            return work(group)
    return _with_helpers(work, devices or 1)


def _with_helpers[Value](work: Callable[[ProcessGroup], Value], size: int) -> Value:
    """Run from the main process. Unlike multiprocessing, it does not rerun the user's script."""
    from unittest.mock import patch

    from regraft.runtime.distributed import abandon, connected

    def watch(helper: subprocess.Popen[str]) -> None:
        if helper.wait():
            abandon()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "work").write_bytes(cloudpickle.dumps((work, names_flags())))
        interfaces = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), _LOOPBACK)
        stack.enter_context(patch.dict(os.environ, interfaces if os.name == "posix" else {}))

        helpers = [_start_helper(folder, rank, size) for rank in range(1, size)]
        for helper in helpers:
            stack.callback(_dismiss, helper)
        for helper in helpers:
            if not helper.stdout or _READY not in map(str.strip, helper.stdout):
                raise RegraftError("A helper process could not start. See the error above.")
            threading.Thread(target=watch, args=(helper,), daemon=True).start()

        try:
            with connected(ProcessGroup(0, size, 0, size), folder / "meeting") as group:
                return work(group)
        except Abandoned:
            for path in folder.glob("error-*"):
                raise pickle.loads(path.read_bytes()) from None
            raise


def _start_helper(folder: Path, rank: int, size: int) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-m", __name__, str(folder), str(rank), str(size)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=python_environment(),
    )


def _dismiss(helper: subprocess.Popen[str]) -> None:
    with suppress(subprocess.TimeoutExpired):
        helper.communicate(timeout=_SECONDS_TO_EXIT)
    helper.kill()


def _help(folder: Path, rank: int, size: int) -> None:
    """Work until done, or until the main process closes our input, as it also does by dying."""
    from regraft.runtime.distributed import connected

    def watch_main() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=watch_main, daemon=True).start()
    work, on_command_line = pickle.loads((folder / "work").read_bytes())  # from a private folder
    print(f"\n{_READY}", flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe from here on
    place = ProcessGroup(rank, size, rank, size)
    with naming_flags(on_command_line), connected(place, folder / "meeting") as group:
        try:
            work(group)
        except (RegraftError, OSError) as error:  # the main process reports it, or its own
            with atomic_write(folder / f"error-{rank}") as scratch:
                scratch.write_bytes(pickle.dumps(error))
            sys.exit(0 if isinstance(error, InputError | Interrupted) else 1)


if __name__ == "__main__":
    with suppress(Abandoned, KeyboardInterrupt):
        _help(Path(sys.argv[1]), *map(int, sys.argv[2:]))
