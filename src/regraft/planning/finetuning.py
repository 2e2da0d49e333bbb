"""Plans that fine-tune: which recipe suits a network, and how many epochs fit."""

import math
from functools import partial

from regraft.networks.layers import ALL
from regraft.networks.registry import find_model
from regraft.planning.allowance import Allowance
from regraft.planning.candidates import SMALL_MODEL
from regraft.recipe.files import read_recipe
from regraft.recipe.policy import with_finetuning
from regraft.recipe.schema import Augment, Probe, Recipe, Teacher, Train
from regraft.recipe.targets import TARGETS

FEWEST_EPOCHS = 2

# These come from races on validation images; see docs/budgets.md.
_FEWEST_SPARE_EPOCHS, _MOST_SPARE_EPOCHS = 3, 12
_USUAL_IMAGES, _MOST_EPOCHS = 1000, 40  # fewer images get more than their preset's epochs
_MANY_IMAGES = 5000  # from here the head is learned sooner than it is solved
_CHOICE_IMAGES = 1000
_FEWEST_IMAGES = 1000  # to which a budget may cut the data down, to have time for fine-tuning
_SURE_SHARE = 0.93  # of the time: making the splits again and validating are not estimated


def finetuned(
    probe: Recipe,
    augment: Augment,
    allowance: Allowance,
    seconds: float,
    teacher: Teacher | None = None,
) -> Recipe | None:
    """The probe's network, trained for as many epochs as pay and fit."""
    preset, recipe = _preset_for(probe), finetuning_recipe(probe, augment, teacher)
    fitted = partial(allowance.fitted, fewest=_FEWEST_IMAGES, seconds=_SURE_SHARE * seconds)
    fitting = fitted(
        recipe.changed(stages=recipe.stages[1:], head=recipe.head.changed(init="zeros"))
    )
    needs_probe = any(isinstance(s, Train) and s.must_win for s in recipe.stages)  # to beat
    if fitting and (needs_probe or allowance.images(fitting) <= _MANY_IMAGES):
        fitting = fitted(recipe)
    if not fitting:
        return None

    images, data = allowance.images(fitting), fitting.data
    if data.choice_fraction is None:
        most_aside = round(_CHOICE_IMAGES / images, 4)
        data = data.changed(choice_fraction=min(preset.data.choice_fraction or 0, most_aside))
    most = min(epochs_of(preset) * max(_USUAL_IMAGES / images, 1), _MOST_EPOCHS)
    return _filling(fitting.changed(data=data), allowance, seconds, FEWEST_EPOCHS, math.floor(most))


def finetuning_recipe(probe: Recipe, augment: Augment, teacher: Teacher | None) -> Recipe:
    """With the fewest epochs."""
    train = _preset_for(probe).stages[-1].changed(epochs=FEWEST_EPOCHS)
    if probe.model.depth:  # what is left of it has too few layers to spare any
        train = train.changed(layers=ALL)
    if teacher:
        train = train.changed(teacher=teacher, must_win=True)
    return probe.changed(stages=[starting_probe(probe), train], augment=augment)


def starting_probe(recipe: Recipe) -> Probe:
    """The one whose head fine-tuning starts from."""
    probe = _preset_for(recipe).stages[0]
    assert isinstance(probe, Probe)
    return probe if TARGETS[recipe.target].takes_any_head else probe.changed(depth_weights=0)


def with_spare_time_finetuning(probe: Recipe, allowance: Allowance) -> Recipe | None:
    """A budget that the best probe leaves goes to gentle fine-tuning, kept only if it wins."""
    if allowance.left < 2 * allowance.cost(probe):
        return None  # not worth measuring the speed of training
    longer = with_finetuning(probe)
    return _filling(longer, allowance, allowance.left, _FEWEST_SPARE_EPOCHS, _MOST_SPARE_EPOCHS)


def epochs_of(recipe: Recipe) -> float:
    return sum(stage.epochs for stage in recipe.stages if isinstance(stage, Train))


def with_epochs(recipe: Recipe, epochs: float) -> Recipe:
    return recipe.changed(stages=[*recipe.stages[:-1], recipe.stages[-1].changed(epochs=epochs)])


def _preset_for(recipe: Recipe) -> Recipe:
    """Other networks than ResNets cannot bear their high rate."""
    if recipe.model.name == SMALL_MODEL:
        return read_recipe("small-mobile")
    is_resnet = "resnet" in find_model(str(recipe.model.name)).architecture
    return read_recipe("small-cnn" if is_resnet else "small-vit")


def _filling(
    recipe: Recipe, allowance: Allowance, seconds: float, fewest: float, most: float
) -> Recipe | None:
    one, two = (allowance.cost(with_epochs(recipe, epochs)) for epochs in (1, 2))
    epochs = min(math.floor(10 * (1 + (_SURE_SHARE * seconds - one) / (two - one))) / 10, most)
    return with_epochs(recipe, epochs) if epochs >= fewest else None
