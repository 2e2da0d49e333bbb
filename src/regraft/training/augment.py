"""Augmentation of a whole batch on its device, with a different draw for each image."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from regraft.images.framing import Framing
from regraft.recipe.schema import Augment

_CROP_MARGIN = 8 / 7
_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])


def training_framing(framing: Framing, settings: Augment) -> Framing:
    """Random resized crops magnify, so they are cut from a frame with more pixels."""
    return framing.with_margin(_CROP_MARGIN) if settings.crop_area else framing


def augment(
    images: Tensor, settings: Augment, framing: Framing, random: np.random.Generator
) -> Tensor:
    """From `uint8` in `training_framing` to pixels of 0 to 255 in `framing`."""
    count = len(images)
    if (
        settings.crop_area
        or settings.pad_crop
        or settings.rotate
        or settings.shear
        or settings.scale != (1, 1)
    ):
        images = _warp(images, _affine_maps(count, settings, framing, random), framing)

    for enabled, axis in ((settings.mirror, 3), (settings.flip, 2)):
        if enabled:
            chosen = _like(random.random((count, 1, 1, 1)), images) < 0.5
            images = torch.where(chosen, images.flip(axis), images)

    if settings.brightness or settings.contrast or settings.saturation or settings.hue:
        images = _jitter(images.float(), settings, random)
    return images


def _affine_maps(
    count: int, settings: Augment, framing: Framing, random: np.random.Generator
) -> NDArray[np.float64]:
    """Every geometric change as one 2 × 3 map from output to input, each side running -1 to 1."""
    angle = np.radians(random.uniform(-settings.rotate, settings.rotate, count))
    shear = np.tan(np.radians(random.uniform(-settings.shear, settings.shear, count)))
    cos, sin = np.cos(angle), np.sin(angle)
    in_pixels = np.array([[cos, cos * shear - sin], [sin, sin * shear + cos]]).transpose(2, 0, 1)
    in_pixels /= random.uniform(*settings.scale, (count, 1, 1))

    half = np.array([framing.width, framing.height]) / 2
    linear = in_pixels * half / half[:, None]
    shift = random.integers(-settings.pad_crop, settings.pad_crop + 1, (count, 2)) / half
    if settings.crop_area:
        area = random.uniform(*settings.crop_area, (count, 1))
        stretch = (4 / 3) ** (random.uniform(-1, 1, (count, 1)) * [0.5, -0.5])
        sides = np.minimum(np.sqrt(area) * stretch, 1)
        linear *= sides[:, :, None]
        shift = shift * sides + random.uniform(-1, 1, (count, 2)) * (1 - sides)
    return np.concatenate([linear, shift[:, :, None]], axis=2)


def _warp(images: Tensor, maps: NDArray[np.float64], framing: Framing) -> Tensor:
    size = [len(images), framing.channels, framing.height, framing.width]
    grid = F.affine_grid(_like(maps, images), size, align_corners=False)
    warped = F.grid_sample(images.float(), grid, padding_mode="zeros", align_corners=False)
    return (
        warped if images.is_contiguous() else warped.contiguous(memory_format=torch.channels_last)
    )


def _jitter(images: Tensor, settings: Augment, random: np.random.Generator) -> Tensor:
    """Brightness, contrast, saturation and hue are all linear, so they make one colour matrix."""
    count, channels = images.shape[:2]
    amounts = settings.brightness, settings.contrast, settings.saturation
    brightness, contrast, saturation = (random.uniform(1 - a, 1 + a, count) for a in amounts)
    turn = 2 * np.pi * random.uniform(-settings.hue, settings.hue, count)

    matrices, luma = np.ones((count, 1, 1)), np.ones(1)
    if channels == 3:
        cos, sin, zero = saturation * np.cos(turn), saturation * np.sin(turn), np.zeros(count)
        in_yiq = np.array([[zero + 1, zero, zero], [zero, cos, sin], [zero, -sin, cos]])
        matrices, luma = np.linalg.inv(_YIQ) @ in_yiq.transpose(2, 0, 1) @ _YIQ, _YIQ[0]

    pixels = images.permute(0, 2, 3, 1).flatten(1, 2)
    grey = pixels.mean(1) @ _like(luma, images) * _like(brightness * (1 - contrast), images)
    mixing = _like(matrices * (brightness * contrast)[:, None, None], images)
    jittered = torch.baddbmm(grey[:, None, None], pixels, mixing.mT).clamp_(0, 255)
    return jittered.unflatten(1, images.shape[2:]).permute(0, 3, 1, 2)


def _like(values: NDArray[np.float64], images: Tensor) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(images.device)
