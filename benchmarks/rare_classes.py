"""Are the probabilities of a rare class true, and is it still found?

    python benchmarks/rare_classes.py DATA...

Each class in turn is cut to 5% of the training images, for a probe on ResNet-18 at 64 pixels.
The other split's images are weighted to the same mix, and all runs are pooled.
"""

import csv
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import regraft
from timing import held_out_folder, images_in, print_heading, print_row

SHARE = 0.05
BANDS = (0.8, 0.95), (0.4, 0.6), (0.05, 0.2)


def with_rare(data, name):
    """For each held-out image: the class's probability, the truth, the answer, and its weight."""
    rare = images_in(data / "train" / name)
    others = [path for path in images_in(data / "train") if path.parent.name != name]
    kept = random.Random(0).sample(rare, round(len(others) * SHARE / (1 - SHARE)))
    with tempfile.TemporaryDirectory() as scratch:
        table, paths = Path(scratch, "labels.csv"), images_in(held_out_folder(data))
        with table.open("w", encoding="utf-8", newline="") as file:
            rows = ((path, path.parent.name) for path in others + kept)
            csv.writer(file).writerows([("path", "label"), *rows])
        options = {"model": "resnet18.tv_in1k", "size": 64, "progress": False}
        predictions = regraft.fit(table, out=Path(scratch, "run"), **options).predict(paths)

    truth = np.array([path.parent.name == name for path in paths])
    weights = np.where(truth, SHARE / truth.mean(), (1 - SHARE) / (1 - truth.mean()))
    given, answers = np.array([(p.probabilities[name], p.label == name) for p in predictions]).T
    return np.stack([given, truth, answers, weights])


def main(data):
    classes = [(d, f.name) for d in data for f in sorted((d / "train").iterdir()) if f.is_dir()]
    runs = [with_rare(*one) for one in classes]
    given, truth, _, weights = np.hstack(runs)
    print_heading("Probability given", "Images", "Mean probability", "Share that truly are")
    for low, high in BANDS:
        inside = (low <= given) & (given < high)
        means = (np.average(values[inside], weights=weights[inside]) for values in (given, truth))
        print_row(f"{low:.0%} to {high:.0%}", inside.sum(), *(f"{mean:.1%}" for mean in means))
    recall = np.mean([answers[truth > 0].mean() for _, truth, answers, _ in runs])
    print(f"\nMean recall of {len(runs)} rare classes: {recall:.1%}")


if __name__ == "__main__":
    main([Path(word).resolve() for word in sys.argv[1:]])
