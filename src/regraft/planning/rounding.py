"""Whether a head may learn from features in int8: that must be faster, and change them little."""

import math
from dataclasses import replace

import numpy as np

from regraft.data.listing import Listing
from regraft.events import only_progress
from regraft.networks.classifier import Classifier
from regraft.networks.registry import ModelEntry, find_model, patch_size
from regraft.planning.speeds import speed_of
from regraft.recipe.schema import Recipe
from regraft.runtime.devices import Device
from regraft.runtime.group import ALONE
from regraft.training.context import Context
from regraft.training.readout_fitting import readout_rows
from regraft.training.unknown import COMPARED_IMAGES

# Less would not repay measuring, checking and building the graphs.
_FEWEST_IMAGES, _SHORTEST_BUDGET, _SHORTEST_PASS = 300, 18, 5
_MOST_TIME = 0.9  # of that in fp32
_MOST_ERROR = 0.25  # of a feature's spread over the images


def can_round(recipe: Recipe, entry: ModelEntry) -> bool:
    """Other heads read single patches, whose errors do not average out."""
    return recipe.head.kind == "pooled" and bool(patch_size(entry.architecture))


def rounding_pays(recipe: Recipe, listing: Listing, device: Device) -> bool:
    """Not where a processor has bf16, as that is as fast."""
    entry, depth = find_model(str(recipe.model.name)), recipe.model.depth
    is_open = device.is_plain_cpu and not recipe.precision and can_round(recipe, entry)
    images = min(recipe.data.limit or len(listing), len(listing))
    is_published = recipe.model.pretrained and not recipe.start_from
    solves = not all(stage.trains for stage in recipe.stages)
    if not (is_open and is_published and solves and images >= _FEWEST_IMAGES):
        return False
    if (recipe.budget or math.inf) < _SHORTEST_BUDGET:
        return False
    exact = speed_of(entry, device, depth=depth).seconds_per_pixel
    if images * math.prod(recipe.input.size or entry.size) * exact < _SHORTEST_PASS:
        return False
    return speed_of(entry, device, "int8", depth=depth).seconds_per_pixel < _MOST_TIME * exact


def rounding_suits(model: Classifier, context: Context) -> bool:
    """Where images differ little, rounding would drown their differences.

    The features are cached, so asking again for the same plan takes no time.
    """
    context = replace(context, device=replace(context.device, group=ALONE))
    rows = readout_rows(context.catalog, context.plan.seed)[:COMPARED_IMAGES]
    with only_progress():
        rounded, exact = (
            context.features(model, exact).of(rows, "Checking int8") for exact in (False, True)
        )
    errors = np.linalg.norm(rounded - exact, axis=0)
    spreads = np.linalg.norm(exact - exact.mean(axis=0), axis=0)
    return bool(np.median(errors / spreads.clip(1e-9)) < _MOST_ERROR)


def with_safe_rounding(model: Classifier, context: Context) -> Context:
    """The same, or one for exact features."""
    plan = context.plan
    if not plan.int8_features or context.device.group.on_main(rounding_suits, model, context):
        return context
    return replace(context, plan=plan.changed(int8_features=None))
