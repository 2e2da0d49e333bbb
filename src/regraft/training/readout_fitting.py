"""Fitting a model's readout to a few training images, before any stage reads through it."""

import math

import torch

from regraft.data.catalog import Catalog
from regraft.data.splits import training_side
from regraft.inference.batches import batch_size
from regraft.networks.classifier import Classifier
from regraft.runtime.frozen import frozen_copy, scoring_device
from regraft.scoring.task import Rows
from regraft.training.context import Context

_IMAGES, _FEWEST_IMAGES, _MOST_PIXELS, _MOST_PLACES = 128, 8, 4_000_000, 40_000


def readout_rows(catalog: Catalog, seed: int) -> Rows:
    """Chosen by content, so that a trial and the run that follows it share cached features."""
    rows = training_side(catalog, seed)
    return rows[catalog.digests[rows].argsort(kind="stable")[:_IMAGES]]


def readout_images(pixels: int) -> int:
    """How many images of this size a readout is fitted to."""
    return min(max(_MOST_PIXELS // pixels, _FEWEST_IMAGES), _IMAGES)


def fit_readout(classifier: Classifier, context: Context, rows: Rows) -> None:
    """On as many of `rows` as it takes. One that an earlier run has fitted stays as it is."""
    readout, framing = classifier.backbone.readout, classifier.spec.framing
    if readout is None or readout.is_fitted:
        return
    device = scoring_device(classifier.backbone, context.device)
    frozen = frozen_copy(device.place(classifier).backbone, device)
    rows = rows[: readout_images(framing.height * framing.width)]

    def places(pixels: torch.Tensor) -> torch.Tensor:
        _, tapped = frozen.maps(classifier.normalise(pixels), classifier.spec.architecture.taps)
        found = readout.places(frozen.readout_map(tapped))
        return found.flatten(0, 2)[
            :: math.ceil(len(rows) * found[0, ..., 0].numel() / _MOST_PLACES)
        ]

    compute, size = device.computing(places), batch_size(framing)
    batches = (context.pixels[rows[start : start + size]] for start in range(0, len(rows), size))
    sample = torch.cat([torch.from_numpy(compute(pixels)) for pixels in batches])
    readout.fit(device.group.broadcast(sample))
