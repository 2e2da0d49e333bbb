"""Appearance: a few numbers that change little when an image is turned, mirrored, cropped or lit.

They describe the distribution of colour, relative brightness and edge strength near the centre.
No network is needed, so every command finds the same related images, offline and without torch.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regraft.images.decoding import Size

_SIDE, _WAVES, _QUANTILES = 24, 32, 6

_BAR_LEVELS = 16
_USUAL_COLOUR, _USUAL_CONTRAST, _LEAST, _DAMPING = 0.1, 0.3, 0.01, 0.3

HISTOGRAM = 2 * _WAVES  # the width of its first part
WIDTH = HISTOGRAM + 2 * 6 * _QUANTILES

Box = tuple[float, float, float, float]

_radius = np.hypot(*(np.mgrid[1 : _SIDE - 1, 1 : _SIDE - 1] - (_SIDE - 1) / 2)).ravel() / _SIDE
_DISC = np.argsort(_radius, kind="stable")[: np.count_nonzero(_radius < 0.47)]  # centre first
_WEIGHTS = np.exp(-((_radius[_DISC] / 0.35) ** 2)).astype(np.float32)
_WEIGHTS /= _WEIGHTS.sum()
_RINGS = slice(len(_DISC) // 3), slice(len(_DISC) // 5, None)
_LOGS = np.log(np.arange(256, dtype=np.float32) + 8)
# From log RGB to: red and blue against green, their sum and difference, and brightness.
_MIX = np.array([[1, -1, 0], [0, -1, 1], [1, -2, 1], [1, 0, -1], [1 / 3] * 3], np.float32)
# Stored runs hold appearances, so these come from the generator whose stream NumPy never changes.
_FREQUENCIES = np.random.RandomState(0).normal(size=(_WAVES, 6)) * [9, 9, 0, 0, 2.25, 0.9]
_FREQUENCIES = _FREQUENCIES.astype(np.float32)


def appearance(image: Image.Image) -> NDArray[np.float16]:
    """A smooth joint histogram, as random Fourier features; then quantiles in two rings."""
    small = _small(image, None)
    if box := _inside_bars(small, image.size):
        small = _small(image, box)
    planes = (_MIX @ _LOGS[small].reshape(-1, 3).T).reshape(-1, _SIDE, _SIDE)
    light = planes[-1]
    edges = np.hypot(light[2:, 1:-1] - light[:-2, 1:-1], light[1:-1, 2:] - light[1:-1, :-2])
    planes = np.concatenate([planes[:, 1:-1, 1:-1], np.log(edges / 2 + 0.02)[None]])

    values = planes.reshape(len(planes), -1)[:, _DISC]
    values[4] -= values[4] @ _WEIGHTS
    # Edits of saturation and contrast scale these, so most of their scale is taken out.
    power = np.square(values[:5]) @ _WEIGHTS
    values[:4] *= (_USUAL_COLOUR / (power[:2].sum() + _LEAST)) ** _DAMPING
    values[4] *= (contrast := (_USUAL_CONTRAST / (power[4] + _LEAST)) ** _DAMPING)
    values[5] += np.log(contrast)

    phases = _FREQUENCIES @ values
    parts = [np.cos(phases) @ _WEIGHTS, np.sin(phases) @ _WEIGHTS]
    for ring in _RINGS:
        ranked = np.sort(values[:, ring])
        step = ranked.shape[1] // _QUANTILES
        parts.append(ranked[:, step // 2 :: step][:, :_QUANTILES].ravel())
    return np.concatenate(parts).astype(np.float16)


def _small(image: Image.Image, box: Box | None) -> NDArray[np.uint8]:
    small = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box, reducing_gap=4)
    return np.asarray(small.convert("RGB"))


def _inside_bars(small: NDArray[np.uint8], size: Size) -> Box | None:
    """The part between two black or white bars, as padding and screenshots add."""
    grey = small[..., 1]
    for axis, lines in enumerate((grey.T, grey)):
        end = int(lines[-1, _SIDE // 2])
        if _BAR_LEVELS < end < 255 - _BAR_LEVELS:
            continue
        # A status bar has some text in it.
        is_bar = np.abs(lines.astype(np.int16) - end).mean(axis=1) < _BAR_LEVELS
        first, last = int(is_bar.argmin()), _SIDE - int(is_bar[::-1].argmin())
        if first > 0 and last < _SIDE and last - first > _SIDE / 3:
            low, high = (
                (place + inset) / _SIDE * size[axis]
                for place, inset in ((first, 0.7), (last, -0.7))
            )
            return (low, 0, high, size[1]) if axis == 0 else (0, low, size[0], high)
    return None
