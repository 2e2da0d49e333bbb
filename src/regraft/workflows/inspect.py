"""`inspect` and `preview`: looking at data before training on it."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from regraft import clock
from regraft.data.catalog import Catalog
from regraft.data.listing import Split
from regraft.data.sources import Source
from regraft.display.progress import showing_progress
from regraft.events import listening
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import Settings
from regraft.recipe.schema import Head, Recipe
from regraft.report.checkup import Checkup, check_up
from regraft.report.page import Report
from regraft.report.pictures import Album
from regraft.scoring.scores import Scores
from regraft.storage import PathLike, write_json
from regraft.workflows import outputs
from regraft.workflows.prepare import Survey, read_named, survey
from regraft.workflows.reporting import Stopwatch, batch_tiles, facts_of, write_report
from regraft.workflows.request import data_settings, requested_recipe

if TYPE_CHECKING:
    from regraft.report.figures import Figure
    from regraft.training.workspace import Workspace


def inspect(
    data: Source,
    *,
    out: PathLike | None = None,
    recipe: PathLike | Recipe | None = None,
    labels: str | None = None,
    group: str | None = None,
    class_names: PathLike | None = None,
    settings: Settings | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Checkup:
    """Count the data, and find unreadable files, duplicates, leaks and likely wrong labels.

    It writes a page and pictures to `out` (by default `runs/NAME-inspect-N`) and changes nothing
    in `data`. A later `fit` reuses its work. The options are those of `fit`; `recipe` decides the
    backbone that checks the labels, and the augmented batch that is shown.

    >>> regraft.inspect("photos/").suspect_labels[0]  # doctest: +SKIP
    Suspect(path='photos/cat/17.jpg', label='cat', suggested='dog', confidence=0.99)
    """
    if out is not None:
        outputs.check_free(Path(out))
    settings = {**data_settings(labels, group, class_names), **(settings or {})}

    with showing_progress(progress), listening(stopwatch := Stopwatch()):
        surveyed, space = _survey(data, recipe, settings, device)
        catalog, unseen = space.catalog, _cross_validate(surveyed, space)
        checkup = check_up(surveyed.scan, surveyed.duplicates, catalog, unseen)
        name = f"{catalog.listing.name}-inspect"
        folder = outputs.numbered_folder(name) if out is None else Path(out)
        checkup = checkup.model_copy(update={"folder": str(folder)})

        with outputs.claimed(folder):
            outputs.check_free(folder)
            report = Report(
                catalog.listing.name,
                Album(catalog, space.pixels),
                checkup=checkup,
                batch=batch_tiles(space),
                facts=facts_of(space) | stopwatch.facts(),
            )
            write_report(folder, report)
            write_json(folder / outputs.CHECKUP, checkup.model_dump())
    return checkup


def preview(
    data: Source,
    *,
    recipe: PathLike | Recipe | None = None,
    settings: Settings | None = None,
    progress: bool = True,
) -> "Figure":
    """A matplotlib figure of 32 training images as `recipe` would frame and augment them."""
    from regraft.report.figures import tiles_figure

    with showing_progress(progress):
        return tiles_figure(batch_tiles(_survey(data, recipe, settings or {}, None)[1]))


def _survey(
    data: Source, named: PathLike | Recipe | None, settings: Settings, device: str | None
) -> tuple[Survey, "Workspace"]:
    """Unlike `fit`, this takes data that could not be split or trained on: every row is kept."""
    began = clock.now()
    default = read_recipe("probe").changed(augment=read_recipe("finetune").augment)
    recipe = requested_recipe(default if named is None else named, settings).changed(
        start_from=None
    )
    surveyed = survey(read_named(data, recipe.data), recipe, device, None, began)

    listing = surveyed.scan.listing
    listing = listing.relabelled(listing.classes.take(np.flatnonzero(listing.counts())))
    listing = replace(listing, splits=np.full(len(listing), Split.TRAIN, np.int8))
    from regraft.training.workspace import Workspace

    catalog = Catalog(listing, surveyed.scan.digests, surveyed.duplicates.groups)
    return surveyed, Workspace.of(surveyed.recipe, catalog, surveyed.device)


def _cross_validate(surveyed: Survey, space: "Workspace") -> Iterable[Scores]:
    from regraft.training.probe import cross_validated
    from regraft.training.start import starting_model

    catalog, recipe = space.catalog, space.recipe.changed(head=Head())
    if len(catalog.classes) < 2 or len(np.unique(catalog.groups)) < 3:
        return ()
    start = starting_model(recipe, surveyed.backbone, catalog.classes, catalog.task, None)
    return cross_validated(start.classifier, np.arange(len(catalog.listing)), space)
