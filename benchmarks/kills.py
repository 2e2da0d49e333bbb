"""SIGKILL at random moments of `fit --resume` and `export`, until each run has finished.

    python benchmarks/kills.py photos/ --kills 100

Every finished run must have the model, figures and ONNX file of one that was left alone. Each
begins with a cold cache. Runs are forked, so that no kill is spent on imports.
"""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import regraft
import regraft.exporting.graph
import regraft.report.figures
import regraft.training.planner
import regraft.training.start
from regraft.events import Progress, listening
from timing import print_heading, print_row

SETTINGS = {
    "train.checkpoint_seconds": 0.2,
    "train.lr": 0.001,
    "train.layers": "layer2",
    "metric": "loss",
}
COMPARED = "model.safetensors", "metrics.json", "predictions.csv", "history.jsonl", "model.onnx"


def work(data, folder, phase):
    def note(event):
        if isinstance(event, Progress):
            phase.value = (
                event.job if event.done < event.total else "Saving, or between jobs"
            ).encode()

    os.environ["REGRAFT_CACHE"], run = str(folder / "cache"), folder / "run"
    with listening(note):
        options = {"model": "resnet18.tv_in1k", "size": 64, "epochs": 2, "settings": SETTINGS}
        regraft.fit(data, out=run, resume=True, progress=False, **options)
    phase.value = b"Exporting"
    if not (run / "model.onnx").exists():
        regraft.export(run, progress=False)


def killed_in(data, folder, seconds):
    """What it was doing when it was killed, or None if it finished first."""
    forking = multiprocessing.get_context("fork")
    phase = forking.Array("c", 64, lock=False)
    process = forking.Process(target=work, args=(data, folder, phase))
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode <= 0, "a run failed"
    return (phase.value.decode() or "Starting") if process.exitcode else None


def results(folder):
    assert not list((folder / "run").rglob("*.partial")), "a half-written file was left"
    return [(folder / "run" / name).read_bytes() for name in COMPARED]


def main(data, kills, seed):
    moments, phases, runs = random.Random(seed), Counter(), 0
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        killed_in(data, Path(scratch), None)
        seconds, expected = time.perf_counter() - start, results(Path(scratch))

    while phases.total() < kills:
        with tempfile.TemporaryDirectory() as scratch:
            # Early moments are as likely as late ones on a logarithmic scale: the scan is short.
            while phase := killed_in(data, Path(scratch), seconds * 0.05 ** moments.random()):
                phases[phase] += 1
            assert results(Path(scratch)) == expected, "a killed run ended with another result"
            runs += 1

    print_heading("Killed while", "Times")
    for row in phases.most_common():
        print_row(*row)
    print(f"\n{phases.total()} kills in {runs} runs, which all ended with the same files.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
