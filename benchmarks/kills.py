"""SIGKILL at random moments of `fit --resume` and `export`, about ten times per run.

    python benchmarks/kills.py photos/ --kills 100 --plan teacher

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
import regraft.exporting.onnx
import regraft.networks.build
import regraft.planning.planner
import regraft.report.figures
from regraft.events import Progress, listening
from timing import print_heading, print_row

SETTINGS = {
    "train.checkpoint_seconds": 0.2,
    "train.lr": 0.001,
    "train.layers": "layer2",
    "metric": "loss",
}
PLANS = {
    "pooled": {},
    "position": {"head.kind": "position"},
    "patches": {"head.kind": "patches"},
    "teacher": {"train.teacher.size": 70},
}
# Each run is killed after each of these jobs has begun, within so many seconds.
MOMENTS = [
    *[("Reading images", 0.08)] * 2,
    *[("Extracting features", 0.3)] * 2,
    ("Solving the head", 0.1),
    ("Asking the teacher", 0.5),
    *[("Training", 1.0)] * 2,
    *[("Scoring test", 0.5)] * 2,
    *[("Exporting", 4.0)] * 2,
]
COMPARED = "model.safetensors", "metrics.json", "predictions.csv", "history.jsonl", "model.onnx"


def work(data, plan, folder, phase):
    def note(event):
        if isinstance(event, Progress):
            phase.value = (
                event.job if event.done < event.total else "Saving, or between jobs"
            ).encode()

    os.environ["REGRAFT_CACHE"], run = str(folder / "cache"), folder / "run"
    with listening(note):
        options = {"model": "resnet18.tv_in1k", "size": 64, "epochs": 2}
        regraft.fit(
            data, out=run, resume=True, progress=False, settings=SETTINGS | PLANS[plan], **options
        )
    phase.value = b"Exporting"
    if not (run / "model.onnx").exists():
        regraft.export(run, progress=False)


def killed_in(data, plan, folder, job, seconds):
    """Kill it so long after `job` begins. Gives what it was doing, or None if it had finished."""
    forking = multiprocessing.get_context("fork")
    phase = forking.Array("c", 64, lock=False)
    process = forking.Process(target=work, args=(data, plan, folder, phase))
    process.start()
    while process.is_alive() and phase.value.decode() != job:
        time.sleep(0.001)
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode <= 0, "a run failed"
    return (phase.value.decode() or "Starting") if process.exitcode else None


def results(folder):
    assert not list((folder / "run").rglob("*.partial")), "a half-written file was left"
    return [(folder / "run" / name).read_bytes() for name in COMPARED]


def main(data, plan, kills, seed):
    moments, phases, runs = random.Random(seed), Counter(), 0
    with tempfile.TemporaryDirectory() as scratch:
        killed_in(data, plan, Path(scratch), "", None)
        expected = results(Path(scratch))

    while phases.total() < kills:
        with tempfile.TemporaryDirectory() as scratch:
            for job, longest in MOMENTS:
                if job == "Asking the teacher" and plan != "teacher":
                    continue
                phase = killed_in(data, plan, Path(scratch), job, moments.uniform(0, longest))
                phases.update([phase] if phase else [])
            killed_in(data, plan, Path(scratch), "", None)
            assert results(Path(scratch)) == expected, "a killed run ended with another result"
            runs += 1

    print_heading("Killed while", "Times")
    for row in phases.most_common():
        print_row(*row)
    print(f"\n{phases.total()} kills in {runs} runs, which all ended with the same files.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--plan", choices=PLANS, default="pooled")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
