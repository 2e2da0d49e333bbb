"""The steps that `fit` takes before it trains: read the data, plan, scan and split."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from regraft import clock
from regraft.data.catalog import Catalog
from regraft.data.duplicates import Duplicates, find_duplicates
from regraft.data.lineage import Lineage
from regraft.data.listing import Listing, Split
from regraft.data.names import named, read_class_names
from regraft.data.sampling import limited, pilot_rows
from regraft.data.scan import Scan, scan
from regraft.data.sources import Source, read_source
from regraft.data.sources.imagenet import WNID
from regraft.data.sources.patterns import evident_groups, grouped_by_pattern
from regraft.data.splits import make_catalog, usual_test_fraction, with_trainable_classes
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.recipe.schema import Data, Recipe, Target
from regraft.team import team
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

    @cached_property
    def duplicates(self) -> Duplicates:
        """A resumed run needs them only for its report."""
        return find_duplicates(self.scan, self.recipe.data.near_duplicates)


@dataclass(frozen=True)
class Origin:
    """What a run's weights start from, if not from published ones."""

    module: "nn.Module | None" = None
    weights: Path | None = None


@dataclass(frozen=True)
class Prepared:
    survey: Survey
    space: "Workspace"
    start: "Start"
    request: Recipe
    origin: Origin
    lineage: Lineage

    def for_another(self, request: Recipe) -> "Prepared":
        """The same images in the same splits, for a recipe that reads and splits them alike."""
        space, start = set_up(request, self.space.catalog, self.space.device, self.origin)
        return replace(self, space=space, start=start, request=request)


def prepare(
    data: Source | Listing,
    recipe: Recipe,
    device: str | None,
    module: "nn.Module | None",
    begun_in: Path | None = None,
) -> Prepared:
    """Each step refuses what it can before a slower one begins. A begun run keeps its splits."""
    began = clock.now()
    listing = data if isinstance(data, Listing) else read_named(data, recipe.data)
    parent = Parent.at(recipe.start_from) if recipe.start_from else None
    request, recipe = recipe, parent.suited(recipe, listing.classes) if parent else recipe
    lineage = parent.lineage(recipe) if parent else Lineage()
    with_trainable_classes(listing, lineage.classes)
    if recipe.data.guess_groups and not begun_in and (pattern := evident_groups(listing)):
        emit(Note("The file names look like several shots of each thing, so those stay together."))
        listing = grouped_by_pattern(listing, pattern)
        recipe = recipe.changed(data=recipe.data.changed(group=pattern))

    surveyed = survey(listing, recipe, device, module, began)
    catalog = team().by_leader(lambda: _split(listing, surveyed, lineage, begun_in))
    catalog = catalog.with_items(surveyed.scan.listing.items)
    emit(Note(_describe(catalog)))

    origin = Origin(module, parent.weights if parent else None)
    space, start = _starting(surveyed.recipe, catalog, surveyed.device, surveyed.backbone, origin)
    return Prepared(surveyed, space, start, request, origin, lineage)


def survey(
    listing: Listing, recipe: Recipe, device: str | None, module: "nn.Module | None", began: float
) -> Survey:
    """Plan, build the backbone, then read every picture. A budget counts from the time `began`."""
    from regraft.training.devices import choose_device

    chosen = choose_device(device, recipe.precision)
    recipe, chosen, backbone = _planned(recipe, listing, chosen, module, began)
    scanned = _scan(listing, recipe)
    if not len(scanned.listing):
        reasons = "".join(f" {s.path}: {s.reason}." for s in scanned.listing.skipped[-3:])
        raise InputError(f"None of the images in {listing.name} can be read.{reasons}")
    return Survey(recipe, chosen, backbone, scanned)


