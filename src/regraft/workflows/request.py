"""From what the user asked for to the recipe to plan, and the earlier work that it builds on."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.data.lineage import Lineage, Seen
from regraft.data.listing import Classes
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.inference.spec import ModelSpec
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import Settings, differences, overridden
from regraft.recipe.schema import Model, Probe, Recipe, Train
from regraft.storage import PathLike
from regraft.workflows.load import model_file
from regraft.workflows.outputs import (
    CATALOG,
    RECIPE,
    REQUEST,
    SEARCH,
    SEEN,
    check_free,
    is_finished,
    run_of,
)

if TYPE_CHECKING:
    from torch import nn


_OF_THE_MACHINE = "precision", "train.compile"  # which a run may change when it resumes on another


@dataclass(frozen=True)
class Parent:
    """What `--from` names. A user's state dict has only `weights`."""

    weights: Path
    spec: ModelSpec | None = None
    run: Path | None = None

    @classmethod
    def at(cls, path: PathLike) -> "Parent":
        weights = model_file(path)
        if weights is None:
            raise InputError(
                f'--from takes a run folder, a model file or a state dict, and "{path}" is none.'
            )

        from regraft.networks.modelfile import read_model_spec
        from regraft.training.start import is_model_file

        if not is_model_file(weights):
            return cls(weights)
        return cls(weights, read_model_spec(weights), run_of(weights))

    def suited(self, recipe: Recipe, classes: Classes) -> Recipe:
        """Spell the network as the parent does, and put a probe first where its head cannot serve.

        That is where there are new classes, or where it is a probe's: one of those has learned
        from every training image, and would leave none to choose on.
        """
        if self.spec is None:
            return recipe
        architecture = self.spec.architecture
        if architecture.name.startswith(f"{recipe.model.name}."):
            recipe = overridden(recipe, {"model.name": architecture.name})

        was_probed = not self.run or any(isinstance(s, Probe) for s in read_recipe(self.run).stages)
        stale = None in classes.positions_in(self.spec.class_list) or (
            was_probed and not architecture.tuned
        )
        if stale and isinstance(recipe.stages[0], Train) and not recipe.head.hidden:
            return recipe.changed(stages=(Probe(), *recipe.stages))
        return recipe

    def lineage(self, recipe: Recipe) -> Lineage:
        """A probe on an untouched backbone starts afresh, so it inherits nothing learned."""
        tuned = self.spec is None or self.spec.architecture.tuned
        learned = tuned or isinstance(recipe.stages[0], Train)
        if self.spec and self.run:
            return Lineage(self.spec.class_list, Seen.load(self.run / SEEN), learned)

        if learned:
            emit(
                Note(
                    f"{self.weights.name} does not say which images it was trained on, so the "
                    'figures will be marked "unchecked".'
                )
            )
        return (
            Lineage(self.spec.class_list, learned=learned) if self.spec else Lineage(learned=True)
        )


@dataclass(frozen=True)
class Request:
    """What the user asked of `fit`, `tune` or `compare`."""

    named: PathLike | Recipe | None
    settings: Settings
    folder: Path | None
    resume: bool

    @classmethod
    def of(
        cls,
        named: PathLike | Recipe | None,
        shortcuts: Settings,
        settings: Settings | None,
        out: PathLike | None,
        resume: bool = False,
    ) -> "Request":
        """`shortcuts` are options as recipe keys, with None for those not given."""
        if resume and out is None:
            raise InputError("--resume needs --out, to say which run.")
        given = {key: value for key, value in shortcuts.items() if value is not None}
        folder = None if out is None else Path(out).expanduser()
        return cls(named, {**given, **(settings or {})}, folder, resume)

    def resolved(self, searching: bool) -> tuple[Recipe, Path | None]:
        """The recipe to plan; or the plan of the run to resume, and its folder."""
        folder = self.folder
        if self.resume and folder and (folder / CATALOG).is_file():
            if (folder / SEARCH).is_file() != searching:
                other = "fit" if searching else "tune"
                raise InputError(f"{folder} was begun by `regraft {other}`. Resume it with that.")
            return _resumed_recipe(folder, self.named, self.settings), folder
        if folder:
            check_free(folder, f"Choose another --out, or build on it with --from {folder}.")
        return requested_recipe(self.named, self.settings, trains=searching), None


def name_and_module(model: "PathLike | nn.Module | None") -> tuple[str | None, "nn.Module | None"]:
    if model is None or isinstance(model, str | os.PathLike):
        return None if model is None else os.fspath(model), None
    return "custom", model


