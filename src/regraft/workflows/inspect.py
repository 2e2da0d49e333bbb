"""`inspect` and `preview`: looking at data before training on it."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from regraft.data.sources import Source
from regraft.display.progress import showing_progress
from regraft.events import listening
from regraft.recipe.overrides import Settings
from regraft.recipe.schema import Recipe
from regraft.report.checkup import Checkup, check_up
from regraft.report.page import Report
from regraft.report.pictures import Album
from regraft.storage import PathLike, write_json
from regraft.workflows import outputs
from regraft.workflows.prepare import prepare
from regraft.workflows.reporting import Stopwatch, batch_tiles, facts_of, write_report
from regraft.workflows.request import data_settings, requested_recipe

if TYPE_CHECKING:
    from regraft.report.figures import Figure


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
    asked = requested_recipe(
        recipe, {**data_settings(labels, group, class_names), **(settings or {})}
    )

    with showing_progress(progress), listening(stopwatch := Stopwatch()):
        prepared = prepare(data, asked, device, None)
        space, catalog = prepared.space, prepared.space.catalog

        from regraft.training.probe import cross_validated

        classifier, rows = prepared.start.classifier, np.arange(len(catalog.listing))
        # A backbone that has learned these labels would agree with the wrong ones too.
        unseen = (
            None if classifier.spec.architecture.tuned else cross_validated(classifier, rows, space)
        )
        folder = (
            outputs.numbered_folder(f"{catalog.listing.name}-inspect") if out is None else Path(out)
        )
        checkup = check_up(prepared.scan, prepared.duplicates, catalog, unseen).model_copy(
            update={"folder": str(folder)}
        )

        with outputs.claimed(folder):
            album, facts = Album(catalog, space.pixels), facts_of(space) | stopwatch.facts()
            write_report(
                folder,
                Report(
                    catalog.listing.name,
                    album,
                    checkup=checkup,
                    batch=batch_tiles(space),
                    facts=facts,
                ),
            )
            write_json(folder / outputs.CHECKUP, checkup.model_dump())
    return checkup


def preview(
    data: Source,
    *,
    recipe: PathLike | Recipe = "finetune",
    settings: Settings | None = None,
    progress: bool = True,
) -> "Figure":
    """A matplotlib figure of 32 training images as `recipe` would frame and augment them."""
    from regraft.report.figures import tiles_figure

    with showing_progress(progress):
        return tiles_figure(
            batch_tiles(prepare(data, requested_recipe(recipe, settings or {}), "cpu", None).space)
        )
