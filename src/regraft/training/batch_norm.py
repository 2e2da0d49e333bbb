"""Precise batch norm (Wu and Johnson, arXiv 2105.07576): statistics measured on fixed weights.

Running averages lag behind the weights in a short run, and describe augmented images.
"""

import numpy as np
import torch

from regraft.data.listing import Split
from regraft.networks.classifier import Classifier
from regraft.runtime.torch_private import BatchNorm
from regraft.training.context import Context
from regraft.training.loader import batches

MEASURED_IMAGES = 128


@torch.no_grad()
def measure_statistics(
    model: Classifier, norms: list[BatchNorm], batch_size: int, context: Context
) -> None:
    """Of these layers of the model, on plain training images. It is left in evaluation mode."""
    device, random = context.device, np.random.default_rng(context.plan.seed)
    rows = random.permutation(context.catalog.rows(Split.TRAIN))[:MEASURED_IMAGES]
    momenta = [norm.momentum for norm in norms]
    model.eval()
    for part in batches(len(rows), batch_size) if norms else ():
        for norm in norms:  # an average in which each image counts the same
            norm.train().momentum = (part.stop - part.start) / part.stop
        with device.autocast():
            model(device.images(context.pixels[rows[part]]))
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.eval().momentum = momentum
