"""The planner: from a recipe with open choices to a Plan."""

import math
from datetime import timedelta

from regraft import clock
from regraft.data.listing import Listing
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.networks.registry import CUSTOM
from regraft.planning.candidates import DEFAULT_MODEL, Candidate, choose
from regraft.planning.costs import Workload
from regraft.planning.defaults import with_backbone, with_defaults
from regraft.planning.finetuning import (
    retraining,
    with_spare_time_finetuning,
)
from regraft.planning.pilot import PILOT_IMAGES, default_is_clearly_better
from regraft.probing.linear import SEARCH_ROWS
from regraft.probing.probe import QUICK_PROBE
from regraft.probing.timing import solving_seconds
from regraft.recipe.plan import Plan
from regraft.recipe.schema import Head, Probe, Recipe
from regraft.recipe.targets import TARGETS
from regraft.runtime.devices import Device
from regraft.training.stages import stage_for

_DEFAULT_SECONDS = 150
_MARGIN = 0.06  # of a budget is left spare, as estimates err
_START_SECONDS = 3  # taken as spent at least, so that a quick start does not change the plan
_SOLVING_SHARE = 0.15  # of the time, above which a probe tries fewer settings


def make_plan(recipe: Recipe, listing: Listing, device: Device, began: float) -> Plan:
    """What the recipe has set stays as it is. Its budget counts from the time `began`."""
    name = recipe.model.name or TARGETS[recipe.target].backbone
    recipe = with_backbone(recipe, name or DEFAULT_MODEL)
    stages = [stage_for(stage).for_target(recipe.target) for stage in recipe.stages]
    recipe = recipe.changed(stages=stages)
    has_limit = recipe.budget or recipe.max_megabytes or recipe.max_milliseconds
    if name == CUSTOM and has_limit:
        raise InputError(
            "A budget or limit cannot be planned for your own module. Set size and epochs."
        )

    if name != CUSTOM and (has_limit or not (name and recipe.input.size)):
        recipe = _fitted_to_time(recipe, name, listing, device, began)
    return with_defaults(recipe, listing, device)


def _fitted_to_time(
    recipe: Recipe, name: str | None, listing: Listing, device: Device, began: float
) -> Recipe:
    """`name` is the backbone, if that is fixed. The budget counts from the time `began`."""
    work, budget = Workload.of(listing, device), recipe.budget
    if not budget:
        candidate = _without_a_budget(recipe, name, work, device)
        return _following(candidate, recipe, work, 2 * _DEFAULT_SECONDS)

    def seconds_left() -> float:
        return (1 - _MARGIN) * budget - max(clock.now() - began, _START_SECONDS)

    seconds = seconds_left()
    recipe = _hurried(recipe, work, seconds)
    candidate = choose(recipe, name, work, device, seconds)
    if recipe.plan_stages:
        if longer := with_spare_time_finetuning(recipe, candidate, work, device, seconds):
            return longer

        if retrained := retraining(recipe, name, work, device, seconds):
            wins = name or not default_is_clearly_better(retrained, listing, device)
            recipe = recipe.changed(data=recipe.data.changed(pilot=None if name else PILOT_IMAGES))
            seconds = seconds_left()
            if wins and (retrained := retraining(recipe, name, work, device, seconds)):
                return retrained
            candidate = choose(recipe, name, work, device, seconds)
    return _following(candidate, recipe, work, seconds + _MARGIN * budget)


def _without_a_budget(
    recipe: Recipe, name: str | None, work: Workload, device: Device
) -> Candidate:
    """Epochs that were asked for take what they take, and shrink no picture.

    Where even the quickest plan takes long, it is not worth having: twice its time is allowed.
    """
    least_side = math.sqrt(work.typical.height * work.typical.width) if recipe.trains else 0
    as_probe = recipe.changed(head=Head(), stages=[Probe()])
    candidate = choose(as_probe, name, work, device, _DEFAULT_SECONDS, least_side)
    if candidate.seconds > _DEFAULT_SECONDS:
        return choose(as_probe, name, work, device, 2 * candidate.seconds, least_side)
    return candidate


def _hurried(recipe: Recipe, work: Workload, seconds: float) -> Recipe:
    """The penalty matters little and depths much, so in a hurry only those are compared."""
    solving = solving_seconds(Probe(), min(work.training, SEARCH_ROWS), work.classes, work.on_cpu)
    if recipe.plan_stages and recipe.stages == (Probe(),) and solving > _SOLVING_SHARE * seconds:
        return recipe.changed(stages=[QUICK_PROBE])
    return recipe


def _following(candidate: Candidate, recipe: Recipe, work: Workload, most_seconds: float) -> Recipe:
    if candidate.seconds > most_seconds:
        needed = timedelta(seconds=round(candidate.seconds + _START_SECONDS))
        what = "One pass over these images" if recipe.trains and not recipe.budget else "This run"
        emit(Note(f"{what} needs about {needed}. Going on with it."))
    if candidate.training < work.training and not recipe.data.limit:
        share = f"{candidate.training:,} of the {work.training:,}"
        emit(Note(f"The budget allows only {share} training images."))
        recipe = recipe.changed(data=recipe.data.changed(limit=candidate.training))
    return candidate.applied_to(recipe)