def set_up(
    recipe: Recipe, catalog: Catalog, device: "Device", origin: Origin
) -> tuple["Workspace", "Start"]:
    """Plan a recipe for a Catalog that is there already, and build its starting model."""
    device = replace(device, precision=recipe.precision or device.precision)
    recipe, device, backbone = _planned(recipe, catalog.listing, device, origin.module, clock.now())
    return _starting(recipe, catalog, device, backbone, origin)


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


def with_test_split(recipe: Recipe, listing: Listing) -> Recipe:
    """For a choice among runs, whose figures out of fold would come from the images that chose."""
    fraction = recipe.data.test_fraction or usual_test_fraction(len(listing))
    return recipe.changed(data=recipe.data.changed(test_fraction=fraction))


def check_unchanged(data: Source, planned: Recipe, folder: Path) -> None:
    scanned = _scan(read_source(data, planned.data), planned)
    team().by_leader(lambda: _stored_catalog(scanned, folder).fingerprint)


def _planned(
    recipe: Recipe, listing: Listing, device: "Device", module: "nn.Module | None", began: float
) -> tuple[Recipe, "Device", "Backbone"]:
    from regraft.training.planner import describe_plan, plan
    from regraft.training.start import starting_backbone

    planned = team().by_leader(lambda: plan(recipe, listing, device, began))
    device = replace(device, precision=planned.precision or device.precision)
    backbone = starting_backbone(planned, module)
    emit(Note(describe_plan(planned, backbone.name, device)))
    return planned, device, backbone


def _scan(listing: Listing, planned: Recipe) -> Scan:
    """It caches the frames that are read most often."""
    framing = planned.training_framing if planned.trains else planned.input.framing
    return scan(limited(listing, planned.data.limit, planned.seed), framing)


def _split(listing: Listing, surveyed: Survey, lineage: Lineage, begun_in: Path | None) -> Catalog:
    """Without its items, which each member of a team has for itself."""
    if begun_in:
        return _stored_catalog(surveyed.scan, begun_in)
    recipe = surveyed.recipe
    if lineage.seen and (absent := len(np.setdiff1d(lineage.seen.digests, surveyed.scan.digests))):
        emit(
            Note(
                f"{absent:,} of the earlier images are not in this data, and will not be learned "
                "from."
            )
        )
    pilot = {listing.paths[row] for row in pilot_rows(listing, recipe.data.pilot or 0, recipe.seed)}
    catalog = make_catalog(surveyed.scan, surveyed.duplicates.groups, recipe, lineage, pilot)
    return catalog.with_items(())


def _stored_catalog(scanned: Scan, folder: Path) -> Catalog:
    """Refuses to resume on other data. Where the data lies does not matter."""
    stored, listing = Catalog.load(folder / CATALOG), scanned.listing
    if scanned.fingerprint == stored.fingerprint:
        return replace(stored, listing=replace(stored.listing, paths=listing.paths))

    before, now = set(stored.digests.tolist()), set(scanned.digests.tolist())
    change = f"{len(now - before)} new or changed images, {len(before - now)} gone"
    if before == now:
        change = "labels, splits, groups or order"
    raise InputError(
        f"The data has changed since {folder} began ({change}), so it cannot be resumed. "
        "Start a new run with another --out."
    )


def _starting(
    recipe: Recipe, catalog: Catalog, device: "Device", backbone: "Backbone", origin: Origin
) -> tuple["Workspace", "Start"]:
    from regraft.training.decisions import check_decisions
    from regraft.training.start import starting_model
    from regraft.training.workspace import Workspace

    check_decisions(recipe.decisions, catalog, recipe.trains)
    start = starting_model(recipe, backbone, catalog.classes, catalog.task, origin.weights)
    _check_exportable(start.classifier, recipe.target)
    return Workspace.of(recipe, catalog, device), start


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
    left_out = len(catalog.listing.skipped)
    skipped = f"; files or folders left out: {left_out:,}" if left_out else ""
    return f"Data: {len(catalog.classes):,} classes; images: {parts}{skipped}."
