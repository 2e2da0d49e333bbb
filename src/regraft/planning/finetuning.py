"""Whether a budget is better spent on training than on a probe alone."""

import math

from regraft.networks.registry import ModelEntry, find_model
from regraft.planning.candidates import Candidate, size_for
from regraft.planning.costs import Workload
from regraft.planning.speeds import speed_of
from regraft.recipe.files import read_recipe
from regraft.recipe.policy import with_finetuning
from regraft.recipe.schema import Recipe, Train
from regraft.runtime.devices import Device
from regraft.training.stage import Pace

# These come from races on validation images; see docs/budgets.md.
_FEWEST_EPOCHS, _MOST_EPOCHS = 3, 12
_MANY_IMAGES = 10_000  # from here a retrained network beats its own probe
_EPOCHS_BEFORE_GROWING, _SIDES = 8, range(64, 225, 32)
_CHOICE_IMAGES = 1000


def with_spare_time_finetuning(
    recipe: Recipe, best: Candidate, work: Workload, device: Device, seconds: float
) -> Recipe | None:
    """Time that the best probe leaves goes to fine-tuning, which is kept only if it wins."""
    if best.can_improve or seconds < 2 * best.seconds:
        return None
    longer = with_finetuning(best.applied_to(recipe))
    return _filling(longer, best.entry, best.size, work, device, seconds)


def retraining(
    recipe: Recipe, name: str | None, work: Workload, device: Device, seconds: float
) -> Recipe | None:
    """Many images that are unlike the backbones' own are best spent on training a cheap network."""
    retrain = read_recipe("retrain")
    entry = find_model(name or str(retrain.model.name))
    is_limited = recipe.max_megabytes or recipe.max_milliseconds or recipe.data.limit
    if work.training < _MANY_IMAGES or is_limited or not entry.name.startswith("resnet"):
        return None

    fraction = recipe.data.choice_fraction or round(_CHOICE_IMAGES / work.training, 4)
    recipe = recipe.changed(
        model=recipe.model.changed(name=entry.name),
        data=recipe.data.changed(choice_fraction=fraction),
        stages=retrain.stages,
        augment=retrain.augment,
    )
    best = None
    enough = min(2 * math.sqrt(work.typical.height * work.typical.width), _SIDES[-1])
    for side in (side for side in _SIDES if side >= enough):
        size = recipe.input.size or size_for(side, recipe, entry, work)
        filled = _filling(recipe, entry, size, work, device, seconds)
        if not filled or (best and _epochs(filled) < _EPOCHS_BEFORE_GROWING):
            break
        best = filled
        if _epochs(best) < _MOST_EPOCHS:
            break
    return best


def _filling(
    recipe: Recipe,
    entry: ModelEntry,
    size: tuple[int, int],
    work: Workload,
    device: Device,
    seconds: float,
) -> Recipe | None:
    """With as many epochs in its last stage as fit, if that is enough."""
    pixels, frozen = size[0] * size[1], speed_of(entry, device)

    def lasting(epochs: float) -> Recipe:
        stages = [*recipe.stages[:-1], recipe.stages[-1].changed(epochs=epochs)]
        return recipe.changed(stages=stages, input=recipe.input.changed(size=size))

    def epochs_at(training: float) -> float:
        pace = Pace(frozen.seconds_per_pixel, training, frozen.megabytes)
        one, two = (work.seconds(lasting(n), pixels, pace, work.training) for n in (1, 2))
        return min(math.floor(10 * (1 + (seconds - one) / (two - one))) / 10, _MOST_EPOCHS)

    if epochs_at(2.5 * frozen.seconds_per_pixel) < _FEWEST_EPOCHS:  # not worth measuring
        return None
    measured = speed_of(entry, device, "training", round(math.sqrt(pixels)))
    epochs = epochs_at(measured.seconds_per_pixel)
    return lasting(epochs) if epochs >= _FEWEST_EPOCHS else None


def _epochs(recipe: Recipe) -> float:
    return sum(stage.epochs for stage in recipe.stages if isinstance(stage, Train))
