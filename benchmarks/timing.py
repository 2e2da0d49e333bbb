"""Timing a whole process, with a cold Regraft cache and a scratch working folder."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
REGRAFT = [sys.executable, "-m", "regraft"]


def script(name):
    return [sys.executable, HERE / name]


def timed(command):
    """Seconds from start to exit, and what the process printed on stdout."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = {**os.environ, "REGRAFT_CACHE": f"{scratch}/cache"}
        start = time.perf_counter()
        done = subprocess.run(
            map(str, command), cwd=scratch, env=environment, capture_output=True, text=True
        )
        seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return seconds, done.stdout


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells):
    print_row(*cells)
    print("|---" * len(cells) + "|")
