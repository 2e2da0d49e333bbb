"""How soon Regraft reaches each peer's final test accuracy. Writes a table and a plot.

    python benchmarks/time_to_accuracy.py DATA... --fastai-python other-venv/bin/python

Each DATA has train/ and one other split. Every run is a whole process with a cold Regraft cache.
Regraft gets rising budgets until it has passed every peer. The shortcut makes so few mistakes that
the lower end of its 95% interval counts. Results are kept in --results as they come, so a stopped
benchmark goes on where it was.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from scipy.stats import binomtest

from regraft.data.sampling import typical_picture
from regraft.data.sources import read_source
from timing import (
    HERE,
    REGRAFT,
    accuracy_of,
    held_out_folder,
    images_in,
    print_heading,
    print_row,
    script,
    timed,
)

BUDGETS = 5, 6, 7, 8, 10, 13, 16, 20, 25, 30, 37, 45, 55, 70, 100
SHORT = 10  # a budget up to this is run with three seeds
RESNET, CONVNEXT = "resnet18.tv_in1k", "convnext_tiny.fb_in22k"
OURS, OURS_ON_RESNET = "Regraft", "Regraft, ResNet-18"
FASTAI_RESNET, SHORTCUT = "fastai, ResNet-18", "DINOv2-S and scikit-learn"


def peers_of(data, fastai_python):
    size = min(224, 2 * round(typical_picture(read_source(data)).height))  # more only slows it
    fastai = [fastai_python, HERE / "fastai_peer.py", data, "--size", size]
    return {
        "resnet": (FASTAI_RESNET, [*fastai, RESNET]),
        "convnext": ("fastai, ConvNeXt-T", [*fastai, CONVNEXT]),
        "shortcut": (SHORTCUT, [*script("shortcut.py"), data]),
    }


class Results:
    def __init__(self, path):
        self.path = path
        self.runs = json.loads(path.read_text()) if path.exists() else {}

    def of(self, data, name, command, variant=""):
        runs = self.runs.setdefault(data.name, {}).setdefault(name, {})
        if variant not in runs:
            seconds, output = timed(command)
            runs[variant] = [seconds, accuracy_of(json.loads(output))]
            self.path.write_text(json.dumps(self.runs, indent=1))
            print(data.name, name, variant, runs[variant], file=sys.stderr, flush=True)
        return runs[variant]

    def first_to_reach(self, data, accuracy, name=OURS):
        """The seconds and accuracy of the smallest budget that does, or of the largest if none.

        Both are means over the seeds.
        """
        model = ["--model", RESNET] if name == OURS_ON_RESNET else []
        for budget in BUDGETS[: 8 if model else None]:
            command = [*REGRAFT, "fit", data, "--budget", budget, "--json", *model]
            runs = [self.of(data, name, command, f"{budget}s")]
            if budget <= SHORT and runs[0][1] >= accuracy:
                runs += [
                    self.of(data, name, [*command, "--seed", n], f"{budget}s, seed {n}")
                    for n in (1, 2)
                ]
            mean = [statistics.mean(column) for column in zip(*runs, strict=True)]
            if mean[1] >= accuracy - 1e-6:
                break
        return mean


def lower_end(data, accuracy):
    count = len(images_in(held_out_folder(data)))
    return binomtest(round(accuracy * count), count).proportion_ci(method="wilson").low


def plot(runs, path):
    figure = Figure((3.3 * len(runs), 3.6), dpi=110, layout="constrained")
    for axes, (data, tools) in zip(
        figure.subplots(1, len(runs), squeeze=False)[0], runs.items(), strict=True
    ):
        for index, (name, results) in enumerate(sorted(tools.items())):
            first_seed = (run for variant, run in results.items() if "seed" not in variant)
            seconds, accuracy = zip(*sorted(first_seed), strict=True)
            style = "o-" if name.startswith(OURS) else "s"
            axes.semilogx(
                seconds, [100 * a for a in accuracy], style, color=f"C{index}", label=name
            )
        axes.set(title=data, xlabel="Seconds", ylabel="Test accuracy, %")
        axes.set_xticks([10, 30, 100, 300], ["10", "30", "100", "300"])
        axes.minorticks_off()
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    figure.savefig(path)


def main(data, peers, same_network, fastai_python, results, figure):
    results, rows, ratios = Results(results), [], defaultdict(list)
    for folder in map(Path.resolve, data):
        for peer, command in map(peers_of(folder, fastai_python).get, peers):
            seconds, accuracy = results.of(folder, peer, command)
            goal = lower_end(folder, accuracy) if peer == SHORTCUT else accuracy
            on_resnet = same_network and peer == FASTAI_RESNET
            for name in (OURS, OURS_ON_RESNET) if on_resnet else (OURS,):
                ours, reached = results.first_to_reach(folder, goal, name)
                ratio = f"{seconds / ours:.1f}" if reached >= goal - 1e-6 else "not reached"
                theirs = folder.name, peer, f"{accuracy:.1%}", f"{seconds:.0f}"
                rows.append((*theirs, name, f"{reached:.1%}", f"{ours:.1f}", ratio))
                ratios[name, peer].append(seconds / ours if reached >= goal - 1e-6 else None)

    print_heading(
        "Data", "Peer", "Accuracy", "Seconds", "Against", "Accuracy", "Seconds", "Times sooner"
    )
    for row in rows:
        print_row(*row)
    print()
    for (name, peer), found in ratios.items():
        if all(found):
            print(f"{name} against {peer}: geometric mean {statistics.geometric_mean(found):.1f}")
    plot(results.runs, figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    every = ["resnet", "convnext", "shortcut"]
    parser.add_argument("--peers", nargs="+", choices=every, default=every)
    parser.add_argument("--same-network", action="store_true", help="hold Regraft to ResNet-18 too")
    parser.add_argument(
        "--fastai-python", default=sys.executable, help="one that has fastai and timm"
    )
    parser.add_argument("--results", type=Path, default=Path("time-to-accuracy.json"))
    parser.add_argument(
        "--figure", type=Path, default=HERE.parent / "docs" / "time-to-accuracy.png"
    )
    main(**vars(parser.parse_args()))
