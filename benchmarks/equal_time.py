"""Regraft with no options against tuned fastai in the same time, by balanced accuracy.

    python benchmarks/equal_time.py signs:none cells:all faces:mirror --fastai-python PYTHON

Each DATA has train/ and one other split. After the colon come the flips that suit it, which only
fastai is told. fastai's rate is the better in short trials on training images, and it keeps its
best score among a few sizes. Only the time of that one run is counted. With --sooner, Regraft also
gets shorter budgets to reach fastai's accuracy in.
Results are kept in --results as they come, so a stopped benchmark goes on where it was.
"""

import argparse
import csv
import json
import math
import statistics
import sys
import tempfile
from collections import defaultdict
from operator import itemgetter
from pathlib import Path

import regraft
from regraft.data.listing import Split
from regraft.data.sampling import typical_picture
from regraft.data.sources import read_source
from regraft.recipe.plan import Plan
from timing import HERE, REGRAFT, held_out_folder, images_in, measured, print_heading, print_row

RATES = 1e-3, 3e-3  # compared at the smallest size
FEWEST_EPOCHS = 3  # that a larger size must leave time for


class Results:
    def __init__(self, path):
        self.path = path
        self.runs = json.loads(path.read_text()) if path.exists() else {}

    def of(self, data, name, run, *arguments):
        runs = self.runs.setdefault(data.name, {})
        if name not in runs:
            runs[name] = run(*arguments)
            self.path.write_text(json.dumps(self.runs, indent=1))
            print(data.name, name, runs[name], file=sys.stderr, flush=True)
        return runs[name]


def run_fastai(command):
    seconds, output, _ = measured(command)
    return json.loads(output) | {"seconds": seconds}


def balanced_accuracy(run, data):
    """On the whole given split, as fastai is scored: Regraft may leave related images out."""
    with (run.folder / "predictions.csv").open(encoding="utf-8-sig") as file:
        rows = [(data / row["path"], row["label"]) for row in csv.DictReader(file)]
    images = set(images_in(held_out_folder(data)))
    assert images >= dict(rows).keys(), "Regraft has not used the given split"
    if rest := sorted(images - dict(rows).keys()):
        rows += zip(rest, (prediction.label for prediction in run.predict(rest)), strict=True)

    names = dict(zip(run.model.spec.class_keys, run.model.spec.classes, strict=True))
    right = defaultdict(list)
    for path, label in rows:
        right[path.parent.name].append(label == names[path.parent.name])
    return statistics.mean(map(statistics.mean, right.values()))


def run_regraft(data, *options):
    with tempfile.TemporaryDirectory() as folder:
        seconds, _, peak = measured([*REGRAFT, "fit", data, "--out=run", *options], folder)
        run = regraft.Run(Path(folder, "run"))
        plan, balanced = Plan.of(run.recipe), balanced_accuracy(run, data)
    plan = [plan.describe_model(), *(stage.describe() for stage in plan.stages)]
    return {"balanced_accuracy": balanced, "seconds": seconds, "peak": peak, "plan": plan}


def best_of_fastai(results, data, fastai, seconds):
    """A whole run at each size that the time allows: a short trial would favour slow sizes."""
    listing = read_source(data)
    typical, images = typical_picture(listing), int((listing.splits == Split.TRAIN).sum())
    native = math.sqrt(typical.height * typical.width)
    largest = min(max(2 * native, 96), 320 if native > 600 else 224)
    sizes = sorted({max(32 * round(largest * share / 32), 64) for share in (0.45, 0.7, 1)})

    def run(name, size, rate, *options):
        command = [*fastai, "--size", size, "--lr", rate, *options]
        figures = results.of(data, f"{name} {size} {rate}", run_fastai, command)
        return figures | {"size": size, "rate": rate}

    score, runs = itemgetter("balanced_accuracy"), []
    rate = max((run("trial", sizes[0], rate, "--trial") for rate in RATES), key=score)["rate"]
    for size in sizes:
        if runs:
            each = runs[-1]["seconds_an_image"] * (size / runs[-1]["size"]) ** 2
            if FEWEST_EPOCHS * images * each > seconds:
                break
        runs.append(run("fastai", size, rate, "--seconds", seconds))
    return max(runs, key=score)


def times_sooner(results, data, theirs, ours):
    """With a quarter of fastai's time; and then an eighth if that was enough, or else a half."""

    def sooner(share):
        budget = max(round(share * theirs["seconds"]), 10)
        run = results.of(data, f"budget {budget}", run_regraft, data, f"--budget={budget}")
        is_enough = run["balanced_accuracy"] >= theirs["balanced_accuracy"]
        return is_enough * theirs["seconds"] / run["seconds"]

    quarter = sooner(1 / 4)
    if best := max(quarter, sooner(1 / 8 if quarter else 1 / 2)):
        return best
    return 1.0 if ours["balanced_accuracy"] >= theirs["balanced_accuracy"] else math.nan


def main(data, fastai_python, results, sooner):
    results, ratios, speeds = Results(results), [], []
    print_heading("Set", "Plan", "Regraft", "Peak GB", "fastai", "Its settings", "Error", "Sooner")
    for folder, _, flips in (word.rpartition(":") for word in data):
        folder = Path(folder).resolve()
        fastai = [fastai_python, HERE / "fastai_tuned.py", folder, "--flips", flips]
        ours = results.of(folder, "regraft", run_regraft, folder)
        theirs = best_of_fastai(results, folder, fastai, ours["seconds"])
        ratios.append((1 - ours["balanced_accuracy"]) / (1 - theirs["balanced_accuracy"]))
        speeds.append(times_sooner(results, folder, theirs, ours) if sooner else math.nan)
        print_row(
            folder.name,
            ", ".join(ours["plan"]),
            f"{ours['balanced_accuracy']:.1%}, {ours['seconds']:.0f} s",
            f"{ours['peak']:.1f}",
            f"{theirs['balanced_accuracy']:.1%}, {theirs['seconds']:.0f} s",
            "{size} pixels, {rate:g}, {epochs:.0f} epochs".format_map(theirs),
            f"{ratios[-1]:.2f}",
            f"{speeds[-1]:.1f}" if sooner else "–",
        )
    error, speed = (math.prod(values) ** (1 / len(values)) for values in (ratios, speeds))
    print(f"\nGeometric means: {error:.2f} of fastai's error", end="")
    print(f", {speed:.1f} times sooner" if sooner else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--fastai-python", default=sys.executable, help="one that has fastai")
    parser.add_argument("--results", type=Path, default=Path("equal-time.json"))
    parser.add_argument("--sooner", action="store_true")
    main(**vars(parser.parse_args()))
