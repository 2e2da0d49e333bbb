"""`export --int8`: which of a run's images calibrate, choose and score the quantised graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import Split
from regraft.data.sampling import fairest_first
from regraft.errors import InputError
from regraft.inference.batches import Compute, batch_size, forward, milliseconds
from regraft.inference.runtime import onnx_predictor
from regraft.scoring.metrics import measure
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Rows
from regraft.workflows import outputs
from regraft.workflows.reopening import RunImages

if TYPE_CHECKING:
    import onnx

    from regraft.exporting.int8 import Validation

_SCORED_IMAGES = 2000


@dataclass(frozen=True)
class Figures:
    """`score` is accuracy, or for a multi-label model mean average precision."""

    bytes: int
    milliseconds: float
    score: float


@dataclass(frozen=True)
class Int8:
    """Before and after, on so many `images` of the split that the run reported on."""

    fp32: Figures
    int8: Figures
    split: str
    images: int


def quantise(
    model: "onnx.ModelProto", images: RunImages, samples: NDArray[np.uint8]
) -> tuple[bytes, Int8]:
    from regraft.exporting.int8 import CALIBRATION_IMAGES, to_int8

    calibration = images.sample(images.pixels.catalog.rows(Split.TRAIN), CALIBRATION_IMAGES)
    quantised = to_int8(model, images.pixels[calibration], _validation(images))
    return quantised, _before_and_after(model.SerializeToString(), quantised, images, samples)


def _validation(images: RunImages) -> "Validation":
    """The rows that the run's own choices were made on or, if it made none, training rows."""
    from regraft.exporting.int8 import VALIDATION_IMAGES, Validation

    if not (images.run / outputs.UNSEEN).is_file():
        rows = _of_each_class(images, images.pixels.catalog.rows(Split.TRAIN), VALIDATION_IMAGES)
        return Validation(images.pixels, rows, None)
    unseen = _stored(
        images, images.run / outputs.UNSEEN, partial(_of_each_class, images, most=VALIDATION_IMAGES)
    )
    return Validation(images.pixels, unseen.rows, unseen.logits)


def _of_each_class(images: RunImages, rows: Rows, most: int) -> Rows:
    """A sample in which the commonest classes make room, so that the rare ones are checked too."""
    rows = images.sample(rows, len(rows))
    return rows[fairest_first(images.pixels.catalog.labels[rows])[:most]]


def _before_and_after(
    original: bytes, quantised: bytes, images: RunImages, samples: NDArray[np.uint8]
) -> Int8:
    catalog, exact, rough = (
        images.pixels.catalog,
        onnx_predictor(original),
        onnx_predictor(quantised),
    )
    before = _stored(
        images, images.run / outputs.SCORES, partial(images.sample, most=_SCORED_IMAGES)
    )
    spec, is_out_of_fold = exact.spec, catalog.role == Role.OUT_OF_FOLD

    def logits_of(compute: Compute) -> Floats:
        return forward(compute, images.pixels, before.rows, batch_size(spec.framing), "Scoring")

    def figures(content: bytes, compute: Compute, logits: Floats) -> Figures:
        scores = Scores.of(spec.task, before.role, before.rows, before.labels, logits)
        return Figures(
            len(content), milliseconds(compute, samples), measure(scores, spec.classes).headline
        )

    logits = logits_of(rough.compute)
    if is_out_of_fold:  # the saved head has seen these rows: see `Validation`
        logits += before.logits - logits_of(exact.compute)
    return Int8(
        fp32=figures(original, exact.compute, before.logits),
        int8=figures(quantised, rough.compute, logits),
        split="out-of-fold" if is_out_of_fold else str(catalog.reports_on),
        images=len(before.rows),
    )


def _stored(images: RunImages, path: Path, sample: Callable[[Rows], Rows]) -> Scores:
    scores = outputs.read_scores(path, images.pixels.catalog.task, Role.USED_FOR_CHOICES)
    chosen = np.isin(scores.rows, sample(scores.rows))
    if not chosen.any():
        raise InputError(
            f"None of the images in {path} is in the data. Give the run's own with --data."
        )
    return Scores.of(
        scores.task, scores.role, scores.rows[chosen], scores.labels[chosen], scores.logits[chosen]
    )
