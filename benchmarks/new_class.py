"""How much of a class that was left out of training is unknown? Would confidence catch more?

    python benchmarks/new_class.py RUNS DATA...

The plan of each default run (see `unknown.py`) is repeated without one class, for a few classes.
Every other score is given the threshold that rejects 1% of the known classes' held-out images.
"""

import csv
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import regraft
from timing import held_out_folder, images_in, print_heading, print_row
from unknown import default_run

CLASSES, MOST_IMAGES, REJECTED = 2, 100, 0.01
DOUBT_WEIGHTS = {"Novelty": 0, "Both": 0.5, "Confidence": 1e6}


def novelty_and_confidence(data, name, plan):
    """Of the held-out images of the other classes, and of images of this one."""
    with tempfile.TemporaryDirectory() as scratch:
        for split in (data / "train", held_out_folder(data)):
            Path(scratch, "data", split.name).mkdir(parents=True)
            for folder in split.iterdir():
                if folder.name != name:
                    Path(scratch, "data", split.name, folder.name).symlink_to(folder)
        run = regraft.fit(f"{scratch}/data", recipe=plan, out=f"{scratch}/run", progress=False)
        with (run.folder / "predictions.csv").open(encoding="utf-8-sig") as file:
            known = [
                (float(row["novelty"]), float(row[f"p({row['likeliest']})"]))
                for row in csv.DictReader(file)
            ]
        paths = images_in(held_out_folder(data) / name) + images_in(data / "train" / name)
        new = [(p.novelty, p.probabilities[p.likeliest]) for p in run.predict(paths[:MOST_IMAGES])]
    return np.array(known), np.array(new)


def caught(known, new):
    """By default, and then by each mix of the two scores."""
    both = np.vstack([known, new])
    scores = np.column_stack([np.log(both[:, 0]), np.log(1 + 1e-6 - both[:, 1])])
    scores /= scores[: len(known)].std(axis=0)
    shares = [np.mean(new[:, 0] > 1)]
    for weight in DOUBT_WEIGHTS.values():
        own, others = np.split(scores @ [1, weight], [len(known)])
        shares.append(np.mean(others > np.quantile(own, 1 - REJECTED)))
    return shares


def main(runs, sets):
    print_heading("Set", "Left out", "Unknown by default", *DOUBT_WEIGHTS)
    for data in sets:
        plan = default_run(data, runs)
        names = sorted(folder.name for folder in (data / "train").iterdir() if folder.is_dir())
        for name in random.Random(0).sample(names, CLASSES):
            shares = caught(*novelty_and_confidence(data, name, plan))
            print_row(data.name, name, *(f"{share:.0%}" for share in shares))


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(word).resolve() for word in sys.argv[2:]])
