"""The planner: from a recipe with open choices to a Plan.

A draft is made before any image is read, from the time that things take. After the scan, trials
on the training images may replace it.
"""

import math
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from regraft import clock
from regraft.data.catalog import Catalog
from regraft.data.listing import Listing, Split
from regraft.data.splits import training_side
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.exporting.exporter import exporter_for
from regraft.inference.decisions import recall_needs
from regraft.networks.backbone import Backbone
from regraft.networks.build import starting_model
from regraft.networks.registry import CUSTOM
from regraft.planning import variants
from regraft.planning.allowance import MARGIN, START_SECONDS, Allowance
from regraft.planning.candidates import (
    SMALL_MODEL,
    Candidate,
    choose,
)
from regraft.planning.costs import USUAL_SECONDS, Workload, pace_of
from regraft.planning.defaults import with_backbone, with_defaults
from regraft.planning.finetuning import with_spare_time_finetuning
from regraft.planning.rounding import rounding_pays, rounding_suits
from regraft.planning.selection import Selection
from regraft.planning.students import cost_of_constraints, for_unlabelled, planned_student
from regraft.planning.trials import Trials
from regraft.probing.linear import SEARCH_ROWS
from regraft.probing.probe import QUICK_PROBE
from regraft.probing.timing import solving_seconds
from regraft.recipe.plan import Plan
from regraft.recipe.schema import DEFAULT_MODEL, Decisions, Head, Probe, Recipe
from regraft.recipe.targets import TARGETS
from regraft.recipe.trial_record import TrialRecord
from regraft.runtime.devices import Device
from regraft.scoring.task import Rows, indicators
from regraft.training.context import Context
from regraft.training.stages import stage_for

_SOLVING_SHARE = 0.15  # of the time, above which a probe tries fewer settings
_TRIAL_IMAGES = 1000, 700, 500, 350, 250, 180
_FIRST_TRIALS_SHARE = 0.15  # of a budget, for the two trials that every selection begins with
_FEWEST_TRIAL_IMAGES, _MEASURING_SECONDS = 80, 0.5
_CHOICE_SHARE, _FEWEST_FOR_A_NEED = 0.1, 5
_NO_TRAINING = "the thresholds need all the labelled ones, so the network is not fine-tuned"
_ERROR_FOR_VIEWS, _MOST_MIRRORED = 0.05, 10_000


@dataclass(frozen=True)
class Draft:
    """A plan that can be run as it is, and what trials would start from to improve on it."""

    plan: Plan
    asked: Recipe
    usual: Recipe | None = None  # the plan before its defaults, if its stages are the planner's
    work: Workload | None = None
    trial_images: int = 0


def make_draft(
    recipe: Recipe, listing: Listing, device: Device, began: float, unlabelled: int = 0
) -> Draft:
    """What the recipe has set stays as it is. Its budget counts from the time `began`."""
    if recipe.data.unlabelled and not recipe.teachers:
        recipe = for_unlabelled(recipe)
    default = DEFAULT_MODEL if TARGETS[recipe.target].takes_transformers else SMALL_MODEL
    name = recipe.model.name or (default if recipe.model.depth else None)
    recipe = with_backbone(recipe, name or default)
    stages = [stage_for(stage).for_target(recipe.target) for stage in recipe.stages]
    recipe = recipe.changed(stages=stages)
    if recipe.int8_features is None:
        recipe = recipe.changed(int8_features=rounding_pays(recipe, listing, device))
    asked = recipe.changed(model=recipe.model.changed(name=name and recipe.model.name))
    has_limit = recipe.budget or recipe.has_limits
    if name == CUSTOM and has_limit:
        raise InputError(
            "A budget or limit cannot be planned for your own module. Set size and epochs."
        )
    is_settled = name and recipe.input.size and not (has_limit or recipe.data.unlabelled)
    if name == CUSTOM or is_settled:
        return Draft(with_defaults(recipe, listing, device), asked)

    work = Workload.of(listing, device, unlabelled)
    usual, images = _fitted_to_time(asked, work, device, began)
    plan = with_defaults(usual, listing, device)
    return Draft(plan, asked, usual if asked.has_open_stages else None, work, images)


