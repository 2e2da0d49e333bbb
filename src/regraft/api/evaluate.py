"""`evaluate`: how good a finished model is on labelled images."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from regraft import options
from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.events import Note, emit, listening, only_progress
from regraft.options import Option, documented
from regraft.recipe.overrides import with_overrides
from regraft.recipe.schema import Precision, Recipe
from regraft.report.findings import about_drift
from regraft.report.page import Report
from regraft.report.pictures import Gallery
from regraft.runs import run_folder
from regraft.runs.evaluation import compared, evaluation, images_to_score, run_of
from regraft.runs.loading import open_predictor
from regraft.runs.reporting import Stopwatch, write_report
from regraft.scoring.drift import UnknownCount
from regraft.scoring.metrics import Metrics
from regraft.storage import PathLike

if TYPE_CHECKING:
    from torch import nn


@documented
def evaluate(
    model: options.Model,
    data: options.Data,
    *,
    against: Annotated[
        PathLike | None, Option("MODEL", "Another model, to compare with on the same images.")
    ] = None,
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
    are matched by name, and images of a class that the model lacks count as mistakes. Images that
    the run learned from are left out and listed, unless there are no others. With `out`, the
    report, `metrics.json` and `predictions.csv` are written there. Only the `data.` keys of
    `settings` apply. `module` is as in `load`.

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
        run, other_run = run_of(model), None if against is None else run_of(against)
        listing, split = images_to_score(data, reading, [run, other_run])
        predictor = open_predictor(model, device, precision, module)
        other = None if against is None else open_predictor(against, device, precision, module)
        result = evaluation(predictor, run, listing, split, reading)
        if other and against:
            with only_progress():
                theirs = evaluation(other, other_run, listing, split, reading)
            result = compared(result, theirs, os.fspath(against))
        metrics, scores = result.metrics, result.scores
        for finding in about_drift(UnknownCount.of(metrics)):
            emit(Note(str(finding)))

    if out is not None:
        with run_folder.new_folder(out, listing.name) as folder:
            title = f"{Path(model).name} on {listing.name}"
            gallery = Gallery(result.pixels, result.scan)
            # A missed label gets a heat map, which one that the model lacks cannot have.
            explain = None if metrics.multi_label and metrics.lacks else predictor.explain
            report = Report(title, gallery, metrics, scores, explain, facts=stopwatch.facts())
            write_report(folder, report)
            run_folder.write_results(folder, result.spec, gallery.catalog.listing, scores, metrics)
    return metrics
