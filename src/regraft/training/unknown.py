"""Teaching a finished model what its training images are like, so that others are unknown."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from regraft.data.catalog import Catalog
from regraft.data.sampling import round_robin_order
from regraft.events import Note, emit
from regraft.inference.batches import batch_size, forward
from regraft.inference.onnx_runtime import channels_first
from regraft.inference.spec import NoveltyShape
from regraft.networks.classifier import Classifier
from regraft.networks.novelty import novelty_features
from regraft.networks.registry import CUSTOM
from regraft.probing.probe import EXTRACTING, folds_of
from regraft.recipe.targets import TARGETS, Target
from regraft.runtime.features import Features
from regraft.scoring.novelty import Detector, roughness
from regraft.scoring.novelty_fitting import (
    MOST_FITTED,
    fit_detector,
    out_of_fold_distances,
    part_weights,
)
from regraft.scoring.novelty_thresholds import (
    far_strays,
    in_tiny_class,
    most_roughness,
    threshold_for,
)
from regraft.scoring.scores import Role
from regraft.scoring.task import Floats, Rows
from regraft.training.context import Context
from regraft.training.readout_fitting import readout_rows

MOST_EXTRACTED = 600  # training images, where their features take another pass
COMPARED_IMAGES = 14  # that are enough to show what rounding does to the features

_MOST_CACHED, _MOST_FRESH, _ENOUGH_GROUPS = 2000, 200, 30
_FEWEST_FOLDS, _MOST_FOLDS = 4, 10
_AXIS_ROWS = 50  # one row in so many is enough to give a Gaussian an axis
_MOST_WIDTH, _GRID_WIDTH = 8192, 1024


@dataclass(frozen=True)
class _Sample:
    """Some rows, and what a Detector reads of them."""

    rows: Rows
    is_fresh: NDArray[np.bool_]  # a tuned backbone has learned from the other rows only
    features: Floats
    roughness: Floats
    exact: Floats  # the features of the first few rows as `predict` gets them, if those differ


def learn_unknown(classifier: Classifier, context: Context) -> dict[int, float]:
    """Give the classifier its novelty layer. Returns the novelty of some rows, out of fold."""
    rate, catalog = context.plan.decisions.unknown_rate, context.catalog
    if not rate:
        return {}
    shape = novelty_shape(classifier, context.plan.target)
    sample = _sample(classifier, context, shape)
    fitted = context.device.group.on_main(_fit, sample, shape, catalog, rate, context.plan.seed)
    if fitted is None:
        emit(Note('There are too few different images to tell which others are "unknown".'))
        return {}
    if (groups := len(np.unique(catalog.groups[sample.rows]))) < _ENOUGH_GROUPS:
        few = f"With only {groups} different images or groups"
        emit(Note(f'{few}, many unrelated images will get a label and not be "unknown".'))

    detector, final_weight, novelty = fitted
    shape = shape.model_copy(update={"axes": detector.axes.shape[1]})
    classifier.set_novelty(shape, detector, final_weight, rate)
    return dict(zip(sample.rows.tolist(), novelty.tolist(), strict=True))


def novelty_shape(classifier: Classifier, target: Target) -> NoveltyShape:
    """Every depth, even if the head reads none; but only what the target can give."""
    readout = classifier.spec.architecture.readout
    taps = classifier.readable_taps if TARGETS[target].takes_any_head else ()
    widths = classifier.backbone.widths(taps)
    if not taps:  # the user's own network may give a whole map
        return NoveltyShape(widths=(min(widths[0], _MOST_WIDTH),))
    if readout is None or readout.patches:
        return NoveltyShape(taps=taps, widths=tuple(widths[:-1] if readout else widths))
    cells = widths[-1] // readout.channels
    read = cells * min(max(_GRID_WIDTH // cells, 1), readout.channels)
    return NoveltyShape(taps=taps, widths=(*widths[:-1], read), grid=(cells, readout.channels))


def _sample(classifier: Classifier, context: Context, shape: NoveltyShape) -> _Sample:
    catalog, plan, architecture = context.catalog, context.plan, classifier.spec.architecture
    was_probed = not all(stage.trains for stage in plan.stages)
    is_cached = was_probed and not architecture.tuned and architecture.name != CUSTOM
    most = _MOST_CACHED if is_cached else MOST_EXTRACTED
    fresh = catalog.choice_rows if architecture.tuned else catalog.rows()
    rows = _mixed(np.setdiff1d(catalog.training_rows, fresh), catalog)
    rows = rows if catalog.role == Role.OUT_OF_FOLD else rows[:most]  # then all are scored

    compared = readout_rows(catalog, plan.seed)[:COMPARED_IMAGES]
    compared = compared[~np.isin(compared, fresh)]
    rows = np.concatenate(
        [compared, rows[~np.isin(rows, compared)], _mixed(fresh, catalog)[:_MOST_FRESH]]
    )

    def read(features: Features, rows: Rows) -> Floats:
        values = np.empty((len(rows), sum(shape.widths)), np.float32)
        for place, chunk in features.chunks(rows, EXTRACTING):
            values[place] = novelty_features(torch.from_numpy(chunk), shape).numpy()
        return values

    is_rounded = plan.precision != "fp32" or (plan.int8_features and is_cached)
    in_fp32 = replace(context, device=replace(context.device, precision="fp32"))
    return _Sample(
        rows,
        np.isin(rows, fresh),
        read(context.features(classifier, exact=not is_cached), rows),
        _roughness(context, rows),
        read(in_fp32.features(classifier, exact=True), compared if is_rounded else compared[:0]),
    )


def _roughness(context: Context, rows: Rows) -> Floats:
    def compute(pixels: NDArray[np.uint8]) -> Floats:
        return roughness(channels_first(pixels))

    return forward(
        compute, context.pixels, rows, batch_size(context.plan.framing), "Measuring roughness"
    )


def _mixed(rows: Rows, catalog: Catalog) -> Rows:
    """In an order that depends only on their content, and begins with every class."""
    rows = rows[catalog.digests[rows].argsort(kind="stable")]
    return rows[round_robin_order(catalog.labels[rows], keep_mix=True)] if len(rows) else rows


def _fit(
    sample: _Sample, shape: NoveltyShape, catalog: Catalog, rate: float, seed: int
) -> tuple[Detector, float, Floats] | None:
    """The Detector, its weight for the final features alone, and each row's novelty."""
    labels, groups = catalog.labels[sample.rows], catalog.groups[sample.rows]
    roughest = most_roughness(sample.roughness, labels, rate)
    # With few rows, a Gaussian that lacks a quarter of them overstates distances by a tenth.
    count = min(max(_MOST_CACHED // len(labels), _FEWEST_FOLDS), _MOST_FOLDS)
    is_smooth, folds = sample.roughness <= roughest, folds_of(catalog, sample.rows, count, seed)
    may_fit, compared = is_smooth & ~sample.is_fresh, len(sample.exact)
    if len(np.unique(folds[may_fit])) < 2:
        return None

    distances = out_of_fold_distances(
        np.concatenate([sample.features, sample.exact]),
        shape.widths,
        np.concatenate([folds, folds[:compared]]),
        np.concatenate([may_fit, np.zeros(compared, bool)]),
    )

    def scaled(weights: Floats) -> tuple[Floats, Floats]:
        """These weights and the scores that they give, over their threshold."""
        scores, exact = np.split(distances @ weights, [len(labels)])
        rounding = np.median(exact / scores[:compared]) if compared else 1.0
        if sample.is_fresh.any():  # images that a network learned from lie closer together
            shrinking = np.median(scores[sample.is_fresh]) / np.median(scores[may_fit])
            scores[~sample.is_fresh] *= max(float(shrinking), 1)
        threshold = threshold_for(scores[is_smooth], labels[is_smooth], groups[is_smooth], rate)
        return weights / threshold / max(float(rounding), 1), scores / threshold

    weights, novelty = scaled(part_weights(distances[: len(labels)], bool(shape.grid)))
    final_weights, _ = scaled(np.eye(len(weights))[0])
    # A stray is left out. But if it is all that shows its class, it is given an axis of its own.
    copies = np.where(far_strays(novelty, labels, groups), 0, 1)
    copies[in_tiny_class(labels) & (novelty > 1)] = 1 + min(len(labels), MOST_FITTED) // _AXIS_ROWS
    detector = fit_detector(sample.features.repeat(may_fit * copies, axis=0), shape.widths)
    detector = detector._replace(weights=weights, most_roughness=roughest)
    return detector, float(final_weights[0]), np.maximum(novelty, sample.roughness / roughest)
