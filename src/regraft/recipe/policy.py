"""Which recipe a run starts from: a named one, a preset that suits it, or an earlier run's."""

from dataclasses import dataclass

from regraft.errors import InputError
from regraft.flags import option
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import Settings, differences, with_overrides
from regraft.recipe.schema import Head, Input, Model, Probe, Recipe
from regraft.recipe.targets import TARGETS
from regraft.storage import PathLike

_OF_THE_MACHINE = "precision", "train.compile"  # which a run may change when it resumes on another
_LEVELS = "value_range", "bands"
_INSTEAD_OF_TRIALS = "probe.", "stages.", "head.", "model.depth", "input.fit", "input.region"


@dataclass(frozen=True)
class SavedNetwork:
    """What a model file says about its network, and the recipe of its run if that is at hand."""

    model: Model
    head: Head
    input: Input
    tuned: bool
    for_chips: bool | None  # None if its head reads nothing that this changes
    recipe: Recipe | None


def named_recipe(named: PathLike | Recipe, settings: Settings) -> Recipe:
    return with_overrides(named if isinstance(named, Recipe) else read_recipe(named), settings)


def asks_for_training(settings: Settings) -> bool:
    return any(key.startswith(("train.", "augment.", "stages.1.")) for key in settings)


def default_recipe(settings: Settings, trains: bool = False) -> Recipe:
    """The preset that suits the settings, with those applied."""
    is_own_vgg = str(settings.get("model.name")).startswith("vgg-")
    if is_own_vgg or settings.get("model.pretrained") is False:
        return named_recipe("scratch", settings)
    if trains or asks_for_training(settings):
        return named_recipe("finetune", settings)
    shapes_the_probe = any(key.startswith(_INSTEAD_OF_TRIALS) for key in settings)
    return named_recipe(read_recipe("probe").changed(plan_stages=not shapes_the_probe), settings)


def resumed_recipe(
    plan: Recipe, first: Recipe, named: PathLike | Recipe | None, settings: Settings
) -> tuple[Recipe, list[str]]:
    """The `plan` to go on with, and the keys that are now asked otherwise than at `first`."""
    asked = named_recipe(first if named is None else named, settings)
    plan = with_overrides(plan, {key: settings[key] for key in _OF_THE_MACHINE if key in settings})
    return plan, differences(asked, first, plan)


def continued_recipe(saved: SavedNetwork | None, settings: Settings, trains: bool) -> Recipe:
    """The earlier run's recipe, less what would undo its training and plus what is asked for."""
    finetune, trains = read_recipe("finetune"), trains or asks_for_training(settings)
    recipe = finetune if trains else read_recipe("probe")
    if saved is None:
        return with_overrides(recipe, settings)

    if saved.recipe:
        recipe = saved.recipe
    else:
        recipe = finetune.changed(stages=finetune.stages[1:]) if saved.head.hidden else recipe
        recipe = on_network_of(saved, recipe.changed(head=saved.head))
    if trains and not recipe.trains:
        recipe = with_finetuning(recipe)
    if saved.tuned and recipe.trains:
        trained = [stage.changed(must_win=True) for stage in recipe.stages if stage.trains]
        recipe = recipe.changed(stages=trained)
    planned = "precision", "int8_features", "data.limit", "data.pilot"
    of_its_images = "data.unlabelled", "data.unlabelled_limit"
    recipe = with_overrides(recipe, dict.fromkeys(planned + of_its_images))
    return with_overrides(recipe, settings)


def with_finetuning(recipe: Recipe) -> Recipe:
    finetune = read_recipe("finetune")
    return recipe.changed(stages=(*recipe.stages, finetune.stages[-1]), augment=finetune.augment)


def on_network_of(saved: SavedNetwork | None, recipe: Recipe) -> Recipe:
    """Give `recipe` the saved network, and its input where the recipe says nothing else."""
    if saved is None:
        raise InputError(
            f"Say with {option('model')} which network {recipe.start_from} is for, such as "
            "resnet18."
        )
    return recipe.changed(
        model=saved.recipe.model if saved.recipe else saved.model,
        input=saved.input.changed(**recipe.input.model_dump(exclude_defaults=True)),
    )


def suited_to(saved: SavedNetwork, recipe: Recipe, has_new_classes: bool) -> Recipe:
    """Spell the network as the saved one does, and put a probe first where its head cannot serve.

    That is where the classes or the head's shape are new, or where it is a probe's: one of those
    has learned from every training image, and would leave none to choose on.
    """
    if str(saved.model.name).startswith(f"{recipe.model.name}."):
        recipe = with_overrides(recipe, {"model.name": saved.model.name})

    levels = {name: getattr(recipe.input, name) or getattr(saved.input, name) for name in _LEVELS}
    recipe = recipe.changed(input=recipe.input.changed(**levels))
    was_probed = not (saved.recipe and all(stage.trains for stage in saved.recipe.stages))
    is_resized = recipe.head.kind != "pooled" and recipe.input.size != saved.input.size
    has_new_head = has_new_classes or is_resized or recipe.head.kind != saved.head.kind
    has_new_head |= saved.for_chips not in (None, TARGETS[recipe.target].for_chips)
    is_stale = has_new_head or (was_probed and not saved.tuned)
    if is_stale and recipe.stages[0].trains and not recipe.head.hidden:
        return recipe.changed(stages=(Probe(), *recipe.stages))
    return recipe
