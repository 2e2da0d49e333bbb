"""Does a `.tflite` file give the run's probabilities on all its scored images? What does int8 cost?

    python benchmarks/litert.py RUN...

The files go into each run folder. int8 is tried for convolutional networks.
"""

import csv
import sys
from pathlib import Path

import numpy as np

import regraft
from timing import print_heading, print_row
from unknown import exported


def largest_difference(run, path):
    """From the probabilities that the run recorded; and on how many images."""
    with (run.folder / "predictions.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    predictor = regraft.load(path)
    found = predictor.predict([row["path"] for row in rows])
    differences = [
        prediction.probabilities[name] - float(row[f"p({name})"])
        for row, prediction in zip(rows, found, strict=True)
        for name in predictor.classes
    ]
    return f"{np.abs(differences).max():.4f}", f"{len(rows):,}"


def in_int8(run):
    try:
        found = regraft.export(run, target="litert", int8=True, progress=False).int8
    except regraft.RegraftError as error:
        print(error, file=sys.stderr)
        return "refused", "", ""
    return (
        f"{found.int8.bytes / 1e6:.1f}",
        f"{100 * (found.int8.score - found.fp32.score):+z.1f}",
        f"{found.fp32.milliseconds / found.int8.milliseconds:.1f}",
    )


def main(folders):
    print_heading("Run", "MB", "Difference", "Images", "int8 MB", "int8 points", "Times as fast")
    for folder in folders:
        run = regraft.Run(folder)
        path = exported(run, "model.tflite")
        size = f"{path.stat().st_size / 1e6:.1f}"
        print_row(folder.name, size, *largest_difference(run, path), *in_int8(run))


if __name__ == "__main__":
    main([Path(word) for word in sys.argv[1:]])
