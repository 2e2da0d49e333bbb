"""How long a run will take. Only the backbone's speed is measured; the rest is estimated."""

import math
from dataclasses import dataclass, replace

import numpy as np

from regraft.data.listing import Listing, Split
from regraft.data.sampling import Typical, typical_picture
from regraft.data.splits import OUT_OF_FOLD_UP_TO, TEST_FRACTION
from regraft.data.unlabelled import searched_for
from regraft.networks.layers import ALL, HEAD
from regraft.networks.registry import ModelEntry, find_model
from regraft.parallel import cores
from regraft.planning.rounding import can_round
from regraft.planning.speeds import speed_of
from regraft.recipe.schema import Probe, Recipe, Teacher, Train
from regraft.runtime.devices import Device
from regraft.training.readout_fitting import readout_images
from regraft.training.stage import SAVE_SECONDS_PER_MEGABYTE, Pace, Work
from regraft.training.stages import stage_for
from regraft.training.teaching import teachers_recipe
from regraft.training.unknown import MOST_EXTRACTED

USUAL_SECONDS = 150  # that the usual plan may take without a budget
TRIAL_PROBE = Probe(depth_weights=(1,), penalties=(0.02,))
TRIAL_IMAGES_A_CLASS = 7  # at least; a trial leaves classes out to have so many

# Seconds on one core of a 2025 server, fitted to the timings that a report gives.
_READ_PER_FILE, _READ_PER_BYTE, _READ_PER_PIXEL = 2e-4, 2.5e-8, 1.5e-8
_DESCRIBE_PER_FILE, _RELATE_PER_FILE = 3e-4, 8e-5
_SCANNING_AHEAD = 1.5  # while torch is imported
_FINISH = 1.2  # loading, reloading, the report, exiting
_NESTED_SOLVES = 4.5  # to score out of fold, against one solve on all rows
_BUILD = 0.35  # a network for a trial
_PREPARE_TEACHER = 6  # building it, and solving its head and the student's
_FROZEN_SIDES, _TRAINING_SIDES = (112, 384), (64, 112, 160, 224)  # at which speeds are measured


def pixels_of(recipe: Recipe) -> int:
    assert recipe.input.size
    return math.prod(recipe.input.size)


def pace_of(recipe: Recipe, device: Device) -> Pace:
    """Of the recipe's backbone, near its size."""
    return pace_near(
        math.sqrt(pixels_of(recipe)), find_model(str(recipe.model.name)), recipe, device
    )


def pace_near(side: float, entry: ModelEntry, recipe: Recipe, device: Device) -> Pace:
    depth, frozen_side = recipe.model.depth, _FROZEN_SIDES[side > 280]
    frozen = probing = learning = speed_of(entry, device, "frozen", frozen_side, depth)
    if recipe.int8_features and can_round(recipe, entry) and device.is_plain_cpu:
        probing = speed_of(entry, device, "int8", frozen_side, depth)
    if recipe.trains:
        nearest = min(_TRAINING_SIDES, key=lambda measured: abs(math.log(measured / side)))
        named = (n for s in recipe.stages if isinstance(s, Train) for n in (*s.layers, *s.rates))
        layers = tuple(sorted(set(named) - {HEAD}))
        learning = speed_of(entry, device, "training", nearest, depth, layers * (ALL not in layers))
    return Pace(
        frozen.seconds_per_pixel,
        probing.seconds_per_pixel,
        learning.seconds_per_pixel,
        frozen.megabytes,
    )


