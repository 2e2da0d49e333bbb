"""The steps that `fit` takes before it trains: read the data, plan, scan and split."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.data.catalog import Catalog
from regraft.data.duplicates import Duplicates, find_duplicates
from regraft.data.lineage import Lineage, Seen
from regraft.data.listing import Listing, Split
from regraft.data.names import named, read_class_names
from regraft.data.pixels import Pixels
from regraft.data.sampling import limited
from regraft.data.scan import Scan, scan
from regraft.data.sources import Source, read_source
from regraft.data.sources.imagenet import WNID
from regraft.data.splits import make_catalog, with_trainable_classes
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.recipe.schema import Data, Recipe, Target
from regraft.workflows.outputs import CATALOG
from regraft.workflows.request import Parent

if TYPE_CHECKING:
    from torch import nn

    from regraft.networks.backbone import Backbone
    from regraft.networks.classifier import Classifier
    from regraft.training.devices import Device
    from regraft.training.stages import Start
    from regraft.training.workspace import Workspace


@dataclass(frozen=True)
class Survey:
    """The data after its scan, and the plan and backbone that it was scanned for."""

    recipe: Recipe
    device: "Device"
    backbone: "Backbone"
    scan: Scan
    duplicates: Duplicates

    def workspace(self, catalog: Catalog) -> "Workspace":
        from regraft.training.workspace import Workspace

        return Workspace(
            self.recipe, catalog, Pixels(catalog, self.recipe.input.framing), self.device
        )


@dataclass(frozen=True)
class Prepared:
    survey: Survey
    space: "Workspace"
    start: "Start"
    request: Recipe
    seen: Seen


def prepare(
    data: Source, recipe: Recipe, device: str | None, module: "nn.Module | None"
) -> Prepared:
    """Each step refuses what it can before a slower one begins."""
    began = time.monotonic()
    listing = read_named(data, recipe.data)
    parent = Parent.at(recipe.start_from) if recipe.start_from else None
    request, recipe = recipe, parent.suited(recipe, listing.classes) if parent else recipe
    lineage = parent.lineage(recipe) if parent else Lineage()
    with_trainable_classes(listing, lineage.classes)

    surveyed = survey(listing, recipe, device, module, began)
    recipe = surveyed.recipe
    catalog = make_catalog(surveyed.scan, surveyed.duplicates.groups, recipe, lineage)
    emit(Note(_describe(catalog)))

    from regraft.training.decisions import check_decisions
    from regraft.training.start import starting_model

    check_decisions(recipe.decisions, catalog, recipe.trains)
    weights = parent.weights if parent else None
    start = starting_model(recipe, surveyed.backbone, catalog.classes, catalog.task, weights)
    _check_exportable(start.classifier, recipe.target)
    return Prepared(
        surveyed,
        surveyed.workspace(catalog),
        start,
        request,
        Seen.of(surveyed.scan, catalog, lineage.seen),
    )


def survey(
    listing: Listing, recipe: Recipe, device: str | None, module: "nn.Module | None", began: float
) -> Survey:
    """Plan, build the backbone, then read every picture. A budget counts from the time `began`."""
    from regraft.training.devices import choose_device
    from regraft.training.planner import plan
    from regraft.training.start import starting_backbone

    chosen = choose_device(device, recipe.precision)
    recipe = plan(recipe, listing, chosen, began)
    backbone, framing = starting_backbone(recipe, module), recipe.input.framing
    stages = " then ".join(stage.kind for stage in recipe.stages)
    emit(
        Note(f"Plan: {stages} on {backbone.name} at {framing.height} × {framing.width} ({chosen}).")
    )

    scanned = _scan(listing, recipe)
    if not len(scanned.listing):
        reasons = "".join(f" {s.path}: {s.reason}." for s in scanned.listing.skipped[-3:])
        raise InputError(f"None of the images in {listing.name} can be read.{reasons}")
    return Survey(
        recipe, chosen, backbone, scanned, find_duplicates(scanned, recipe.data.near_duplicates)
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


def check_unchanged(data: Source, planned: Recipe, folder: Path) -> None:
    """Refuse to resume on other data. Where the data lies does not matter."""
    stored, scanned = (
        Catalog.load(folder / CATALOG),
        _scan(read_source(data, planned.data), planned),
    )
    if scanned.fingerprint != stored.fingerprint:
        before, now = set(stored.digests.tolist()), set(scanned.digests.tolist())
        change = f"{len(now - before)} new or changed images, {len(before - now)} gone"
        if before == now:
            change = "labels, splits or order"
        raise InputError(
            f"The data has changed since {folder} began ({change}), so it cannot be resumed. "
            "Start a new run with another --out."
        )


def _scan(listing: Listing, planned: Recipe) -> Scan:
    return scan(limited(listing, planned.data.limit, planned.seed), planned.input.framing)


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
