"""The planner fills in whatever a recipe leaves open."""

import time
from datetime import timedelta

from regraft.data.listing import Listing
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.networks.vgg import CONFIGURATIONS
from regraft.networks.zoo import CUSTOM, Entry, look_up
from regraft.recipe.schema import Head, Input, Model, Probe, Recipe, Train, Vgg
from regraft.team import team
from regraft.training.choosing import DEFAULT_MODEL, Option, choose, with_views
from regraft.training.costs import Workload
from regraft.training.devices import Device
from regraft.training.linear import SEARCH_ROWS
from regraft.training.staging import (
    PILOT_IMAGES,
    default_is_clearly_better,
    retraining,
    with_finetuning,
)

HAILO_MODEL = "resnet50.tv_in1k"

_DEFAULT_SECONDS = 150
_MARGIN = 0.06  # of a budget is left spare, as estimates err
_IMAGES_THAT_REPAY_COMPILING = 2_000_000  # on each device; it takes a minute or two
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
        plan_stages=False,
        stages=[_with_compiling(stage, recipe, listing, device) for stage in recipe.stages],
    )


def describe_plan(planned: Recipe, backbone: str, device: Device) -> str:
    def describe(stage: Probe | Train) -> str:
        if isinstance(stage, Train):
            return f"train for {stage.epochs:g} epoch{'s' * (stage.epochs != 1)}"
        return "probe with mirrored views" if stage.views > 1 else "probe"

    stages, framing = ", then ".join(map(describe, planned.stages)), planned.input.framing
    return f"Plan: {stages} on {backbone} at {framing.height} × {framing.width} ({device})."


def _fitted_to_time(
    recipe: Recipe, name: str | None, listing: Listing, device: Device, began: float
) -> tuple[Recipe, Entry]:
    work = Workload.of(listing, on_cpu=not device.accelerated)
    if not recipe.budget:  # epochs that were asked for take what they take, and shrink no picture
        as_probe = recipe.changed(head=Head(), stages=[Probe()])
        option = choose(as_probe, name, work, device, _DEFAULT_SECONDS)
        return _following(option, recipe, work, 2 * _DEFAULT_SECONDS), option.entry

    def seconds_left(budget: float = recipe.budget) -> float:
        spent = max(time.monotonic() - began, _START_SECONDS)
        return budget - _MARGIN * budget - spent

    seconds = seconds_left()
    recipe = recipe.changed(stages=[_hurried(stage, work, seconds) for stage in recipe.stages])
    option = choose(recipe, name, work, device, seconds)
    if recipe.plan_stages:
        if longer := with_finetuning(
            with_views(recipe, option.views), option, work, device, seconds
        ):
            return longer, option.entry
        if retrained := retraining(recipe, name, work, device, seconds):
            wins = name or not default_is_clearly_better(retrained, listing, device)
            recipe = recipe.changed(data=recipe.data.changed(pilot=None if name else PILOT_IMAGES))
            if wins and (retrained := retraining(recipe, name, work, device, seconds_left())):
                return retrained, look_up(str(retrained.model.name))
            option = choose(recipe, name, work, device, seconds := seconds_left())
    return _following(
        option, recipe, work, seconds + _MARGIN * float(recipe.budget or 0)
    ), option.entry


def _following(option: Option, recipe: Recipe, work: Workload, most_seconds: float) -> Recipe:
    if option.seconds > most_seconds:
        needed = timedelta(seconds=round(option.seconds + _START_SECONDS))
        emit(Note(f"The quickest plan needs about {needed}. Going on with it."))
    if option.training < work.training and not recipe.data.limit:
        share = f"{option.training:,} of the {work.training:,}"
        emit(Note(f"The budget allows only {share} training images."))
        recipe = recipe.changed(data=recipe.data.changed(limit=option.training))
    return with_views(recipe, option.views).changed(input=recipe.input.changed(size=option.size))


def _with_compiling(
    stage: Probe | Train, recipe: Recipe, listing: Listing, device: Device
) -> Probe | Train:
    if isinstance(stage, Probe) or stage.compile is not None:
        return stage
    images = stage.epochs * (recipe.data.limit or len(listing)) / team().size
    return stage.changed(compile=device.can_compile and images >= _IMAGES_THAT_REPAY_COMPILING)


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
