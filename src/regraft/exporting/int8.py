"""The int8 export: as many layers in int8 as validation allows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import Split
from regraft.data.sampling import round_robin_order
from regraft.errors import InputError, RegraftError
from regraft.events import Note, emit
from regraft.exporting.exporter import Int8, Measured, RunImages
from regraft.flags import option
from regraft.inference.batches import batch_size, forward, logits_and_novelty, milliseconds
from regraft.inference.predictor import Predictor
from regraft.inference.spec import ModelSpec
from regraft.scoring.metrics import compute_metrics
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import UNKNOWN_ABOVE, Floats, Rows, indicators

NOVELTY_WEIGHTS = "novelty.weights"  # ends the name of the constant that scales the novelty

_CALIBRATION_IMAGES, _VALIDATION_IMAGES, _SCORED_IMAGES = 64, 500, 2000

# Less than the point that may be lost, and few changed answers: both leave room for the luck of a
# few hundred images. A model that errs more has more answers on the edge, and may change more.
_MOST_LOST, _MOST_CHANGED = 0.008, 0.03
_MOST_RECALL_LOST = 0.1  # of any one class, and one image at least
_MOST_NOVELTY_ERROR, _FEWEST_NOVEL = 0.05, 10


@dataclass(frozen=True)
class Rounding:
    """How one format's files are run and turned to int8."""

    predictor: Callable[[bytes], Predictor]
    # From a file and images to calibrate on: what is in int8 and the new file, most in int8 first.
    tries: Callable[[bytes, NDArray[np.uint8]], Iterator[tuple[str, bytes]]]
    with_novelty_scaled: Callable[[bytes, float], bytes]


def quantise(
    content: bytes, rounding: Rounding, images: RunImages, samples: NDArray[np.uint8]
) -> tuple[bytes, Int8]:
    """The int8 file, and how it compares with `content` on the images that the run reported on."""
    original, catalog = rounding.predictor(content), images.pixels.catalog
    quantised = _to_int8(content, rounding, original, images)
    rounded, spec = rounding.predictor(quantised), original.spec
    before = _part_of(images.reported, images.sample(images.reported.rows, _SCORED_IMAGES))

    def measured(content: bytes, predictor: Predictor, logits: Floats) -> Measured:
        scores = catalog.scores(before.rows, logits, task=spec.task)
        latency = milliseconds(predictor.compute, samples)
        return Measured(len(content), latency, compute_metrics(scores, spec.classes).headline)

    logits, novelty = _outputs(rounded, images, before.rows, "Scoring")
    is_out_of_fold = catalog.role == Role.OUT_OF_FOLD
    if is_out_of_fold:  # the saved head has seen these rows, as in `_to_int8`
        exact, exact_novelty = _outputs(original, images, before.rows, "Scoring")
        logits += before.logits - exact
        novelty += (0 if before.novelty is None else before.novelty) - exact_novelty
    agreement = float(np.mean((novelty > UNKNOWN_ABOVE) == before.unknown))
    return quantised, Int8(
        fp32=measured(content, original, before.logits),
        int8=measured(quantised, rounded, logits),
        split="out-of-fold" if is_out_of_fold else str(catalog.reports_on),
        images=len(before.rows),
        unknown_agreement=agreement if spec.novelty else None,
    )


def _to_int8(content: bytes, rounding: Rounding, original: Predictor, images: RunImages) -> bytes:
    """Each try is judged on the rows that the run made its choices on, or else on training rows.

    A probe has learned all its training rows and gets them right by a wide margin, which would
    hide int8's errors. So those errors are added to its out-of-fold logits instead.
    """
    spec, catalog, unseen = original.spec, images.pixels.catalog, images.unseen
    rows = unseen.rows if unseen else catalog.rows(Split.TRAIN)
    rows = images.sample(rows, len(rows))
    rows = rows[round_robin_order(catalog.labels[rows])[:_VALIDATION_IMAGES]]  # rare classes too
    if unseen:
        unseen = _part_of(unseen, rows)
        rows = unseen.rows

    exact, novelty = _outputs(original, images, rows, "Validating in float")
    before = catalog.scores(rows, unseen.logits if unseen else exact, task=spec.task)
    for layers, tried in rounding.tries(content, images.for_calibration(_CALIBRATION_IMAGES)):
        logits, rounded = _outputs(rounding.predictor(tried), images, rows, "Validating in int8")
        after = catalog.scores(rows, before.logits + logits - exact, task=spec.task)
        is_good, effect = _judged(before, after, spec)
        if spec.novelty:
            factor, error = _novelty_correction(novelty, rounded)
            is_good &= error <= _MOST_NOVELTY_ERROR
            effect += f"; the novelty moves by {error:.2f}"
        emit(Note(f"{layers} in int8: {effect}."))
        if is_good:
            return rounding.with_novelty_scaled(tried, factor) if spec.novelty else tried

    raise RegraftError(
        f"{spec.architecture.name} loses too much in int8, so nothing was written. Export without "
        f"{option('int8')}, or train another {option('model')}."
    )


def _outputs(
    predictor: Predictor, images: RunImages, rows: Rows, job: str
) -> tuple[Floats, Floats]:
    size = batch_size(predictor.spec.framing)
    return logits_and_novelty(forward(predictor.compute, images.pixels, rows, size, job))


def _novelty_correction(exact: Floats, rounded: Floats) -> tuple[float, float]:
    """A factor that takes out what rounding adds to the novelty, and the mean error that is left.

    Both are from the most novel images, as only those are near the threshold.
    """
    highest = np.argsort(-(exact + rounded))[: max(len(exact) // 10, _FEWEST_NOVEL)]
    factor = float(np.median(exact[highest] / rounded[highest]))
    return factor, float(np.abs(factor * rounded[highest] - exact[highest]).mean())


def _part_of(scores: Scores, rows: Rows) -> Scores:
    if not len(rows):
        raise InputError(
            "None of the images that the run was scored on is in the data. Give the run's own "
            f"with {option('data')}."
        )
    return scores.take(np.isin(scores.rows, rows))


def _judged(before: Scores, after: Scores, spec: ModelSpec) -> tuple[bool, str]:
    """Whether int8 is close enough, and what it does. A rare class barely shows in the score."""
    old, new = (
        spec.task.without_thresholds.decide(scores.probabilities) for scores in (before, after)
    )
    changed, errors = (old != new).mean(), (old != before.labels).mean()
    lost = (
        compute_metrics(before, spec.classes).headline
        - compute_metrics(after, spec.classes).headline
    )
    effect = (
        f"on {len(old)} validation images {changed:.1%} of predictions change, and the score by "
        f"{-100 * lost:+z.1f} points"
    )

    truth = indicators(before.labels, len(spec.classes))
    found, still = (
        (truth & indicators(s.decisions, len(spec.classes))).sum(0) for s in (before, after)
    )
    harm = found - still - np.maximum(_MOST_RECALL_LOST * found, 1)
    if harm.max() > 0:
        return False, f"{effect}, but “{spec.classes[harm.argmax()]}” is found less often"
    is_stable = bool(changed <= _MOST_CHANGED * (1 + 10 * errors))
    if round(lost * len(old), 6) <= 1:  # one image is luck, so the probabilities decide
        lost = min(lost, float((before.probabilities - after.probabilities)[truth].mean()))
    return round(lost, 6) <= _MOST_LOST and is_stable, effect
