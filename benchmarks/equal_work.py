"""A preset against the script that it replaces: same network, recipe, images and epochs.

    python benchmarks/equal_work.py resnet-finetune photos/ --epochs 2

Each is a whole process that trains on all of train/ and then scores the other split once.
"""

import argparse
import json
from pathlib import Path

from timing import REGRAFT, accuracy_of, print_heading, print_row, script, timed

NO_VALIDATION_PASSES = "train.keep=last", "train.stop_loss=none", "data.choose_on=train"


def main(preset, data, epochs):
    plain = [*script("plain.py"), preset, data.resolve(), "--epochs", epochs]
    ours = [*REGRAFT, "fit", data.resolve(), "--recipe", preset, "--epochs", epochs, "--json"]
    commands = {
        "Regraft": ours + [f"--set={setting}" for setting in NO_VALIDATION_PASSES],
        "Hand-tuned loop": [*plain, "--tuned"],
        "Plain fp32 loop": plain,
    }

    print_heading(f"{preset}, {epochs} epochs", "Seconds", "Times Regraft's", "Accuracy")
    reference = None
    for name, command in commands.items():
        seconds, output = timed(command)
        reference = reference or seconds
        print_row(
            name,
            f"{seconds:.1f}",
            f"{seconds / reference:.2f}",
            f"{accuracy_of(json.loads(output)):.1%}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset")
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    main(**vars(parser.parse_args()))
