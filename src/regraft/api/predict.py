"""`predict`: labels for new images."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated

from regraft import options
from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.events import Note, emit, job
from regraft.flags import option, usage
from regraft.images.decoding import Picture
from regraft.inference.predictor import Prediction, expand
from regraft.inference.sorting import Sorter
from regraft.inference.spreadsheet import check_table_path, prediction_table
from regraft.options import Option, documented
from regraft.report.findings import about_drift
from regraft.report.predictions import MOST_PICTURES, check_plot_path, plot_predictions
from regraft.runs.loading import open_predictor, quickest_predictor
from regraft.scoring.drift import UnknownCount
from regraft.storage import PathLike


@documented
def predict(
    model: options.Model,
    pictures: Annotated[
        Picture | Iterable[Picture],
        Option(
            "PATH...",
            "Images, or folders of them.",
            "Or Pillow images or RGB arrays.",
            from_list=list,
        ),
    ],
    *,
    top: Annotated[int | None, Option("K", "Give the K likeliest classes.")] = None,
    csv: Annotated[PathLike | None, Option("FILE", "Write the predictions as a table.")] = None,
    plot: Annotated[
        PathLike | None, Option("FILE", f"Draw the first {MOST_PICTURES} with their percentages.")
    ] = None,
    explain: Annotated[bool, Option("", "Add heat maps to the plot.")] = False,
    sort: Annotated[
        PathLike | None,
        Option("DIR", "Copy each image into DIR/CLASS, or into _unsure or _unknown there."),
    ] = None,
    device: options.Device = None,
    progress: bool = True,
) -> list[Prediction]:
    """Label new images.

    There is one Prediction for each image, in order. One that cannot be read has its `error` set.
    One that is unlike the training images is `unknown`, and has no label.
    To predict again and again, `load` the model once instead.

    >>> regraft.predict("runs/photos-1", "new/")[0].label  # doctest: +SKIP
    'cat'
    """
    with showing_progress(progress):
        return list(predictions(model, pictures, top, csv, plot, explain, sort, device))


def predictions(
    model: PathLike,
    pictures: Picture | Iterable[Picture],
    top: int | None,
    csv: PathLike | None,
    plot: PathLike | None,
    explain: bool,
    sort: PathLike | None,
    device: str | None,
) -> Iterator[Prediction]:
    """As `predict`, one at a time, so that only the list of paths grows with their number."""
    _check_options(top, csv, plot, explain)
    inputs = list(expand(pictures))
    if not inputs:
        raise InputError("There are no images to predict on.")
    if sort is not None:
        inputs = _to_sort(inputs, sort)
    if not explain:
        predictor = quickest_predictor(model, device, len(inputs))
    elif not (predictor := open_predictor(model, device)).explain:
        raise InputError(f"{option('explain')} needs a run folder or a model file.")

    drawn: list[tuple[Picture, Prediction]] = []
    sorter = None if sort is None else Sorter(Path(sort).expanduser(), predictor.classes)
    count = UnknownCount(predictor.spec.task.unknown_rate)
    with ExitStack() as stack, job("Predicting", len(inputs)) as advance:
        if csv is not None:
            paths = (picture for picture in inputs if isinstance(picture, str | os.PathLike))
            add = stack.enter_context(prediction_table(Path(csv), predictor.spec, paths, "error"))
        for picture, prediction in zip(
            inputs, predictor.stream(inputs, top=None if csv or plot else top), strict=True
        ):
            if csv is not None:
                add(prediction, prediction.error or "")
            if sorter:
                sorter.add(prediction)
            if prediction.error is None:
                count.add(prediction.unknown)
                if len(drawn) < MOST_PICTURES:
                    drawn.append((picture, prediction))
            advance(1)
            yield replace(
                prediction, probabilities=dict(islice(prediction.probabilities.items(), top))
            )

    for finding in about_drift(count):
        emit(Note(str(finding)))
    if sorter:
        emit(Note(sorter.describe()))
    if plot is not None and drawn:
        plot_predictions(Path(plot), predictor, drawn, explain)
        emit(Note(f"Drew {len(drawn)} of {len(inputs):,} in {plot}."))


def _to_sort(inputs: list[Picture], folder: PathLike) -> list[Picture]:
    """The folder may be inside an input, with the copies of an earlier call."""
    if not all(isinstance(one, str | os.PathLike) for one in inputs):
        raise InputError(f"{option('sort')} copies files, so it needs their paths.")
    copies = os.path.join(os.path.abspath(os.path.expanduser(folder)), "")
    return [one for one in inputs if not os.path.abspath(str(one)).startswith(copies)] or inputs


def _check_options(
    top: int | None, csv: PathLike | None, plot: PathLike | None, explain: bool
) -> None:
    if top is not None and top < 1:
        raise InputError(f"{option('top')} must be at least 1.")
    if explain and plot is None:
        raise InputError(
            f"{option('explain')} draws heat maps, so it needs {usage(plot='FILE.png')}."
        )
    if plot is not None:
        check_plot_path(Path(plot))
    if csv is not None:
        check_table_path(Path(csv))
