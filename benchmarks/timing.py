"""Timing a whole process, with a cold Regraft cache and a scratch working folder."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

HERE = Path(__file__).resolve().parent
REGRAFT = [sys.executable, "-m", "regraft"]


def script(name):
    return [sys.executable, HERE / name]


def started(command, folder, **pipes):
    environment = {**os.environ, "REGRAFT_CACHE": f"{folder}/cache"}
    return subprocess.Popen(map(str, command), cwd=folder, env=environment, text=True, **pipes)


def measured(command, folder=None):
    """Seconds from start to exit, stdout, and peak gigabytes. A given `folder` keeps its cache."""
    with (
        nullcontext(folder) if folder else tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryFile("w+") as errors,
    ):
        start = time.perf_counter()
        with started(command, scratch, stdout=subprocess.PIPE, stderr=errors) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            errors.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()}")
    return seconds, output, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def timed(command, folder=None):
    return measured(command, folder)[:2]


def accuracy_of(result):
    """On the whole given split, as peers score it, even if Regraft leaves related images out."""
    return (result.get("related") or {}).get("with_shared") or result["accuracy"]


def held_out_folder(data):
    return next(folder for folder in data.iterdir() if folder.is_dir() and folder.name != "train")


def images_in(folder):
    from regraft.images.decoding import EXTENSIONS  # peers import this module without Regraft

    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in EXTENSIONS)


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")
