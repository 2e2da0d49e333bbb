"""The steps that `fit` takes before it trains: read the data, plan, scan and split."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.duplicates import Duplicates, find_duplicates
from regraft.data.listing import Listing, Split
from regraft.data.names import named, read_class_names
from regraft.data.pixels import Pixels
from regraft.data.scan import Scan, scan
from regraft.data.sources import Source, read_source
from regraft.data.sources.imagenet import WNID
from regraft.data.splits import Lineage, make_catalog, with_trainable_classes
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.recipe.schema import Data, Recipe, Target
from regraft.workflows.outputs import CATALOG
from regraft.workflows.request import Parent

if TYPE_CHECKING:
    from torch import nn

    from regraft.networks.classifier import Classifier
    from regraft.training.stages import Start
    from regraft.training.workspace import Workspace


@dataclass(frozen=True)
class Prepared:
    scan: Scan
    duplicates: Duplicates
    space: "Workspace"
    start: "Start"


def prepare(
    data: Source, recipe: Recipe, device: str | None, module: "nn.Module | None"
) -> Prepared:
    """Each step refuses what it can before a slower one begins."""
    listing = read_named(data, recipe.data)
    parent = Parent.at(recipe.start_from) if recipe.start_from else None
    lineage = parent.lineage(recipe) if parent else Lineage()
    with_trainable_classes(listing, lineage.classes)

    from regraft.training.decisions import check_decisions
    from regraft.training.devices import choose_device
    from regraft.training.planner import plan
    from regraft.training.start import starting_backbone, starting_model
    from regraft.training.workspace import Workspace

    chosen = choose_device(device, recipe.precision)
    recipe = plan(recipe, listing, chosen)
    backbone, framing = starting_backbone(recipe, module), recipe.input.framing
    stages = " then ".join(stage.kind for stage in recipe.stages)
    emit(
        Note(f"Plan: {stages} on {backbone.name} at {framing.height} × {framing.width} ({chosen}).")
    )

    scanned = scan(listing, framing)
    duplicates = find_duplicates(scanned, recipe.data.near_duplicates)
    catalog = make_catalog(scanned, duplicates.groups, recipe, lineage)
    check_decisions(recipe.decisions, catalog, recipe.trains)
    emit(Note(_describe(catalog)))
    weights = parent.weights if parent else None
    start = starting_model(recipe, backbone, catalog.classes, catalog.task, weights)
    _check_exportable(start.classifier, recipe.target)
    return Prepared(
        scanned, duplicates, Workspace(recipe, catalog, Pixels(catalog, framing), chosen), start
    )


def read_named(data: Source, settings: Data) -> Listing:
    """List the data, with readable class names from a file or, for wnids, from timm."""
    listing = read_source(data, settings)
    if settings.class_names:
        names = read_class_names(Path(settings.class_names), listing.classes)
    elif all(WNID.fullmatch(key) for key in listing.classes.keys):
        from regraft.networks.imagenet import imagenet_names

        names = imagenet_names()
    else:
        return listing
    return replace(listing, classes=named(listing.classes, names))


def check_unchanged(catalog: Catalog, folder: Path) -> None:
    """Refuse to resume on other data. Where the data lies does not matter."""
    stored = Catalog.load(folder / CATALOG)
    columns = [(c.digests, c.labels, c.listing.splits, c.classes.keys) for c in (stored, catalog)]
    if not all(map(np.array_equal, *columns)):
        before, now = set(stored.digests.tolist()), set(catalog.digests.tolist())
        change = f"{len(now - before)} new or changed images, {len(before - now)} gone"
        if before == now:
            change = "labels, splits or order"
        raise InputError(
            f"The data has changed since {folder} began ({change}), so it cannot be resumed. "
            "Start a new run with another --out."
        )


def _check_exportable(classifier: "Classifier", target: Target) -> None:
    """Try the export on the untrained model, so that no training is wasted."""
    if target == "hailo":
        from regraft.exporting.hailo import hailo_graph

        hailo_graph(classifier)
    elif target == "state-dict":
        from regraft.exporting.state_dict import stock_model

        stock_model(classifier)


def _describe(catalog: Catalog) -> str:
    words = {Split.CHOICE: "set aside from train for choices"}
    counts = {split: len(catalog.rows(split)) for split in Split if split}
    parts = ", ".join(f"{n:,} {words.get(split, split)}" for split, n in counts.items() if n)
    skipped = f"; {len(catalog.listing.skipped):,} left out" if catalog.listing.skipped else ""
    return f"Data: {len(catalog.classes):,} classes; images: {parts}{skipped}."
