"""The int8 export: as many layers in int8 as validation allows."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from regraft.data.pixels import Pixels
from regraft.errors import RegraftError
from regraft.events import Note, emit
from regraft.exporting.quantising import Quantiser
from regraft.inference.batches import Compute, batch_size, forward
from regraft.inference.runtime import onnx_predictor
from regraft.inference.spec import ModelSpec
from regraft.scoring.metrics import measure
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Rows, Task

CALIBRATION_IMAGES, VALIDATION_IMAGES = 64, 500

# Less than the point that may be lost, and few changed answers: both leave room for the luck of a
# few hundred images. A model that errs more has more answers on the edge, and may change more.
_MOST_LOST, _MOST_CHANGED = 0.008, 0.03
_SHARES_IN_FLOAT = (0, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85)


@dataclass(frozen=True)
class Validation:
    """Rows to try a graph on. `unseen` has logits for them from a model not fitted to them.

    A probe has learned all its training rows and gets them right by a wide margin, which would
    hide int8's errors. So those errors are added to its out-of-fold logits instead.
    """

    pixels: Pixels
    rows: Rows
    unseen: Floats | None


def to_int8(
    model: onnx.ModelProto, calibration: NDArray[np.uint8], validation: Validation
) -> bytes:
    original = onnx_predictor(model.SerializeToString())
    spec, pixels, rows = original.spec, validation.pixels, validation.rows

    plain = Task(spec.task.kind)

    def logits_of(compute: Compute, name: str) -> Floats:
        return forward(compute, pixels, rows, batch_size(spec.framing), name)

    def scored(logits: Floats) -> Scores:
        return Scores.of(
            spec.task, Role.USED_FOR_CHOICES, rows, pixels.catalog.labels[rows], logits
        )

    exact = logits_of(original.compute, "Validating in float")
    before = scored(exact if validation.unseen is None else validation.unseen)
    errors = (plain.decide(before.probabilities) != before.labels).mean()
    with tempfile.TemporaryDirectory() as scratch:
        quantiser = Quantiser(model, calibration, Path(scratch))
        layers = len(quantiser.layers)
        for in_float in sorted({int(share * layers) for share in _SHARES_IN_FLOAT}):
            content = quantiser.quantised(in_float)
            after = scored(
                before.logits
                + logits_of(onnx_predictor(content).compute, "Validating in int8")
                - exact
            )
            lost, changed = (
                headline_figure(before, spec) - headline_figure(after, spec),
                (plain.decide(before.probabilities) != plain.decide(after.probabilities)).mean(),
            )
            emit(
                Note(
                    f"{layers - in_float} of {layers} layers in int8: on {len(rows)} validation "
                    f"images {changed:.1%} of answers change, and the score by {-100 * lost:+.1f} "
                    "points."
                )
            )
            if round(lost, 6) <= _MOST_LOST and changed <= _MOST_CHANGED * (1 + 10 * errors):
                return content

    raise RegraftError(
        f"{spec.architecture.name} loses too much in int8, even with most layers in float, so "
        "nothing was written. Export without --int8, or train another --model."
    )


def headline_figure(scores: Scores, spec: ModelSpec) -> float:
    """Accuracy, or for a multi-label model mean average precision."""
    return (
        measure(scores, spec.classes).mean_average_precision
        if spec.task.multi_label
        else scores.accuracy
    )


def milliseconds(compute: Compute, pixels: NDArray[np.uint8]) -> float:
    """The median time for one image alone."""
    times = []
    for image in np.resize(pixels, (11, *pixels.shape[1:])):
        start = time.perf_counter()
        compute(image[None])
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))
