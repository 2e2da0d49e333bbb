"""How close does a small model come to the default one, and what does int8 cost it?

    python benchmarks/small.py signs:none photos:mirror --runs FOLDER --figure small.png

Each DATA is as in equal_time.py. It gets three runs: the small model, a probe on MobileNetV3's
final features, and the default. With --fastai-python, tuned fastai then gets the small model's
network and time. Runs and results are kept in --runs, so a stopped benchmark goes on where it was.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import regraft
from equal_time import Results, balanced_accuracy, best_of_fastai
from regraft.inference.batches import milliseconds
from regraft.recipe.plan import Plan
from timing import HERE, REGRAFT, measured, print_heading, print_row

OPTIONS = {
    "small": ["--target=hailo", "--max-megabytes=20", "--budget=10m"],
    "probe": ["--model=mobilenetv3_large_100.ra_in1k", "--set=probe.depth_weights=0"],
    "default": [],
}
MARKS = {"default": "s", "probe": "x", "small": "o", "int8": "^"}
LEGEND = {
    "default": "Default",
    "probe": "MobileNetV3 probe",
    "small": "Small",
    "int8": "Small, int8",
}


def fitted(data, folder, options):
    with tempfile.TemporaryDirectory() as scratch:
        seconds, _, _ = measured([*REGRAFT, "fit", data, "--out", folder, *options], scratch)
    run = regraft.Run(folder)
    plan = Plan.of(run.recipe)
    return {
        "balanced_accuracy": balanced_accuracy(run, data),
        "seconds": seconds,
        "network": [plan.model.name, plan.model.depth],
        "plan": [plan.describe_model(), *(stage.describe() for stage in plan.stages[1:])],
    }


def exported(folder, int8=False):
    """The ONNX file's size and latency; and for int8, what it changes."""
    result = regraft.export(folder, target="onnx", int8=int8, progress=False)
    predictor = regraft.load(result.path)
    pixels = np.full((1, *predictor.spec.framing.shape), 128, np.uint8)
    figures = {
        "megabytes": Path(result.path).stat().st_size / 1e6,
        "milliseconds": min(milliseconds(predictor.compute, pixels) for _ in range(3)),
    }
    if both := result.int8:
        figures["change"] = both.int8.score - both.fp32.score
        figures["faster"] = both.fp32.milliseconds / both.int8.milliseconds
    return figures


def figures_of(results, data, runs):
    found = {}
    for name, options in OPTIONS.items():
        folder = runs / f"{data.name}-{name}"
        found[name] = results.of(data, name, fitted, data, folder, options)
        found[name] = found[name] | results.of(data, f"{name} file", exported, folder)
    int8 = results.of(data, "int8 file", exported, runs / f"{data.name}-small", True)
    accuracy = found["small"]["balanced_accuracy"] + int8["change"]
    return found | {"int8": int8 | {"balanced_accuracy": accuracy}}


def draw(by_set, path):
    figure = Figure((11, 5), layout="constrained")
    panels = list(figure.subplots(2, -(-(len(by_set) + 1) // 2), sharex=True).flat)
    for axes, (title, found) in zip(panels, by_set.items(), strict=False):
        for name, mark in MARKS.items():
            point = found[name]["milliseconds"], 100 * found[name]["balanced_accuracy"]
            axes.plot(*point, mark, label=LEGEND[name])
        axes.set(title=title, xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(labelbottom=True)
        axes.margins(0.15)
        axes.grid(alpha=0.3)
    for axes in panels[len(by_set) :]:
        axes.axis("off")
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    figure.supxlabel("Milliseconds for one image, in ONNX Runtime")
    figure.supylabel("Balanced accuracy, %")
    figure.savefig(path, dpi=110)


def main(data, runs, figure, fastai_python):
    runs = runs.resolve()
    runs.mkdir(exist_ok=True)
    results, by_set, gaps = Results(runs / "results.json"), {}, []
    print_heading("Set", "Plan", "Seconds", "Small", "Probe", "Default", "fastai", "MB", "int8")
    for folder, _, flips in (word.rpartition(":") for word in data):
        folder = Path(folder).resolve()
        found = by_set[folder.name] = figures_of(results, folder, runs)
        ours, int8, theirs = found["small"], found["int8"], "–"
        if fastai_python:
            name, depth = ours["network"]
            fastai = [fastai_python, HERE / "fastai_tuned.py", folder, "--flips", flips]
            fastai += ["--model", name, *(["--depth", depth] if depth else [])]
            best = best_of_fastai(results, folder, fastai, ours["seconds"])
            theirs = f"{best['balanced_accuracy']:.1%}"
        small, probe, default = (found[name]["balanced_accuracy"] for name in OPTIONS)
        gaps.append((default - probe, default - small))
        print_row(
            folder.name,
            ", ".join(ours["plan"]),
            f"{ours['seconds']:.0f}",
            *(f"{score:.1%}" for score in (small, probe, default)),
            theirs,
            f"{ours['megabytes']:.1f}",
            f"{int8['megabytes']:.1f} MB, {100 * int8['change']:+z.1f}, {int8['faster']:.1f} times",
        )
    before, after = (100 * statistics.mean(column) for column in zip(*gaps, strict=True))
    print(f"\nMean gap to the default: {before:.1f} points for the probe, {after:.1f} for small")
    if figure:
        draw(by_set, figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--runs", type=Path, default=Path("small-runs"))
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--fastai-python", help="one that has fastai")
    main(**vars(parser.parse_args()))
