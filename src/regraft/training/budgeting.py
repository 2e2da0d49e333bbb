"""Spending a budget: the backbone, size, images and stages that fit into it."""

import math
from datetime import timedelta

from regraft import clock
from regraft.data.listing import Listing
from regraft.events import Note, emit
from regraft.networks.zoo import Entry, look_up
from regraft.recipe.schema import Head, Probe, Recipe
from regraft.training.choosing import Option, choose, with_views
from regraft.training.costs import Workload
from regraft.training.devices import Device
from regraft.training.linear import SEARCH_ROWS
from regraft.training.staging import (
    PILOT_IMAGES,
    default_is_clearly_better,
    retraining,
    with_finetuning,
)

_DEFAULT_SECONDS = 150
_MARGIN = 0.06  # of a budget is left spare, as estimates err
_START_SECONDS = 3  # taken as spent at least, so that a quick start does not change the plan
_SOLVING_SHARE = 0.15  # of the time, above which a probe tries fewer settings


def fitted_to_time(
    recipe: Recipe, name: str | None, listing: Listing, device: Device, began: float
) -> tuple[Recipe, Entry]:
    """`name` is the backbone, if that is fixed. The budget counts from the time `began`."""
    work, budget = Workload.of(listing, on_cpu=not device.accelerated), recipe.budget
    if not budget:
        option = _without_a_budget(recipe, name, work, device)
        return _following(option, recipe, work, 2 * _DEFAULT_SECONDS), option.entry

    def seconds_left() -> float:
        return (1 - _MARGIN) * budget - max(clock.now() - began, _START_SECONDS)

    seconds = seconds_left()
    recipe = _hurried(recipe, work, seconds)
    option = choose(recipe, name, work, device, seconds)
    if recipe.plan_stages:
        probing = with_views(recipe, option.views)
        if longer := with_finetuning(probing, option, work, device, seconds):
            return longer, option.entry

        if retrained := retraining(recipe, name, work, device, seconds):
            wins = name or not default_is_clearly_better(retrained, listing, device)
            recipe = recipe.changed(data=recipe.data.changed(pilot=None if name else PILOT_IMAGES))
            seconds = seconds_left()
            if wins and (retrained := retraining(recipe, name, work, device, seconds)):
                return retrained, look_up(str(retrained.model.name))
            option = choose(recipe, name, work, device, seconds)
    return _following(option, recipe, work, seconds + _MARGIN * budget), option.entry


def _without_a_budget(recipe: Recipe, name: str | None, work: Workload, device: Device) -> Option:
    """Epochs that were asked for take what they take, and shrink no picture.

    Where even the quickest plan takes long, it is not worth having: twice its time is allowed.
    """
    least_side = math.sqrt(work.typical.height * work.typical.width) if recipe.trains else 0
    as_probe = recipe.changed(head=Head(), stages=[Probe()])
    option = choose(as_probe, name, work, device, _DEFAULT_SECONDS, least_side)
    if option.seconds > _DEFAULT_SECONDS:
        return choose(as_probe, name, work, device, 2 * option.seconds, least_side)
    return option


def _hurried(recipe: Recipe, work: Workload, seconds: float) -> Recipe:
    """The penalty matters little and depths much, so in a hurry only those are compared."""
    solving = work.solving(Probe(), min(work.training, SEARCH_ROWS))
    if recipe.plan_stages and recipe.stages == (Probe(),) and solving > _SOLVING_SHARE * seconds:
        return recipe.changed(stages=[Probe(depth_weights=(0, 1), penalties=(0.01,))])
    return recipe


def _following(option: Option, recipe: Recipe, work: Workload, most_seconds: float) -> Recipe:
    if option.seconds > most_seconds:
        needed = timedelta(seconds=round(option.seconds + _START_SECONDS))
        what = "One pass over these images" if recipe.trains and not recipe.budget else "This run"
        emit(Note(f"{what} needs about {needed}. Going on with it."))
    if option.training < work.training and not recipe.data.limit:
        share = f"{option.training:,} of the {work.training:,}"
        emit(Note(f"The budget allows only {share} training images."))
        recipe = recipe.changed(data=recipe.data.changed(limit=option.training))
    return with_views(recipe, option.views).changed(input=recipe.input.changed(size=option.size))
