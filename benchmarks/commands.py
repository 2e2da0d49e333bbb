"""Seconds of each command, and of its Python function in a running interpreter.

    python benchmarks/commands.py DATA...

Each DATA is class folders in train/ and one other split. The network is ResNet-18 at 96 pixels,
so that the time is Regraft's own. The commands share one cache, cold at the first; so do the
functions.
"""

import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import regraft
import regraft.networks.build
from timing import REGRAFT, print_heading, print_row, timed

NETWORK = {"model.name": "resnet18.tv_in1k", "input.size": 96}


def calls(data):
    """Each verb with its arguments and options."""
    other = next(f for f in data.iterdir() if f.is_dir() and f.name != "train")
    return [
        ("fit", [data], {"out": "run", "settings": NETWORK}),
        ("inspect", [data], {"settings": NETWORK}),
        ("evaluate", ["run", data], {"out": "scored"}),
        ("predict", ["run", other], {"csv": "a.csv"}),
        ("export", ["run"], {"out": "a.onnx"}),
        ("predict", ["a.onnx", other], {"csv": "b.csv"}),
        ("compare", [data], {"size": 96, "models": [NETWORK["model.name"]]}),
    ]


def as_flags(options):
    flags = [f"--set={key}={value}" for key, value in options.get("settings", {}).items()]
    flags += [f"--model={name}" for name in options.get("models", ())]
    return flags + [
        f"--{k}={value}" for k, value in options.items() if k not in ("settings", "models")
    ]


def main(folders):
    print_heading("Data", "Command", "Seconds", "In Python")
    for data in folders:
        with (
            tempfile.TemporaryDirectory() as shell,
            tempfile.TemporaryDirectory() as python,
            chdir(python),
        ):
            os.environ["REGRAFT_CACHE"] = f"{python}/cache"
            for verb, arguments, options in calls(data):
                seconds, _ = timed([*REGRAFT, verb, *arguments, *as_flags(options)], shell)
                start = time.perf_counter()
                getattr(regraft, verb)(*arguments, **options, progress=False)
                name = f"{verb}, ONNX" if "a.onnx" in arguments else verb
                print_row(data.name, name, f"{seconds:.1f}", f"{time.perf_counter() - start:.1f}")


if __name__ == "__main__":
    main([Path(folder).resolve() for folder in sys.argv[1:]])