@dataclass(frozen=True)
class Workload:
    """`training` images can be cut down to fit a budget, and `held_out` ones never are."""

    training: int
    held_out: int
    classes: int
    typical: Typical
    device: Device
    unlabelled: int = 0

    @classmethod
    def of(cls, listing: Listing, device: Device, unlabelled: int = 0) -> Workload:
        held_out = int(np.count_nonzero(listing.splits > Split.TRAIN))
        images = len(listing) - held_out, held_out, len(listing.classes), typical_picture(listing)
        return cls(*images, device, unlabelled)

    @property
    def processes(self) -> int:
        return self.device.group.size

    def seconds(self, recipe: Recipe, pixels: int, pace: Pace, training: int) -> float:
        """For so many `training` images of so many `pixels`."""
        alone = self.reading(recipe, pixels, training) + self.describing(training)
        alone += self.relating(training) + _fitting_readout(recipe, pixels, pace, training)
        alone += _FINISH + SAVE_SECONDS_PER_MEGABYTE * pace.megabytes
        scored: float = self.held_out
        if recipe.trains and not scored:
            scored, training = training * TEST_FRACTION, round(training * (1 - TEST_FRACTION))
        if recipe.trains and recipe.decisions.unknown_rate:
            scored += min(training, MOST_EXTRACTED)
        shared = scored * pixels * pace.frozen

        is_nested = not self.held_out and not recipe.trains and training <= OUT_OF_FOLD_UP_TO
        repeats = (
            _NESTED_SOLVES if is_nested else 1 + (recipe.trains and recipe.stages[-1].makes_choices)
        )
        work = Work(training, pixels, self.classes, pace, self.device, repeats, recipe.head.kind)
        more = self.unlabelled_in(recipe)
        searched = min(searched_for(more), self.unlabelled) if more else 0
        alone += searched * (2 * self._per_file(pixels) + _DESCRIBE_PER_FILE + _RELATE_PER_FILE)
        for stage in recipe.stages:
            teacher = stage.teacher if isinstance(stage, Train) else None
            cost = stage_for(stage).cost(replace(work, images=training + more) if teacher else work)
            shared, alone = shared + cost.shared, alone + cost.alone
            if teacher:
                sized = recipe.changed(
                    input=recipe.input.changed(size=max(round(math.sqrt(pixels)), 8))
                )
                shared += (training + more) * self.teaching(sized, teacher)
                shared, alone = shared + more * pixels * pace.frozen, alone + _PREPARE_TEACHER
        return alone + shared / self.processes

    def unlabelled_in(self, recipe: Recipe) -> int:
        """How many of the unlabelled images it learns from."""
        most = min(recipe.data.unlabelled_limit or self.unlabelled, self.unlabelled)
        return most if recipe.teachers else 0

    def teaching(self, student: Recipe, teacher: Teacher) -> float:
        """Seconds for the teacher to read one image."""
        recipe = teachers_recipe(student, teacher)
        pixels = pixels_of(recipe)
        return pixels * pace_of(recipe, self.device).probing + self._per_file(pixels)

    def reading(self, recipe: Recipe, pixels: int, training: int) -> float:
        """The part of `seconds` in which files are read and decoded."""
        reads = self.held_out + training * (2 if recipe.augment.crop_area and recipe.trains else 1)
        return reads * self._per_file(pixels) / self.processes

    def describing(self, training: int) -> float:
        """The part in which the scan describes images."""
        images = (self.held_out + training) * self.scanned_share(training)
        return float(images * _DESCRIBE_PER_FILE / cores() ** 0.75 / self.processes)

    def relating(self, training: int) -> float:
        """The part in which related images are found."""
        return (self.held_out + training) * _RELATE_PER_FILE

    def scanned_share(self, training: int) -> float:
        """Of the images, those that the scan reads itself, as they were not scanned ahead."""
        each = _READ_PER_FILE + _DESCRIBE_PER_FILE + _READ_PER_BYTE * self.typical.bytes
        ahead = _SCANNING_AHEAD / each if cores() > 1 and self.typical.bytes else 0
        return max(1 - ahead / (self.held_out + training), 0)

    def trial_seconds(self, recipe: Recipe, pace: Pace, images: int) -> float:
        """Of one quick solve or else the train stage, on so many images and in one process."""
        pixels, stage = pixels_of(recipe), recipe.stages[-1]
        classes = min(self.classes, images // TRIAL_IMAGES_A_CLASS)
        work = Work(images, pixels, classes, pace, self.device, 1, recipe.head.kind)
        if stage.trains:
            return 2 * _BUILD + stage_for(stage).cost(work).shared
        preparing = _BUILD + _fitting_readout(recipe, pixels, pace, images)
        return preparing + images * self._per_file(pixels) + sum(stage_for(TRIAL_PROBE).cost(work))

    def _per_file(self, pixels: int) -> float:
        alone = _READ_PER_FILE + _READ_PER_BYTE * self.typical.bytes + _READ_PER_PIXEL * pixels
        return float(alone / cores() ** 0.75)


def _fitting_readout(recipe: Recipe, pixels: int, pace: Pace, images: int) -> float:
    if recipe.head.kind == "pooled":
        return 0
    return min(readout_images(pixels), images) * pixels * pace.frozen
