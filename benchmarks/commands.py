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
    """By its name in the table: each verb with its arguments and options."""
    other = next(f for f in data.iterdir() if f.is_dir() and f.name != "train")
    return {
        "fit": ("fit", [data], {"out": "run", "settings": NETWORK}),
        "inspect, cached": ("inspect", [data], {"settings": NETWORK}),
        "evaluate": ("evaluate", ["run", data], {"out": "scored"}),
        "predict": ("predict", ["run", other], {"csv": "a.csv"}),
        "predict --sort": ("predict", ["run", other], {"sort": "sorted"}),
        "embed": ("embed", [other], {"model": "run", "out": "a.npz"}),
        "export, ONNX": ("export", ["run"], {"out": "a.onnx"}),
        "predict, ONNX": ("predict", ["a.onnx", other], {"csv": "b.csv"}),
        "export, LiteRT": ("export", ["run"], {"out": "a.tflite"}),
        "predict, LiteRT": ("predict", ["a.tflite", other], {"csv": "c.csv"}),
        "evaluate --against": ("evaluate", ["run", data], {"against": "a.onnx", "out": "both"}),
        "compare, one, cached": (
            "compare",
            [data],
            {"size": 96, "models": [NETWORK["model.name"]]},
        ),
    }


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
            for name, (verb, arguments, options) in calls(data).items():
                seconds, _ = timed([*REGRAFT, verb, *arguments, *as_flags(options)], shell)
                start = time.perf_counter()
                getattr(regraft, verb)(*arguments, **options, progress=False)
                print_row(data.name, name, f"{seconds:.1f}", f"{time.perf_counter() - start:.1f}")


if __name__ == "__main__":
    main([Path(folder).resolve() for folder in sys.argv[1:]])
