"""`predict`: labels for new pictures."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.events import job
from regraft.images.decoding import Picture
from regraft.inference.predictor import Prediction, expand
from regraft.inference.spreadsheet import prediction_table
from regraft.storage import PathLike
from regraft.workflows.load import load


def predict(
    model: PathLike,
    pictures: Picture | Iterable[Picture],
    *,
    top: int | None = None,
    csv: PathLike | None = None,
    device: str | None = None,
    progress: bool = True,
) -> list[Prediction]:
    """One Prediction a picture, in order; one that cannot be read has its `error` set.

    Pictures are paths, folders, Pillow images or RGB arrays. `top` keeps only so many of each
    one's probabilities, and `csv` writes them as a table too. To predict again and again, `load`
    the model once instead.

    >>> regraft.predict("runs/photos-1", "new/")[0].label  # doctest: +SKIP
    'cat'
    """
    with showing_progress(progress):
        return list(predictions(model, pictures, top=top, csv=csv, device=device))


def predictions(
    model: PathLike,
    pictures: Picture | Iterable[Picture],
    *,
    top: int | None = None,
    csv: PathLike | None = None,
    device: str | None = None,
) -> Iterator[Prediction]:
    """As `predict`, one at a time."""
    if top is not None and top < 1:
        raise InputError("--top must be at least 1.")
    if csv is not None and Path(csv).suffix.lower() != ".csv":  # as in --csv *.jpg
        raise InputError(f'--csv takes the name of a .csv file to write, not "{csv}".')
    inputs = list(expand(_matches(pictures)))
    if not inputs:
        raise InputError("There are no images to predict on.")

    predictor = load(model, device=device)
    with ExitStack() as stack, job("Predicting", len(inputs)) as advance:
        if csv is not None:
            paths = (picture for picture in inputs if isinstance(picture, str | os.PathLike))
            add = stack.enter_context(prediction_table(Path(csv), predictor.spec, paths, "error"))
        for prediction in predictor.stream(inputs, top=top):
            if csv is not None:
                add(prediction, prediction.error or "")
            advance(1)
            yield prediction


def _matches(pictures: Picture | Iterable[Picture]) -> Iterator[Picture]:
    """Expand wildcards, which no shell has done for Python."""
    for picture in expand(pictures):
        if isinstance(picture, str) and not os.path.exists(picture):
            yield from sorted(glob.glob(picture)) or [picture]
        else:
            yield picture
