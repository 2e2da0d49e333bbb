"""Parent: the earlier run or weights that `start_from` names, and what a run inherits from it."""

from dataclasses import asdict, dataclass
from pathlib import Path

from regraft.data.catalog import Catalog
from regraft.data.lineage import Lineage
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import option
from regraft.inference.spec import ModelSpec
from regraft.recipe.files import read_recipe
from regraft.recipe.policy import SavedNetwork
from regraft.recipe.schema import Input, Model, Recipe
from regraft.runs.run_folder import CATALOG, RECIPE, model_file, read_seen, run_of
from regraft.storage import PathLike


@dataclass(frozen=True)
class Parent:
    """A user's state dict has only `weights`, and a lone model file has no `run`."""

    weights: Path
    spec: ModelSpec | None = None
    run: Path | None = None

    @classmethod
    def at(cls, path: PathLike) -> Parent:
        weights = model_file(path)
        if weights is None:
            raise InputError(
                f"{option('start_from')} takes a run folder, a model file or a state dict, and "
                f'"{path}" is none.'
            )

        from regraft.networks.modelfile import is_model_file, read_model_spec

        if not is_model_file(weights):
            return cls(weights)
        return cls(weights, read_model_spec(weights), run_of(weights))

    @property
    def network(self) -> SavedNetwork | None:
        if self.spec is None:
            return None
        from regraft.networks.registry import patch_size

        architecture, framing = self.spec.architecture, asdict(self.spec.framing)
        size = framing.pop("height"), framing.pop("width")
        reads_maps = architecture.taps and not patch_size(architecture.name)
        return SavedNetwork(
            Model(**architecture.model_dump(include={"name", "vgg", "depth"}), pretrained=False),
            architecture.head,
            Input(size=size, mean=self.spec.mean, std=self.spec.std, **framing),
            architecture.tuned,
            architecture.for_chips if reads_maps else None,
            read_recipe(self.run / RECIPE) if self.run else None,
        )

    def lineage(self, recipe: Recipe) -> Lineage:
        """A probe on an untouched backbone starts afresh, so it inherits nothing learned."""
        learned = self.spec is None or self.spec.architecture.tuned or recipe.stages[0].trains
        seen = read_seen(self.run) if self.run else None
        if learned and not seen:
            unknown = f"{self.weights.name} does not say which images it was trained on"
            emit(Note(f'{unknown}, so the scores will be marked "unchecked".'))
        classes = self.spec.class_list if self.spec else Lineage().classes
        catalog = Catalog.load(self.run / CATALOG) if self.run else None
        return Lineage(classes, seen, learned, self.weights, catalog)
