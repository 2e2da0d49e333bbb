"""The int8 export: as many layers in int8 as validation allows."""

import tempfile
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
from regraft.scoring.task import Floats, Rows, Task, indicators

CALIBRATION_IMAGES, VALIDATION_IMAGES = 64, 500

# Less than the point that may be lost, and few changed answers: both leave room for the luck of a
# few hundred images. A model that errs more has more answers on the edge, and may change more.
_MOST_LOST, _MOST_CHANGED = 0.008, 0.03
_MOST_RECALL_LOST = 0.1  # of any one class, and one image at least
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

    def logits_of(compute: Compute, name: str) -> Floats:
        return forward(compute, pixels, rows, batch_size(spec.framing), name)

    def scored(logits: Floats) -> Scores:
        labels = pixels.catalog.labels[rows]
        return Scores.of(spec.task, Role.USED_FOR_CHOICES, rows, labels, logits)

    exact = logits_of(original.compute, "Validating in float")
    before = scored(exact if validation.unseen is None else validation.unseen)
    with tempfile.TemporaryDirectory() as scratch:
        quantiser = Quantiser(model, calibration, Path(scratch))
        layers = len(quantiser.layers)
        for in_float in sorted({int(share * layers) for share in _SHARES_IN_FLOAT}):
            content = quantiser.quantised(in_float)
            error = logits_of(onnx_predictor(content).compute, "Validating in int8") - exact
            is_good, effect = _judged(before, scored(before.logits + error), spec)
            emit(Note(f"{layers - in_float} of {layers} layers in int8: {effect}."))
            if is_good:
                return content

    raise RegraftError(
        f"{spec.architecture.name} loses too much in int8, even with most layers in float, so "
        "nothing was written. Export without --int8, or train another --model."
    )


def _judged(before: Scores, after: Scores, spec: ModelSpec) -> tuple[bool, str]:
    """Whether int8 is close enough, and what it does. A rare class barely shows in the score."""
    old, new = (Task(spec.task.kind).decide(scores.probabilities) for scores in (before, after))
    changed, errors = (old != new).mean(), (old != before.labels).mean()
    lost = measure(before, spec.classes).headline - measure(after, spec.classes).headline
    effect = (
        f"on {len(old)} validation images {changed:.1%} of answers change, and the score by "
        f"{-100 * lost:+.1f} points"
    )

    truth = indicators(before.labels, len(spec.classes))
    found, still = (
        (truth & indicators(s.decisions, len(spec.classes))).sum(0) for s in (before, after)
    )
    harm = found - still - np.maximum(_MOST_RECALL_LOST * found, 1)
    if harm.max() > 0 and not spec.task.multi_label:
        return False, f"{effect}, but “{spec.classes[harm.argmax()]}” is found less often"
    return round(lost, 6) <= _MOST_LOST and changed <= _MOST_CHANGED * (1 + 10 * errors), effect
