"""How long a run will take. Only the backbone's speed is measured; the rest is estimated."""

from dataclasses import dataclass

import numpy as np

from regraft.data.listing import Listing, Split
from regraft.data.sampling import Typical, typical_picture
from regraft.data.splits import OUT_OF_FOLD_UP_TO
from regraft.parallel import cores
from regraft.recipe.schema import Recipe
from regraft.runtime.devices import Device
from regraft.training.stage import SAVE_SECONDS_PER_MEGABYTE, Pace, Work
from regraft.training.stages import stage_for

# Seconds on one core of a 2025 server, fitted to the timings that a report gives. Reading a file
# includes finding its related images.
_READ_PER_FILE, _READ_PER_BYTE, _READ_PER_PIXEL = 4.5e-4, 2.5e-8, 1.5e-8
_FINISH = 1.3  # loading, reloading, the report, exiting
_NESTED_SOLVES = 4.5  # to score out of fold, against one solve on all rows


@dataclass(frozen=True)
class Workload:
    """`training` images can be cut down to fit a budget, and `held_out` ones never are."""

    training: int
    held_out: int
    classes: int
    typical: Typical
    on_cpu: bool = True
    processes: int = 1

    @classmethod
    def of(cls, listing: Listing, device: Device) -> "Workload":
        held_out = int(np.count_nonzero(listing.splits > Split.TRAIN))
        images = len(listing) - held_out, held_out, len(listing.classes), typical_picture(listing)
        return cls(*images, not device.accelerated, device.group.size)

    def seconds(self, recipe: Recipe, pixels: int, pace: Pace, training: int) -> float:
        """For so many `training` images of so many `pixels`."""
        per_file = _READ_PER_FILE + _READ_PER_BYTE * self.typical.bytes + _READ_PER_PIXEL * pixels
        reads = self.held_out + training * (2 if recipe.augment.crop_area and recipe.trains else 1)
        shared = reads * per_file / cores() ** 0.75 + self.held_out * pixels * pace.frozen
        alone = _FINISH + SAVE_SECONDS_PER_MEGABYTE * pace.megabytes

        is_nested = not self.held_out and not recipe.trains and training <= OUT_OF_FOLD_UP_TO
        repeats = _NESTED_SOLVES if is_nested else 1 + recipe.trains
        work = Work(training, pixels, self.classes, pace, self.on_cpu, repeats)
        for cost in (stage_for(stage).cost(work) for stage in recipe.stages):
            shared, alone = shared + cost.shared, alone + cost.alone
        return alone + shared / self.processes
