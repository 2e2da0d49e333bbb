"""The planner fills in whatever a recipe leaves open."""

import time
from datetime import timedelta

from regraft.data.listing import Listing
from regraft.data.sampling import typical_picture
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.networks.vgg import CONFIGURATIONS
from regraft.networks.zoo import CUSTOM, Entry, look_up
from regraft.recipe.schema import Head, Input, Model, Probe, Recipe, Train, Vgg
from regraft.training.choosing import DEFAULT_MODEL, choose
from regraft.training.costs import Workload
from regraft.training.devices import Device
from regraft.training.linear import SEARCH_ROWS

HAILO_MODEL = "resnet50.tv_in1k"

_DEFAULT_SECONDS = 150
_MARGIN = 0.9  # of a budget is planned for, as estimates err
_START_SECONDS = 3  # taken as spent at least, so that a quick start does not change the plan
_SOLVING_SHARE = 0.15  # of the time, above which a probe tries fewer settings


def plan(recipe: Recipe, listing: Listing, device: Device, began: float) -> Recipe:
    """Give a recipe with nothing left open, which runs again without a look at the clock.

    What the recipe has set stays as it is. Its budget counts from the time `began`.
    """
    if recipe.target != "onnx":  # the other targets have a head on the final features only
        recipe = recipe.changed(stages=[_final_features_only(stage) for stage in recipe.stages])

    name = recipe.model.name or (HAILO_MODEL if recipe.target == "hailo" else None)
    entry = look_up(name or DEFAULT_MODEL)
    recipe = recipe.changed(model=_planned_model(recipe.model, entry))
    limits = recipe.budget, recipe.max_megabytes, recipe.max_milliseconds
    if entry.name == CUSTOM and any(limits):
        raise InputError(
            "A budget or limit cannot be planned for your own module. Set size and epochs."
        )
    if entry.name != CUSTOM and (any(limits) or not (name and recipe.input.size)):
        recipe, entry = _fitted_to_time(recipe, name, listing, device, began)

    by_default = "balanced_accuracy" if recipe.balance else "accuracy"
    metric = recipe.metric or ("mean_average_precision" if listing.multi_label else by_default)
    return recipe.changed(
        model=recipe.model.changed(name=entry.name),
        input=_planned_input(recipe.input, entry),
        precision=device.precision,
        metric=metric,
        balance=metric in ("balanced_accuracy", "macro_f1")
        if recipe.balance is None
        else recipe.balance,
        budget=None,
        max_megabytes=None,
        max_milliseconds=None,
    )


def _fitted_to_time(
    recipe: Recipe, name: str | None, listing: Listing, device: Device, began: float
) -> tuple[Recipe, Entry]:
    work = Workload.of(listing, typical_picture(listing))
    if recipe.budget:
        seconds = _MARGIN * recipe.budget - max(time.monotonic() - began, _START_SECONDS)
        recipe = recipe.changed(stages=[_hurried(stage, work, seconds) for stage in recipe.stages])
        option = choose(recipe, name, work, device, seconds)
    else:  # epochs that were asked for take what they take: they must not shrink the pictures
        option = choose(
            recipe.changed(head=Head(), stages=[Probe()]), name, work, device, _DEFAULT_SECONDS
        )
        seconds = 2 * _DEFAULT_SECONDS

    if option.seconds > seconds + (1 - _MARGIN) * (recipe.budget or 0):
        needed = timedelta(seconds=round(option.seconds + _START_SECONDS))
        emit(Note(f"The quickest plan needs about {needed}. Going on with it."))
    if option.training < work.training and not recipe.data.limit:
        emit(
            Note(
                f"The budget allows only {option.training:,} of the {work.training:,} training "
                "images."
            )
        )
        recipe = recipe.changed(data=recipe.data.changed(limit=option.training))
    return recipe.changed(input=recipe.input.changed(size=option.size)), option.entry


def _hurried(stage: Probe | Train, work: Workload, seconds: float) -> Probe | Train:
    """The penalty matters little and depths much, so in a hurry only those are compared."""
    if (
        stage == Probe()
        and work.solving(Probe(), min(work.training, SEARCH_ROWS)) > _SOLVING_SHARE * seconds
    ):
        return Probe(depth_weights=(0, 1), penalties=(0.01,))
    return stage


def _final_features_only(stage: Probe | Train) -> Probe | Train:
    if isinstance(stage, Train):
        return stage
    if stage.depth_weights != Probe().depth_weights and any(stage.depth_weights):
        raise InputError(
            "This --target takes a head on the final features only. Set probe.depth_weights=0."
        )
    return stage.changed(depth_weights=0)


def _planned_model(model: Model, entry: Entry) -> Model:
    own_vgg = entry.name in CONFIGURATIONS
    if model.vgg and not own_vgg:
        model = model.changed(vgg=None)
    if model.pretrained and not (entry.has_weights or own_vgg or entry.name == CUSTOM):
        raise InputError(
            f"{entry.name} has no published weights on Hugging Face. Choose another model, or "
            "train it from scratch with --set model.pretrained=false."
        )
    if own_vgg:
        return model.changed(name=entry.name, pretrained=False, vgg=model.vgg or Vgg())
    return model.changed(name=entry.name)


def _planned_input(given: Input, entry: Entry) -> Input:
    def per_channel(values: tuple[float, ...]) -> tuple[float, ...]:
        return (
            values
            if len(values) == given.channels
            else (sum(values) / len(values),) * given.channels
        )

    return given.changed(
        size=given.size or entry.size,
        interpolation=given.interpolation or entry.interpolation,
        mean=per_channel(given.mean or entry.mean),
        std=per_channel(given.std or entry.std),
    )
