"""The planner fills in whatever a recipe leaves open."""

import math

import torch

from regraft.data.listing import Listing
from regraft.data.scan import typical_size
from regraft.errors import InputError
from regraft.networks.vgg import CONFIGURATIONS
from regraft.networks.zoo import CUSTOM, Entry, look_up, patch_size
from regraft.recipe.schema import Input, Model, Probe, Recipe, Train, Vgg
from regraft.training.devices import Device

DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"

HAILO_MODEL = "resnet50.tv_in1k"

_LARGEST_SIDE, _SMALLEST_SIDE = 224, 84
_MOST_MAGNIFICATION = 2
_WIDEST_ASPECT = 4
# Pixels that one CPU thread with bf16 should be asked to pass through the network in a frozen pass.
_PIXELS_A_THREAD = 1400 * 224 * 224


def plan(recipe: Recipe, listing: Listing, device: Device) -> Recipe:
    """Give a recipe with nothing left unset. What the recipe has set stays as it is."""
    entry = look_up(
        recipe.model.name or (HAILO_MODEL if recipe.target == "hailo" else DEFAULT_MODEL)
    )
    if recipe.target != "onnx":  # the other targets have a head on the final features only
        recipe = recipe.changed(stages=[_final_features_only(stage) for stage in recipe.stages])
    if listing.multi_label:
        metric = recipe.metric or "mean_average_precision"
    else:
        metric = recipe.metric or ("balanced_accuracy" if recipe.balance else "accuracy")
    balance = (
        metric in ("balanced_accuracy", "macro_f1") if recipe.balance is None else recipe.balance
    )

    return recipe.changed(
        model=_planned_model(recipe.model, entry),
        input=_planned_input(recipe.input, entry, listing, device),
        precision=device.precision,
        metric=metric,
        balance=balance,
    )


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


def _planned_input(given: Input, entry: Entry, listing: Listing, device: Device) -> Input:
    def per_channel(values: tuple[float, ...]) -> tuple[float, ...]:
        return (
            values
            if len(values) == given.channels
            else (sum(values) / len(values),) * given.channels
        )

    return given.changed(
        size=given.size or _size(given, entry, listing, device),
        interpolation=given.interpolation or entry.interpolation,
        mean=per_channel(given.mean or entry.mean),
        std=per_channel(given.std or entry.std),
    )


def _size(given: Input, entry: Entry, listing: Listing, device: Device) -> tuple[int, int]:
    """The pictures' own shape, as large as their detail and the time for one pass allow."""
    patch = patch_size(entry.architecture)
    if entry.name == CUSTOM or (entry.fixed_size and not patch):
        return entry.size

    height, width = typical_size(listing)
    left, top, right, bottom = given.region
    height, width = height * (bottom - top), width * (right - left)

    speed = (
        100
        if device.accelerated
        else torch.get_num_threads() * (0.45 if device.precision == "fp32" else 1)
    )
    affordable = math.sqrt(speed * _PIXELS_A_THREAD / len(listing))
    useful = _MOST_MAGNIFICATION * math.sqrt(height * width)
    side = max(min(_LARGEST_SIDE, affordable, useful), _SMALLEST_SIDE)

    stretch = (
        1
        if given.fit == "crop"
        else math.sqrt(min(max(width / height, 1 / _WIDEST_ASPECT), _WIDEST_ASPECT))
    )
    step = patch or 32
    return max(round(side / stretch / step), 1) * step, max(round(side * stretch / step), 1) * step
