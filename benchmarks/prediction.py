"""`regraft predict` on exported files against a plain PyTorch script, on one ResNet-18 at 224.

    python benchmarks/prediction.py DATA PHOTOS

It trains on DATA, and predicts on one of PHOTOS and then on all. Times are medians of three.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import regraft
from timing import REGRAFT, print_heading, print_row, script, timed


def main(data, photos):
    with tempfile.TemporaryDirectory() as scratch:
        run = regraft.fit(
            data, out=f"{scratch}/run", model="resnet18.tv_in1k", size=224, target="state-dict"
        )
        weights = regraft.export(run).path
        commands = {
            "Plain PyTorch script": [
                *script("plain_predict.py"),
                weights,
                len(run.metrics.classes),
            ],
            "Regraft, ONNX": [*REGRAFT, "predict", regraft.export(run, target="onnx").path],
            "Regraft, int8": [*REGRAFT, "predict", regraft.export(run, int8=True).path],
        }
        files = sorted(photos.resolve().rglob("*.*"))
        print_heading(
            "", "One photo, s", "Times sooner", f"{len(files):,} photos, s", "Times sooner"
        )
        reference = None
        for name, command in commands.items():
            targets = files[0], photos.resolve()
            one, many = (
                statistics.median(timed([*command, t])[0] for _ in range(3)) for t in targets
            )
            reference = reference or (one, many)
            print_row(
                name,
                f"{one:.2f}",
                f"{reference[0] / one:.1f}",
                f"{many:.1f}",
                f"{reference[1] / many:.1f}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("photos", type=Path)
    main(**vars(parser.parse_args()))
