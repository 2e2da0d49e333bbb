"""The choices that need no look at the time: they follow from the backbone, data and device."""

from regraft.data.listing import Listing
from regraft.errors import InputError
from regraft.flags import setting
from regraft.networks.build import with_backbones_input
from regraft.networks.registry import CUSTOM, find_model
from regraft.networks.vgg import CONFIGURATIONS
from regraft.planning.rounding import can_round
from regraft.recipe.plan import Plan
from regraft.recipe.schema import Recipe, Vgg
from regraft.runtime.devices import Device
from regraft.training.stages import stage_for


def with_backbone(recipe: Recipe, name: str) -> Recipe:
    """Under its full name. Refuses one that has no weights to start from."""
    entry, model = find_model(name), recipe.model
    if entry.name in CONFIGURATIONS:
        model = model.changed(name=entry.name, pretrained=False, vgg=model.vgg or Vgg())
        return recipe.changed(model=model)
    if model.pretrained and not (entry.has_weights or entry.name == CUSTOM):
        raise InputError(
            f"{entry.name} has no published weights on Hugging Face. Choose another model, or "
            f"train it from scratch with {setting('model.pretrained', False)}."
        )
    return recipe.changed(model=model.changed(name=entry.name, vgg=None))


def with_defaults(recipe: Recipe, listing: Listing, device: Device) -> Plan:
    """Fill in all that is still open in a recipe that has its backbone."""
    by_default = "balanced_accuracy" if recipe.balance else "accuracy"
    metric = recipe.metric or ("mean_average_precision" if listing.multi_label else by_default)
    favours_rare = metric in ("balanced_accuracy", "macro_f1")
    images = recipe.data.limit or len(listing)
    entry = find_model(str(recipe.model.name))
    recipe = recipe.changed(  # beside a set precision, unset `int8_features` are off
        input=with_backbones_input(recipe.input, entry),
        int8_features=(recipe.int8_features and can_round(recipe, entry)) or None,
        precision=recipe.precision or device.precision,
        metric=metric,
        balance=favours_rare if recipe.balance is None else recipe.balance,
        stages=[stage_for(stage).planned(images, device) for stage in recipe.stages],
    )
    return Plan.of(recipe)
