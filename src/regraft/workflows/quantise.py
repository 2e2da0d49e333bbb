"""`export --int8`: which of a run's images calibrate, choose and score the quantised graph."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import Split
from regraft.errors import InputError
from regraft.inference.batches import Compute, batch_size, forward
from regraft.inference.runtime import onnx_predictor
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats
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
        return Validation(
            images.pixels,
            images.sample(images.pixels.catalog.rows(Split.TRAIN), VALIDATION_IMAGES),
            None,
        )
    unseen = _stored(images, images.run / outputs.UNSEEN, VALIDATION_IMAGES)
    return Validation(images.pixels, unseen.rows, unseen.logits)


def _before_and_after(
    original: bytes, quantised: bytes, images: RunImages, samples: NDArray[np.uint8]
) -> Int8:
    from regraft.exporting.int8 import headline_figure, milliseconds

    catalog, (exact, rough) = images.pixels.catalog, map(onnx_predictor, (original, quantised))
    spec, before = exact.spec, _stored(images, images.run / outputs.SCORES, _SCORED_IMAGES)

    def logits_of(compute: Compute) -> Floats:
        return forward(compute, images.pixels, before.rows, batch_size(spec.framing), "Scoring")

    logits = logits_of(rough.compute)
    if catalog.role == Role.OUT_OF_FOLD:  # the saved head has seen these rows: see `Validation`
        logits += before.logits - logits_of(exact.compute)
    scores = (
        Scores.of(spec.task, before.role, before.rows, before.labels, x)
        for x in (before.logits, logits)
    )
    fp32, int8 = (
        Figures(
            len(content), milliseconds(predictor.compute, samples), headline_figure(scored, spec)
        )
        for content, predictor, scored in zip(
            (original, quantised), (exact, rough), scores, strict=True
        )
    )
    return Int8(
        fp32,
        int8,
        "out-of-fold" if catalog.role == Role.OUT_OF_FOLD else str(catalog.reports_on),
        len(before.rows),
    )


def _stored(images: RunImages, path: Path, most: int) -> Scores:
    scores = outputs.read_scores(path, images.pixels.catalog.task, Role.USED_FOR_CHOICES)
    chosen = np.isin(scores.rows, images.sample(scores.rows, most))
    if not chosen.any():
        raise InputError(
            f"None of the images in {path} is in the data. Give the run's own with --data."
        )
    return Scores.of(
        scores.task, scores.role, scores.rows[chosen], scores.labels[chosen], scores.logits[chosen]
    )