def data_settings(
    labels: str | None, group: str | None, class_names: PathLike | None
) -> dict[str, str]:
    """The options that say how to read DATA, as recipe keys."""
    for name, value in (("labels", labels), ("group", group), ("class_names", class_names)):
        if not isinstance(value, str | os.PathLike | None):
            kind = "the path of a file" if name == "class_names" else "a column's name or a pattern"
            raise InputError(f"{name} takes {kind}, not a {type(value).__name__}.")
    values = {
        "labels": labels,
        "group": group,
        "class_names": class_names and os.path.abspath(class_names),
    }
    return {f"data.{key}": str(value) for key, value in values.items() if value}


def requested_recipe(
    named: PathLike | Recipe | None, settings: Settings, trains: bool = False
) -> Recipe:
    """The named recipe, or else the one that suits the settings, with those applied."""
    if named is not None:
        recipe = _named(named, settings)
        if recipe.start_from and not recipe.model.name:
            recipe = _on_network_of(Parent.at(recipe.start_from), recipe)
        return recipe

    trains |= any(key.startswith(("train.", "augment.", "stages.1.")) for key in settings)
    if settings.get("start_from"):
        parent = Parent.at(settings["start_from"])
        return overridden(_continuation(parent, trains, settings), settings)

    is_own_vgg = str(settings.get("model.name")).startswith("vgg-")
    if is_own_vgg or settings.get("model.pretrained") is False:
        return overridden(read_recipe("scratch"), settings)
    if trains:
        return overridden(read_recipe("finetune"), settings)
    shapes_the_probe = any(key.startswith(("probe.", "stages.")) for key in settings)
    return overridden(read_recipe("probe").changed(plan_stages=not shapes_the_probe), settings)


def _resumed_recipe(folder: Path, named: PathLike | Recipe | None, settings: Settings) -> Recipe:
    """The recipe that the run in `folder` was planned with. Refuses a request for another."""
    planned, first = read_recipe(folder / RECIPE), read_recipe(folder / REQUEST)
    asked = overridden(first, settings) if named is None else _named(named, settings)
    movable = {key: settings[key] for key in _OF_THE_MACHINE if key in settings}
    planned = overridden(planned, movable)
    if changed := differences(asked, first, planned):
        advice = f"--from {folder}" if is_finished(folder) else "another --out"
        raise InputError(
            f"{folder} was started with other settings ({', '.join(changed[:5])}), and --resume "
            f"continues a run as it was. For new ones, use {advice}."
        )
    return planned


def _named(named: PathLike | Recipe, settings: Settings) -> Recipe:
    return overridden(named if isinstance(named, Recipe) else read_recipe(named), settings)


def _continuation(parent: Parent, trains: bool, settings: Settings) -> Recipe:
    """The parent's own recipe, less what would undo its training and plus what is asked for."""
    finetune = read_recipe("finetune")
    recipe = finetune if trains else read_recipe("probe")
    if parent.spec is None:
        return recipe if "model.name" in settings else _on_network_of(parent, recipe)

    if parent.run:
        recipe = read_recipe(parent.run / RECIPE)
    else:
        head = parent.spec.architecture.head
        recipe = finetune.changed(stages=finetune.stages[1:]) if head.hidden else recipe
        recipe = _on_network_of(parent, recipe.changed(head=head))
    if trains and not recipe.trains:
        recipe = recipe.changed(
            stages=(*recipe.stages, finetune.stages[-1]), augment=finetune.augment
        )
    if parent.spec.architecture.tuned and recipe.trains:
        recipe = recipe.changed(stages=[s for s in recipe.stages if not isinstance(s, Probe)])
    return overridden(recipe, {"precision": None, "data.limit": None, "data.pilot": None})


def _on_network_of(parent: Parent, recipe: Recipe) -> Recipe:
    """Give `recipe` the parent's network, and its input where the recipe says nothing else."""
    if parent.spec is None:
        raise InputError(
            f"Say with --model which network {parent.weights.name} is for, such as resnet18."
        )

    spec, framing = parent.spec, asdict(parent.spec.framing)
    size = framing.pop("height"), framing.pop("width")
    given = recipe.input.model_dump(exclude_defaults=True)
    model = Model(name=spec.architecture.name, vgg=spec.architecture.vgg, pretrained=False)
    return recipe.changed(
        model=read_recipe(parent.run / RECIPE).model if parent.run else model,
        input={"size": size, "mean": spec.mean, "std": spec.std, **framing, **given},
    )
