"""A backbone's features for images that need have no labels, for `embed` and `label`."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from regraft import clock
from regraft.data.catalog import Catalog
from regraft.data.exposure import note_lost_detail
from regraft.data.lineage import Lineage
from regraft.data.listing import Listing
from regraft.data.pixels import Pixels
from regraft.data.scan import Scan, scan
from regraft.errors import InputError
from regraft.flags import option
from regraft.images.framing import Framing
from regraft.recipe.policy import default_recipe
from regraft.recipe.schema import DEFAULT_MODEL, Recipe
from regraft.recipe.targets import RUNNABLE
from regraft.runs import steps
from regraft.runs.loading import open_classifier
from regraft.runs.run_folder import model_file
from regraft.runtime.features import Extractor, Features
from regraft.runtime.group import ALONE
from regraft.runtime.openmp import spin_briefly
from regraft.scoring.task import Floats, Task
from regraft.storage import PathLike

if TYPE_CHECKING:
    from regraft.networks.classifier import Classifier
    from regraft.recipe.plan import Plan
    from regraft.runtime.devices import Device

_SIDE = 224


def catalog_of(scan: Scan) -> Catalog:
    return Catalog.unsplit(scan, np.arange(len(scan.listing)))


def features_of(scan: Scan, extractor: Extractor, framing: Framing) -> Features:
    return Features(extractor, Pixels(catalog_of(scan), framing), ALONE)


@dataclass(frozen=True)
class Pretrained:
    model: Classifier
    plan: Plan
    device: Device

    @classmethod
    def of(cls, listing: Listing, recipe: Recipe, device: str | None) -> Pretrained:
        """The published backbone that `fit` would begin with on these images."""
        from regraft.networks.build import starting_model

        opened = steps.open_device(device, recipe)
        draft, backbone = steps.draft(recipe, listing, opened, None, clock.now())
        return cls(
            starting_model(draft.plan, backbone, listing.classes, Task(), None), draft.plan, opened
        )


def final_features(
    listing: Listing, model: PathLike | None, size: object, device: str | None
) -> tuple[Listing, Floats]:
    """The images that can be read, and their features. The size never depends on the time."""
    spin_briefly()
    if model and (path := model_file(model)):
        if path.suffix.lower() in RUNNABLE:
            raise InputError("An exported file gives no features. Use its run folder.")
        if size:
            raise InputError(f"A trained model has its own size. Leave {option('size')} out.")
        opened = steps.open_device(device, Recipe(precision="fp32"))
        return _final_features(listing, open_classifier(path), opened)

    from regraft.networks.registry import find_model

    entry = find_model(os.fspath(model or DEFAULT_MODEL))
    size = size or (_SIDE if entry.takes_any_size else entry.size)
    recipe = default_recipe({"model.name": entry.name, "input.size": size, "precision": "fp32"})
    found = Pretrained.of(listing, steps.choose_levels(recipe, listing, Lineage()), device)
    return _final_features(listing, found.model, found.device)


def _final_features(listing: Listing, model: Classifier, device: Device) -> tuple[Listing, Floats]:
    from regraft.runtime.torch_extractor import TorchExtractor

    scanned, extractor = scan(listing, model.spec.framing), TorchExtractor(model, device)
    note_lost_detail(scanned)
    vectors = np.empty((len(scanned.listing), extractor.widths[0]), np.float32)
    features = features_of(scanned, extractor, model.spec.framing)
    for place, chunk in features.chunks(np.arange(len(vectors)), "Extracting features"):
        vectors[place] = chunk[:, : vectors.shape[1]]
    return scanned.listing, vectors