def make_plan(
    draft: Draft,
    backbone: Backbone,
    listing: Listing,
    catalog: Catalog,
    device: Device,
    began: float,
) -> tuple[Plan, TrialRecord]:
    """Run the trials, on the `catalog` that was made for the draft."""
    if draft.work and draft.plan.int8_features:
        model = starting_model(draft.plan, backbone, catalog.classes, catalog.task, None)
        if not rounding_suits(model, Context.of(draft.plan, catalog, device)):
            draft = _without_rounding(draft, listing, device, began)
    asked, recipe, record = draft.asked, draft.usual, TrialRecord(multi_label=listing.multi_label)
    if recipe is None or (work := draft.work) is None:
        _note_limit(asked, draft.plan, listing)
        return draft.plan, record
    allowance = Allowance(asked, recipe, work, device, began, _has_own_split(listing, catalog))

    rows = training_side(catalog, asked.seed)
    may_train = _can_spare_images_for_needs(asked.decisions, catalog, rows)
    selection = None
    if draft.trial_images and _are_enough(catalog, rows):
        if asked.model.name and TARGETS[asked.target].is_tried_first:  # and before the trials too
            model = starting_model(draft.plan, backbone, catalog.classes, catalog.task, None)
            exporter_for(asked.target).check(model)
        trials = Trials(draft.plan, catalog, rows, draft.trial_images, device)
        selection = Selection(asked, recipe, trials, allowance, work, device, may_train)
        recipe, winner = selection.run()
        record.candidates = [t.record.model_copy(update={"won": t is winner}) for t in trials.done]
        record.cost = cost_of_constraints(selection, winner, record.metric)
        emit(Note(record.verdict()))

    is_student = recipe.model.name == SMALL_MODEL or bool(work.unlabelled)
    if is_student and may_train and not recipe.trains and recipe.head.kind == "pooled":
        recipe = planned_student(asked, recipe, selection, allowance, work) or recipe

    if selection:
        has_errors = (winner or selection.first).error > _ERROR_FOR_VIEWS
        if (has_errors or asked.budget) and (mirrored := _mirrored(recipe, allowance)):
            recipe = mirrored if selection.mirroring_is_safe() else recipe

    is_plain_probe = not recipe.trains and recipe.head.kind == "pooled"
    if asked.budget and may_train and is_plain_probe and not is_student:
        recipe = with_spare_time_finetuning(recipe, allowance) or recipe
    if recipe.data.unlabelled and not recipe.teachers:
        reason = "no teacher does better in the time" if may_train else _NO_TRAINING
        emit(Note(f"The unlabelled images are not used: {reason}."))
        recipe = recipe.changed(data=recipe.data.changed(unlabelled=None, unlabelled_limit=None))
    _note_limit(asked, recipe, listing)
    return with_defaults(with_backbone(recipe, str(recipe.model.name)), listing, device), record


def _without_rounding(draft: Draft, listing: Listing, device: Device, began: float) -> Draft:
    """For the same images, as they have been split already."""
    assert draft.work
    asked, plan = draft.asked.changed(int8_features=False), draft.plan
    pinned = asked.data.changed(limit=plan.data.limit or draft.work.training)
    usual, images = _fitted_to_time(asked.changed(data=pinned), draft.work, device, began)
    usual = usual.changed(data=plan.data)
    plan = with_defaults(usual, listing, device)
    return Draft(plan, asked, usual if asked.has_open_stages else None, draft.work, images)


def _note_limit(asked: Recipe, planned: Recipe, listing: Listing) -> None:
    if planned.data.limit and not asked.data.limit:
        share = f"{planned.data.limit:,} of the {np.count_nonzero(listing.splits <= Split.TRAIN):,}"
        emit(Note(f"The budget allows only {share} training images."))


def _has_own_split(listing: Listing, catalog: Catalog) -> bool:
    """Whether the held-out images are the data's own, and so stay the same under another limit."""
    given = {listing.paths[row] for row in np.flatnonzero(listing.splits > Split.TRAIN).tolist()}
    return catalog.listing.paths[int(catalog.rows(catalog.reports_on)[0])] in given


def _can_spare_images_for_needs(needs: Decisions, catalog: Catalog, rows: Rows) -> bool:
    """A probe chooses its thresholds on all these rows, and a trained model on a small share."""
    has_class = indicators(catalog.labels[rows], len(catalog.classes))
    for index, recall in recall_needs(needs, catalog.classes).items():
        spared = _CHOICE_SHARE * len(np.unique(catalog.groups[rows[has_class[:, index]]]))
        if spared < _FEWEST_FOR_A_NEED or (spared + 1) * (1 - recall) < 1:
            return False
    return not needs.min_accuracy or _CHOICE_SHARE * len(rows) * (1 - needs.min_accuracy) >= 1


