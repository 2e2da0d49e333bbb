"""Levels: which values and bands of a scientific image make its 8-bit pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.errors import UnreadableImage

Values = NDArray[Any]  # of shape (height, width, bands), of any numeric type
ValueRange = tuple[float, float]
Bands = tuple[int, ...]

OVERSHOOT = 0.3  # how far past black and white a bicubic resize can take floats


@dataclass(frozen=True)
class Levels:
    """`value_range` is black and white, in an image of over 8 bits. `bands` count from 1.

    Without them, each image is scaled by its own brightest pixel, and read as a viewer shows it.
    """

    value_range: ValueRange | None = None
    bands: Bands | None = None

    def chosen(self, values: Values, usual: int) -> Values:
        """The bands to read; the first `usual` ones if none are named."""
        count = values.shape[2]
        if self.bands and max(self.bands) <= count:
            return values[..., [band - 1 for band in self.bands]]
        if self.bands and self.bands != (1, 2, 3)[: len(self.bands)]:
            raise UnreadableImage(f"band {max(self.bands)} is to be read, and it has {count}")
        return values[..., :usual]

    def eight_bit(self, values: Values) -> NDArray[np.uint8]:
        """What is not a number is black."""
        if values.dtype == np.uint8:
            return values
        black, white = self.value_range or _own_range(values)
        exact = np.promote_types(values.dtype, np.float32)
        with np.errstate(over="ignore"):
            scaled = (values.astype(exact) - black) * (255 / (white - black))
        return np.rint(np.nan_to_num(scaled)).clip(0, 255).astype(np.uint8)


def check_value_range(value_range: ValueRange | None) -> ValueRange | None:
    if value_range and not value_range[0] < value_range[1]:
        raise ValueError("a value range is [black, white], with the smaller number first")
    return value_range


def check_bands(bands: Bands | None) -> Bands | None:
    if bands is not None and not (1 <= len(bands) <= 3 and min(bands) >= 1):
        raise ValueError("give one to three bands, counted from 1")
    return bands


AS_SHOWN = Levels()


def check_plain(values: Values) -> None:
    """Refuse an array that is neither from 0 to 1, nor of whole levels from 0."""
    lowest, highest = float(values.min()), float(values.max())
    in_deviations = OVERSHOOT < highest - 1 < 4 and bool((values % 1).any())
    if in_deviations or not lowest >= -OVERSHOOT * (1 if highest < 5 else 255):
        raise UnreadableImage(
            f"its values run from {lowest:.3g} to {highest:.3g}, so it is probably normalised "
            "already; give pixels from 0 to 255 or from 0 to 1, as Regraft normalises them for "
            "the model, or set input.value_range for measurements"
        )


def _own_range(values: Values) -> ValueRange:
    """White is the lowest usual full-scale value that holds the brightest pixel."""
    whites: tuple[int, ...] = (255, 4095, 65535)
    if values.dtype.kind in "fb":
        whites = (1, *whites)
    elif values.dtype.kind == "u" and values.dtype.itemsize == 2:
        whites = whites[1:]

    brightest = float(np.nan_to_num(values).max())
    slack = 1 + OVERSHOOT * (values.dtype.kind == "f")
    return 0, next((white for white in whites if brightest <= white * slack), brightest)
