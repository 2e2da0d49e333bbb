"""How long a run will take. Only the backbone's speed is measured; the rest is estimated."""

from dataclasses import dataclass

import numpy as np

from regraft.data.listing import Listing, Split
from regraft.data.parallel import cores
from regraft.data.sampling import Typical
from regraft.data.splits import OUT_OF_FOLD_UP_TO
from regraft.recipe.schema import Probe, Recipe, Train
from regraft.training.linear import SEARCH_ROWS

# Seconds on one core of a 2025 server, fitted to the timings that a report gives.
_READ_A_FILE, _READ_A_BYTE, _READ_A_PIXEL = 2.5e-4, 2.5e-8, 1.5e-8
_FINISH, _FINISH_A_MEGABYTE = 1.3, 0.008  # saving, reloading, the report, exiting
_TRAINING_PASS = 3.4  # frozen passes that one with gradients costs


@dataclass(frozen=True)
class Workload:
    """`training` images can be cut down to fit a budget, and `held_out` ones never are."""

    training: int
    held_out: int
    classes: int
    typical: Typical

    @classmethod
    def of(cls, listing: Listing, typical: Typical) -> "Workload":
        held_out = int(np.count_nonzero(listing.splits > Split.TRAIN))
        return cls(len(listing) - held_out, held_out, len(listing.classes), typical)

    def seconds(
        self, recipe: Recipe, pixels: int, a_pass: float, megabytes: float, training: int
    ) -> float:
        """For so many `training` images of so many `pixels`, at `a_pass` seconds for each."""
        reading = _READ_A_FILE + _READ_A_BYTE * self.typical.bytes + _READ_A_PIXEL * pixels
        total = (training + self.held_out) * reading / cores() ** 0.75 + self.held_out * a_pass
        for stage in recipe.stages:
            if isinstance(stage, Train):
                total += (
                    stage.epochs
                    * training
                    * a_pass
                    * (1.2 if stage.layers == ("head",) else _TRAINING_PASS)
                )
                total += stage.epochs * _FINISH_A_MEGABYTE * megabytes  # checkpoints
            else:
                nested = not self.held_out and not recipe.trains and training <= OUT_OF_FOLD_UP_TO
                total += training * a_pass + self.solving(stage, training) * (
                    4.5 if nested else 1 + recipe.trains
                )
        return total + _FINISH + _FINISH_A_MEGABYTE * megabytes

    def solving(self, stage: Probe, rows: int) -> float:
        searched, depths = min(rows, max(SEARCH_ROWS, 10 * self.classes)), len(stage.depth_weights)
        axes = min(searched, 3000)
        seconds = depths * (
            2e-10 * axes**2 * (axes + 1000)
            + 7e-9 * len(stage.penalties) * searched * axes * self.classes
        )
        if rows > searched:
            seconds += 2e-10 * min(rows, 3000) ** 3 + rows * (4e-4 + 2e-5 * self.classes)
        return seconds / min(cores(), 8) ** 0.75
