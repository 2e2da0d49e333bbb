"""Does the reported score hold? A run gets only train/, and its model then meets the other split.

    python benchmarks/reported.py DATA... [--against OTHER_CHECKOUT/src]

Both figures are balanced accuracy. With --against, that version is run too.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import regraft
from regraft.recipe.plan import Plan
from timing import REGRAFT, held_out_folder, images_in, print_heading, print_row, timed


def on_other_split(run, data):
    names = dict(zip(run.model.spec.class_keys, run.model.spec.classes, strict=True))
    return statistics.mean(
        statistics.mean(p.label == names[folder.name] for p in run.predict(images_in(folder)))
        for folder in held_out_folder(data).iterdir()
        if folder.is_dir()
    )


def main(data, against):
    versions = {"This": []} | ({"Other": ["env", f"PYTHONPATH={against}"]} if against else {})
    print_heading("Set", "Version", "Plan", "Seconds", "Reported", "Interval", "On the other split")
    for folder in map(Path.resolve, data):
        for name, prefix in versions.items():
            with tempfile.TemporaryDirectory() as scratch:
                command = [*prefix, *REGRAFT, "fit", folder / "train", "--out=run"]
                seconds, _ = timed(command, scratch)
                run = regraft.Run(Path(scratch, "run"))
                metrics = run.metrics
                plan, true = Plan.of(run.recipe).describe_model(), on_other_split(run, folder)
            interval = " to ".join(f"{end:.1%}" for end in metrics.mean_recall_interval or ())
            figures = f"{metrics.balanced_accuracy:.1%}", interval, f"{true:.1%}"
            print_row(folder.name, name, plan, f"{seconds:.0f}", *figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--against", type=lambda path: Path(path).resolve())
    main(**vars(parser.parse_args()))
