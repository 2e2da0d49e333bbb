"""How long a run will take. Only the backbone's speed is measured; the rest is estimated."""

from dataclasses import dataclass

import numpy as np

from regraft.data.listing import Listing, Split
from regraft.data.parallel import cores
from regraft.data.sampling import Typical, typical_picture
from regraft.data.splits import OUT_OF_FOLD_UP_TO
from regraft.recipe.schema import Probe, Recipe, Train
from regraft.team import team
from regraft.training.linear import SEARCH_CLASSES, SEARCH_ROWS
from regraft.training.streaming import MOST_VALUES, passes_for

# Seconds on one core of a 2025 server, fitted to the timings that a report gives.
_READ_A_FILE, _READ_A_BYTE, _READ_A_PIXEL = 2.5e-4, 2.5e-8, 1.5e-8
_FINISH, _FINISH_A_MEGABYTE = 1.3, 0.013  # loading, saving, reloading, the report, exiting
_STEP_A_MEGABYTE, _AUGMENT_A_PIXEL = 1.5e-4, 2e-8  # the optimiser's; on the CPU
_MOST_AXES = 3400  # the width of the default backbone's features


@dataclass(frozen=True)
class Pace:
    """A backbone's seconds a pixel, frozen and with gradients, and its size."""

    frozen: float
    training: float
    megabytes: float


@dataclass(frozen=True)
class Workload:
    """`training` images can be cut down to fit a budget, and `held_out` ones never are."""

    training: int
    held_out: int
    classes: int
    typical: Typical
    on_cpu: bool = True

    @classmethod
    def of(cls, listing: Listing, on_cpu: bool) -> "Workload":
        held_out = int(np.count_nonzero(listing.splits > Split.TRAIN))
        typical = typical_picture(listing)
        return cls(len(listing) - held_out, held_out, len(listing.classes), typical, on_cpu)

    def seconds(self, recipe: Recipe, pixels: int, pace: Pace, training: int) -> float:
        """For so many `training` images of so many `pixels`."""
        a_file = _READ_A_FILE + _READ_A_BYTE * self.typical.bytes + _READ_A_PIXEL * pixels
        reads = self.held_out + training * (2 if recipe.augment.crop_area and recipe.trains else 1)
        shared = reads * a_file / cores() ** 0.75 + self.held_out * pixels * pace.frozen
        alone = _FINISH + _FINISH_A_MEGABYTE * pace.megabytes

        is_nested = not self.held_out and not recipe.trains and training <= OUT_OF_FOLD_UP_TO
        for stage in recipe.stages:
            if isinstance(stage, Train):
                shared += stage.epochs * training * self._training_an_image(stage, pixels, pace)
                alone += stage.epochs * _FINISH_A_MEGABYTE * pace.megabytes  # checkpoints
            else:
                shared += stage.views * training * pixels * pace.frozen
                alone += self.solving(stage, training) * (4.5 if is_nested else 1 + recipe.trains)
        return alone + shared / team().size

    def solving(self, stage: Probe, rows: int) -> float:
        classes = min(self.classes, SEARCH_CLASSES)
        searched = min(rows * classes // self.classes, SEARCH_ROWS)
        depths = sum(1 if weight else 0.3 for weight in stage.depth_weights)  # 0 reads less
        seconds = depths * _a_solve(searched, classes, 1 + (len(stage.penalties) - 1) / depths)
        if rows * _MOST_AXES > MOST_VALUES:
            a_row = (1.5e-4 + 3e-7 * self.classes) * (1 if self.on_cpu else 0.3)
            seconds += _a_solve(_MOST_AXES, 2, 1) + passes_for(rows) * rows * a_row
        elif rows > 1.25 * searched:
            seconds += _a_solve(rows, self.classes, 1)
        if stage.views > 1:
            seconds += _a_solve(2 * rows, self.classes, 1)
        return seconds / min(cores(), 8) ** 0.75

    def _training_an_image(self, stage: Train, pixels: int, pace: Pace) -> float:
        if stage.layers == ("head",):
            return pixels * (pace.frozen + self.on_cpu * _AUGMENT_A_PIXEL)
        around = pixels * _AUGMENT_A_PIXEL + _STEP_A_MEGABYTE * pace.megabytes / stage.batch_size
        return pixels * pace.training + self.on_cpu * around


def _a_solve(rows: int, classes: int, penalties: float) -> float:
    axes, folds = min(rows, _MOST_AXES), 1 if rows < min(10_000, 2e6 / classes) else 0.4
    finding_axes = 6e-11 * axes**3 + 2.5e-11 * rows * axes * _MOST_AXES
    return finding_axes + penalties * folds * rows * axes * (1.2e-7 + 1e-8 * classes)
