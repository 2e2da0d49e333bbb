"""What `regraft fit` chooses and reaches, and then the time of a second fit with another head.

    python benchmarks/fits.py DATA... [--budget=60s] [--set=precision=fp32]

Options, each as one word, are passed on to `fit`.
"""

import json
import sys
import tempfile
from pathlib import Path

import regraft
from regraft.recipe.plan import Plan
from timing import REGRAFT, accuracy_of, measured, print_heading, print_row, timed


def main(arguments):
    options = [word for word in arguments if word.startswith("--")]
    print_heading("Set", "Plan", "Accuracy", "Calibration error", "Seconds", "Peak GB", "Again, s")
    for data in (Path(word).resolve() for word in arguments if word not in options):
        with tempfile.TemporaryDirectory() as folder:
            command = [*REGRAFT, "fit", data, "--json", *options]
            seconds, output, peak = measured([*command, "--out=first"], folder)
            result, recipe = json.loads(output), regraft.Run(Path(folder, "first")).recipe
            again = (
                "–"
                if options
                else f"{timed([*command, '--set=probe.penalties=0.1'], folder)[0]:.1f}"
            )

        stages = (
            f"{s.epochs} epochs" if s.kind == "train" else f"{s.views} views" for s in recipe.stages
        )
        plan = [Plan.of(recipe).describe_model(), *stages]
        plan += [f"{recipe.data.limit:,} images"] if recipe.data.limit else []
        figures = (
            f"{accuracy_of(result):.2%}",
            f"{result['ece']:.3f}",
            f"{seconds:.1f}",
            f"{peak:.1f}",
        )
        print_row(data.name, ", ".join(plan), *figures, again)


if __name__ == "__main__":
    main(sys.argv[1:])
