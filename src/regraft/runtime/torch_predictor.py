"""A Predictor that runs on torch, and its heat maps."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from regraft.errors import InputError
from regraft.inference.predictor import Predictor
from regraft.networks.classifier import Classifier
from regraft.networks.heatmaps import heat_maps
from regraft.runtime.devices import Device
from regraft.runtime.frozen import frozen_copy
from regraft.runtime.memory import WithinMemory
from regraft.scoring.task import Floats, Rows


def torch_predictor(classifier: Classifier, device: Device) -> Predictor:
    frozen = frozen_copy(device.place(classifier).backbone, device)
    compute = device.computing(
        lambda pixels: torch.column_stack(classifier.logits_and_novelty(pixels, through=frozen))
    )
    return Predictor(classifier.spec, compute, partial(explain, classifier, device))


def explain(
    classifier: Classifier, device: Device, pixels: NDArray[np.uint8], classes: Rows
) -> Floats:
    """Heat maps from a classifier that is on `device`."""

    def compute(pixels: NDArray[np.uint8], classes: Rows) -> Floats:
        with device.autocast():
            maps = heat_maps(classifier, device.images(pixels), device.upload(classes))
        return maps.cpu().numpy()

    try:
        return WithinMemory(compute, device.where)(pixels, classes)
    except (RuntimeError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{classifier.backbone.name} has no heat maps: {error}") from error
