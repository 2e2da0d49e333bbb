"""Augmentation of a whole batch on its device, with a different draw for each image."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from regraft.images.framing import Framing
from regraft.recipe.schema import Augment

# All the chance in one image's augmentation, as numbers from 0 to 1. Having its own, an image comes
# out the same however a batch is cut up among passes and devices.
DRAW = np.dtype(
    [
        *(
            (name, "f8")
            for name in ("rotate", "shear", "scale", "area", "aspect", "mirror", "flip")
        ),
        *((name, "f8") for name in ("brightness", "contrast", "saturation", "hue")),
        *((name, "f8", 2) for name in ("shift", "place")),
    ]
)
Draws = NDArray[Any]

_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def draws_for(count: int, random: np.random.Generator) -> Draws:
    return random.random(count * DRAW.itemsize // 8).view(DRAW)


def augment(images: Tensor, settings: Augment, framing: Framing, draws: Draws) -> Tensor:
    """From `uint8` in the recipe's `training_framing` to pixels of 0 to 255 in `framing`."""
    moves = settings.crop_area, settings.pad_crop, settings.rotate, settings.shear
    if any(moves) or settings.scale != (1, 1):
        images = _warp(images, _affine_maps(settings, framing, draws), framing, settings.fill)

    for name, axis in (("mirror", 3), ("flip", 2)):
        if getattr(settings, name):
            chosen = _like(draws[name], images).view(-1, 1, 1, 1) < 0.5
            images = torch.where(chosen, images.flip(axis), images)

    if settings.brightness or settings.contrast or settings.saturation or settings.hue:
        images = _jitter(images.float(), settings, draws)
    return images


def partners(count: int) -> list[int]:
    """Mixup blends neighbours, so a batch can be cut between any two pairs."""
    return [index ^ 1 if index ^ 1 < count else max(index - 1, 0) for index in range(count)]


def _affine_maps(settings: Augment, framing: Framing, draws: Draws) -> NDArray[np.float64]:
    """Every geometric change as one 2 × 3 map from output to input, each side running -1 to 1."""
    angle = np.radians(_either_way(settings.rotate, draws["rotate"]))
    shear = np.tan(np.radians(_either_way(settings.shear, draws["shear"])))
    cos, sin = np.cos(angle), np.sin(angle)
    in_pixels = np.array([[cos, cos * shear - sin], [sin, sin * shear + cos]]).transpose(2, 0, 1)
    in_pixels /= np.interp(draws["scale"], (0, 1), settings.scale)[:, None, None]

    half = np.array([framing.width, framing.height]) / 2
    linear = in_pixels * half / half[:, None]
    shift = np.rint(_either_way(settings.pad_crop + 0.5, draws["shift"])) / half
    if settings.crop_area:
        area = np.interp(draws["area"], (0, 1), settings.crop_area)[:, None]
        stretch = (4 / 3) ** np.outer(_either_way(0.5, draws["aspect"]), [1, -1])
        sides = np.minimum(np.sqrt(area) * stretch, 1)
        linear *= sides[:, :, None]
        shift = shift * sides + _either_way(1, draws["place"]) * (1 - sides)
    return np.concatenate([linear, shift[:, :, None]], axis=2)


def _warp(images: Tensor, maps: NDArray[np.float64], framing: Framing, fill: str) -> Tensor:
    size = [len(images), framing.channels, framing.height, framing.width]
    grid = F.affine_grid(_like(maps, images), size, align_corners=False)
    mode = "reflection" if fill == "reflect" else "zeros"
    warped = F.grid_sample(images.float(), grid, padding_mode=mode, align_corners=False)
    return _laid_out_as(images, warped)


def _jitter(images: Tensor, settings: Augment, draws: Draws) -> Tensor:
    """Brightness, contrast, saturation and hue are all linear, so they make one colour matrix."""
    count, channels = images.shape[:2]
    brightness = 1 + _either_way(settings.brightness, draws["brightness"])
    contrast = 1 + _either_way(settings.contrast, draws["contrast"])
    saturation = 1 + _either_way(settings.saturation, draws["saturation"])
    turn = 2 * np.pi * _either_way(settings.hue, draws["hue"])

    matrices, luma = np.ones((count, 1, 1)), np.ones(1)
    if channels == 3:
        cos, sin, zero = saturation * np.cos(turn), saturation * np.sin(turn), np.zeros(count)
        in_yiq = np.array([[zero + 1, zero, zero], [zero, cos, sin], [zero, -sin, cos]])
        matrices, luma = np.linalg.inv(_YIQ) @ in_yiq.transpose(2, 0, 1) @ _YIQ, _YIQ[0]

    pixels = images.permute(0, 2, 3, 1).flatten(1, 2)
    grey = pixels.mean(1) @ _like(luma, images) * _like(brightness * (1 - contrast), images)
    mixing = _like(matrices * (brightness * contrast)[:, None, None], images)
    jittered = torch.baddbmm(grey[:, None, None], pixels, mixing.mT).clamp_(0, 255)
    return _laid_out_as(images, jittered.unflatten(1, images.shape[2:]).permute(0, 3, 1, 2))


def _laid_out_as(given: Tensor, changed: Tensor) -> Tensor:
    layout = torch.contiguous_format if given.is_contiguous() else torch.channels_last
    return changed.contiguous(memory_format=layout)


def _either_way(most: float, draws: NDArray[np.float64]) -> NDArray[np.float64]:
    return most * (2 * draws - 1)


def _like(values: NDArray[np.float64], images: Tensor) -> Tensor:
    tensor = torch.from_numpy(values.astype(np.float32))
    return tensor.to(images.device, non_blocking=images.is_cuda)
