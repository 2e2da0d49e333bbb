"""`evaluate`: how good a finished model is on labelled images."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from numpy.typing import NDArray

from regraft import options
from regraft.data.catalog import Catalog
from regraft.data.exposure import note_lost_detail
from regraft.data.listing import Listing
from regraft.data.pixels import Pixels
from regraft.data.related.relating import find_related
from regraft.data.related.sharing import fair_metrics
from regraft.data.scan import Scan, scan
from regraft.data.sources import Source, read_source
from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.events import Note, emit, listening
from regraft.inference.batches import batch_size, forward, logits_and_novelty
from regraft.inference.decisions import with_needs
from regraft.options import Option, documented
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import with_overrides
from regraft.recipe.schema import Data, Precision, Recipe
from regraft.report.findings import about_drift
from regraft.report.page import Report
from regraft.report.pictures import Gallery
from regraft.runs import run_folder
from regraft.runs.loading import open_predictor
from regraft.runs.reporting import Stopwatch, write_report
from regraft.scoring.drift import UnknownCount
from regraft.scoring.metrics import Metrics, Skipped
from regraft.scoring.scores import Role
from regraft.scoring.task import Rows

if TYPE_CHECKING:
    from torch import nn


@documented
def evaluate(
    model: options.Model,
    data: options.Data,
    *,
    out: options.Out = None,
    labels: options.Labels = None,
    group: options.Group = None,
    settings: options.Settings = None,
    device: options.Device = None,
    precision: Annotated[
        Precision, Option("NAME", "fp32, bf16 or fp16. bf16 is faster where the device has it.")
    ] = "fp32",
    module: "nn.Module | None" = None,
    progress: bool = True,
) -> Metrics:
    """Score a model on labelled images.

    It scores the test split of `data`, or else its validation split, or else all of it. Classes
    are matched by name. Images that the run learned from are left out and listed, unless there
    are no others. With `out`, the report, `metrics.json` and `predictions.csv` are written there.
    Only the `data.` keys of `settings` apply. `module` is as in `load`.

    >>> regraft.evaluate("runs/photos-1", "new-photos/").accuracy  # doctest: +SKIP
    0.95
    """
    given = options.recipe_settings(evaluate, locals())
    if others := [key for key in given if not key.startswith("data.")]:
        raise InputError(
            f'evaluate takes only settings that start with "data.", not "{others[0]}".'
        )
    reading = with_overrides(Recipe(), given).data
    if out is not None:
        run_folder.check_free(out := Path(out).expanduser())

    with showing_progress(progress), listening(stopwatch := Stopwatch()):
        run = (path := run_folder.model_file(model)) and run_folder.run_of(path)
        listing, split = _read_with_groups(data, reading, run).most_held_out()
        predictor = open_predictor(model, device, precision, module)
        spec, task = predictor.spec, predictor.spec.task
        if run and spec.format == 1:  # its needs are only in its recipe
            task = with_needs(task, read_recipe(run).decisions, spec.class_list)

        scanned = scan(listing.for_model(spec.class_list, task.multi_label), spec.framing)
        note_lost_detail(scanned)
        related = find_related(scanned, reading.changed(near_duplicates=False))
        rows, role, seen, shared = _unseen(scanned, run, reading.guess_groups)
        catalog = Catalog(scanned.listing, scanned.digests, related.groups)
        pixels = Pixels(catalog, spec.framing)
        outputs = forward(predictor.compute, pixels, rows, batch_size(spec.framing), "Scoring")

        logits, novelty = logits_and_novelty(outputs)
        scores = replace(catalog.scores(rows, logits, role, task), novelty=novelty)
        relations = related.summary(related.groups)
        scores, metrics = fair_metrics(scores, shared, relations, catalog, split, seen)
        for finding in about_drift(UnknownCount.of(metrics)):
            emit(Note(str(finding)))

    if out is not None:
        with run_folder.new_folder(out, listing.name) as folder:
            title, facts = f"{Path(model).name} on {listing.name}", stopwatch.facts()
            report = Report(title, Gallery(pixels), metrics, scores, predictor.explain, facts=facts)
            write_report(folder, report)
            run_folder.write_results(folder, spec, catalog.listing, scores, metrics)
    return metrics


def _read_with_groups(data: Source, reading: Data, run: Path | None) -> Listing:
    """With the run's own kind of groups, where this data has them."""
    if run and not reading.group and (group := read_recipe(run).data.group):
        with suppress(InputError):
            return read_source(data, reading.changed(group=group))
    return read_source(data, reading)


def _unseen(
    scanned: Scan, run: Path | None, search: bool
) -> tuple[Rows, Role, list[Skipped], NDArray[np.bool_]]:
    """The rows to score, their role, those left out, and which have relatives in training."""
    rows = np.arange(len(scanned.listing))
    if not run:
        return rows, Role.UNCHECKED, [], np.zeros(len(rows), bool)

    seen = run_folder.read_seen(run)
    rows, role, left_out = seen.rows_to_score(scanned, run)
    if role == Role.TRAINED_ON:
        return rows, role, left_out, np.zeros(len(rows), bool)
    shared = seen.shared_with(scanned, Catalog.load(run / run_folder.CATALOG), search)
    return rows, role, left_out, shared[rows]
