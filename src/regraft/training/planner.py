"""The planner fills in whatever a recipe leaves open."""

from regraft.data.listing import Listing
from regraft.errors import InputError
from regraft.networks.vgg import CONFIGURATIONS
from regraft.networks.zoo import CUSTOM, Entry, look_up
from regraft.recipe.schema import Input, Model, Probe, Recipe, Train, Vgg
from regraft.team import team
from regraft.training.budgeting import fitted_to_time
from regraft.training.choosing import DEFAULT_MODEL
from regraft.training.devices import Device

HAILO_MODEL = "resnet50.tv_in1k"

_IMAGES_THAT_REPAY_COMPILING = 2_000_000  # on each device; it takes a minute or two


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
        recipe, entry = fitted_to_time(recipe, name, listing, device, began)

    by_default = "balanced_accuracy" if recipe.balance else "accuracy"
    metric = recipe.metric or ("mean_average_precision" if listing.multi_label else by_default)
    favours_rare = metric in ("balanced_accuracy", "macro_f1")
    return recipe.changed(
        model=recipe.model.changed(name=entry.name),
        input=_planned_input(recipe.input, entry),
        precision=device.precision,
        metric=metric,
        balance=favours_rare if recipe.balance is None else recipe.balance,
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


def _with_compiling(
    stage: Probe | Train, recipe: Recipe, listing: Listing, device: Device
) -> Probe | Train:
    if isinstance(stage, Probe) or stage.compile is not None:
        return stage
    images = stage.epochs * (recipe.data.limit or len(listing)) / team().size
    return stage.changed(compile=device.can_compile and images >= _IMAGES_THAT_REPAY_COMPILING)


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
        if len(values) == given.channels:
            return values
        return (sum(values) / len(values),) * given.channels

    return given.changed(
        size=given.size or entry.size,
        interpolation=given.interpolation or entry.interpolation,
        mean=per_channel(given.mean or entry.mean),
        std=per_channel(given.std or entry.std),
    )
