"""What training would see, and what a trained model looks at, as plain arrays."""

import numpy as np
import torch
from numpy.typing import NDArray

from regraft.data.listing import Split
from regraft.data.pixels import Pixels
from regraft.errors import InputError
from regraft.networks.classifier import Classifier
from regraft.networks.heatmaps import heat_maps
from regraft.scoring.task import Floats, Rows
from regraft.training.augment import augment, draws_for
from regraft.training.devices import Device
from regraft.training.workspace import Workspace


def augmented_batch(space: Workspace, size: int = 32) -> tuple[Rows, NDArray[np.uint8]]:
    """Random training rows, and their pixels after the recipe's augmentation."""
    random = np.random.default_rng(space.recipe.seed)
    settings, framing = space.recipe.augment, space.pixels.framing
    rows = np.resize(random.permutation(space.catalog.rows(Split.TRAIN)), size)
    pixels = torch.from_numpy(Pixels(space.catalog, space.recipe.training_framing)[rows])
    images = augment(pixels.permute(0, 3, 1, 2), settings, framing, draws_for(size, random))
    return rows, images.permute(0, 2, 3, 1).float().round().byte().numpy()


def explain(
    classifier: Classifier, device: Device, pixels: NDArray[np.uint8], classes: Rows
) -> Floats:
    """Heat maps from a classifier that is on `device`."""
    try:
        with device.autocast():
            maps = heat_maps(classifier, device.images(pixels), device.upload(classes))
        return maps.cpu().numpy()
    except (RuntimeError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{classifier.backbone.name} has no heat maps: {error}") from error
