"""A pilot: how well a backbone's frozen features suit the data, from a few hundred images."""

from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray

from regraft.data.dealing import deal
from regraft.data.listing import Listing, content_of
from regraft.data.parallel import in_threads
from regraft.errors import UnreadableImage
from regraft.images.framing import Framing
from regraft.inference.batches import batch_size
from regraft.inference.spec import Architecture
from regraft.networks.backbone import build_backbone
from regraft.networks.zoo import Entry, published_weights
from regraft.recipe.schema import Probe
from regraft.scoring.calibration import calibrated_loss
from regraft.scoring.task import Task
from regraft.training.devices import Device
from regraft.training.freezing import frozen_copy
from regraft.training.linear import Problem, best_head

_QUICK = Probe(depth_weights=(0, 1), penalties=(0.01,))


def pilot_loss(entry: Entry, framing: Framing, sample: Listing, device: Device) -> float:
    """The cross-validated loss of a probe on `sample`."""

    def framed(row: int) -> NDArray[np.uint8]:
        with suppress(UnreadableImage):  # the scan names it
            return framing(content_of(sample.items[row]))
        return np.zeros(framing.shape, np.uint8)

    backbone = build_backbone(
        Architecture(name=entry.architecture), framing, published_weights(entry)
    )
    frozen, taps = frozen_copy(backbone, device), backbone.default_taps
    mean, std = (
        device.upload(np.array(v, np.float32)).view(-1, 1, 1) for v in (entry.mean, entry.std)
    )
    compute = device.computing(
        lambda images: torch.cat(frozen((images / 255 - mean) / std, taps), 1)
    )

    pixels, size = np.stack(list(in_threads(framed, range(len(sample))))), batch_size(framing)
    features = np.concatenate([compute(pixels[i : i + size]) for i in range(0, len(pixels), size)])
    task, classes = (
        Task("multi-label" if sample.multi_label else "single-label"),
        len(sample.classes),
    )
    folds = deal(sample.labels, np.arange(len(sample)), [0.2] * 5, seed=0)
    problem = Problem(features, backbone.widths(taps), sample.labels, task, classes, folds)
    head = best_head(problem, _QUICK, np.zeros(classes), seed=0)
    if not len(head.held_rows):
        return float("nan")
    return calibrated_loss(task, head.held_logits, sample.labels[head.held_rows])