def _are_enough(catalog: Catalog, rows: Rows) -> bool:
    """For trials: two classes at least must have images in several groups."""
    groups, labels = catalog.groups[rows], catalog.labels[rows]
    if len(rows) < _FEWEST_TRIAL_IMAGES or len(np.unique(groups)) < 2:
        return False
    if catalog.listing.multi_label:
        return int(labels.any(axis=0).sum()) > 1
    return int((np.bincount(np.unique([labels, groups], axis=1)[0]) >= 2).sum()) > 1


def _mirrored(recipe: Recipe, allowance: Allowance) -> Recipe | None:
    if recipe.trains or recipe.head.kind == "patches" or allowance.images(recipe) > _MOST_MIRRORED:
        return None
    mirrored = recipe.changed(stages=[recipe.stages[0].changed(views=2)])
    return mirrored if allowance.cost(mirrored) < 0.9 * allowance.left else None


def _fitted_to_time(
    asked: Recipe, work: Workload, device: Device, began: float
) -> tuple[Recipe, int]:
    """The usual plan for the time, and how many images there is time to run trials on."""
    name, budget = asked.model.name, asked.budget
    if not budget:
        candidate = _without_a_budget(asked, work, device)
        return _following(candidate, asked, work, 2 * USUAL_SECONDS), _TRIAL_IMAGES[0]

    for _ in range(2):  # the first choice may take time to measure speeds
        seconds = (1 - MARGIN) * budget - max(clock.now() - began, START_SECONDS)
        recipe = _hurried(asked, work, seconds)
        candidate, images = choose(recipe, name, work, device, seconds), 0
    if asked.has_open_stages:
        images, needed = _first_trials(asked, candidate, work, device, seconds)
        candidate = choose(recipe, name, work, device, seconds - needed)

    return _following(candidate, recipe, work, seconds + MARGIN * budget), images


def _first_trials(
    asked: Recipe, candidate: Candidate, work: Workload, device: Device, seconds: float
) -> tuple[int, float]:
    """The largest sample that a budget allows, and the seconds that it adds to the usual plan."""
    usual = candidate.applied_to(asked)
    first = variants.small(asked, usual, work)
    pace = pace_of(first, device)
    for images in _TRIAL_IMAGES:
        images = min(images, candidate.training)
        # The second costs less than the first, once its network's speed is known.
        needed = 1.6 * work.trial_seconds(first, pace, images) + _MEASURING_SECONDS
        if first.input == usual.input:
            needed -= images * math.prod(candidate.size) * pace.probing
        if needed < _FIRST_TRIALS_SHARE * seconds:
            return images, needed
    return 0, 0


def _without_a_budget(recipe: Recipe, work: Workload, device: Device) -> Candidate:
    """Epochs that were asked for take what they take, and shrink no image.

    Where even the quickest plan takes long, it is not worth having: twice its time is allowed.
    So is twice the time of reading the files, which on a GPU may be nearly all of a run.
    """
    least_side = math.sqrt(work.typical.height * work.typical.width) if recipe.trains else 0
    as_probe, name = recipe.changed(head=Head(), stages=[Probe()]), recipe.model.name
    images = min(recipe.data.limit or work.training, work.training)
    seconds = max(USUAL_SECONDS, 2 * (work.reading(as_probe, 0, images) + work.describing(images)))
    candidate = choose(as_probe, name, work, device, seconds, least_side)
    if candidate.seconds > seconds:
        return choose(as_probe, name, work, device, 2 * candidate.seconds, least_side)
    return candidate


def _hurried(recipe: Recipe, work: Workload, seconds: float) -> Recipe:
    """The penalty matters little and depths much, so in a hurry only those are compared."""
    solving = solving_seconds(Probe(), min(work.training, SEARCH_ROWS), work.classes, work.device)
    if recipe.plan_stages and recipe.stages == (Probe(),) and solving > _SOLVING_SHARE * seconds:
        return recipe.changed(stages=[QUICK_PROBE])
    return recipe


def _following(candidate: Candidate, recipe: Recipe, work: Workload, most_seconds: float) -> Recipe:
    if candidate.seconds > most_seconds:
        needed = timedelta(seconds=round(candidate.seconds + START_SECONDS))
        what = "One pass over these images" if recipe.trains and not recipe.budget else "This run"
        emit(Note(f"{what} needs about {needed}. Going on with it."))
    if candidate.training < work.training and not recipe.data.limit:
        recipe = recipe.changed(data=recipe.data.changed(limit=candidate.training))
    return candidate.applied_to(recipe)
