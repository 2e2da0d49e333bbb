"""Framing: the one way from an image to the array that a model sees."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regraft.images.boxes import Boxed
from regraft.images.decoding import Picture, Size, decode
from regraft.images.levels import Bands, Levels, ValueRange, check_bands, check_value_range

Fit = Literal["stretch", "pad", "crop"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Region = tuple[float, float, float, float]

MAX_SIDE = 4096
WHOLE_PICTURE: Region = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Framing:
    """Take `region` of the image, then bring it to `height` × `width`.

    `stretch` keeps all of it and changes its shape; `pad` keeps all of it and adds black bars;
    `crop` resizes it to cover the size divided by `crop_fraction`, and keeps the centre.
    `region` is left, top, right and bottom, as fractions of the upright image.
    `value_range` and `bands` are as in `Levels`.
    """

    height: int
    width: int
    fit: Fit = "stretch"
    crop_fraction: float = 1.0
    region: Region = WHOLE_PICTURE
    interpolation: Interpolation = "bicubic"
    channels: Literal[1, 3] = 3
    value_range: ValueRange | None = None
    bands: Bands | None = None

    def __post_init__(self) -> None:
        check_region(self.region)
        check_value_range(self.value_range)
        check_bands(self.bands)
        if not (0 < self.height <= MAX_SIDE and 0 < self.width <= MAX_SIDE):
            raise ValueError(f"height and width must be from 1 to {MAX_SIDE}")
        if not 0 < self.crop_fraction <= 1:
            raise ValueError("crop_fraction must be above 0 and at most 1")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def levels(self) -> Levels:
        return Levels(self.value_range, self.bands)

    def __call__(self, picture: Picture | Boxed) -> NDArray[np.uint8]:
        """Decode and frame an image, as `uint8` of shape (height, width, channels)."""
        return self.apply(decode(picture, self.scale_needed, self.levels))

    def scale_needed(self, size: Size) -> float:
        """The largest factor by which either side of an image of this size will be resized."""
        left, top, right, bottom = self.region
        scales = self.width / (size[0] * (right - left)), self.height / (size[1] * (bottom - top))
        return max(scales) / (self.crop_fraction if self.fit == "crop" else 1)

    def apply(self, image: Image.Image) -> NDArray[np.uint8]:
        """Frame a decoded image."""
        if self.region != WHOLE_PICTURE:
            image = image.crop(self._region_box(image.size))

        resample = Image.Resampling[self.interpolation.upper()]
        size = self.width, self.height
        if self.fit == "pad":
            image = self._padded(image, resample)
        else:
            box = self._centre_box(image.size) if self.fit == "crop" else None
            image = image.resize(size, resample, box)

        image = image.convert("RGB" if self.channels == 3 else "L")
        return np.asarray(image).reshape(self.shape)

    def with_margin(self, factor: float) -> Framing:
        """A larger frame at about the same scale, for random crops to choose from."""
        height, width = (min(round(side * factor), MAX_SIDE) for side in (self.height, self.width))
        return replace(self, height=height, width=width, crop_fraction=1.0)

    def _region_box(self, size: Size) -> tuple[int, int, int, int]:
        left, top, right, bottom = (f * side for f, side in zip(self.region, size * 2, strict=True))
        x, y = int(left), int(top)
        return x, y, max(round(right), x + 1), max(round(bottom), y + 1)

    def _centre_box(self, size: Size) -> tuple[float, float, float, float]:
        """The source box whose resize equals torchvision's `Resize`, then `CenterCrop`."""
        width, height = size
        cover_x = round(self.width / self.crop_fraction)
        cover_y = round(self.height / self.crop_fraction)
        if cover_x * height > cover_y * width:
            cover_y = cover_x * height // width
        else:
            cover_x = cover_y * width // height

        left, top = round((cover_x - self.width) / 2), round((cover_y - self.height) / 2)
        right, bottom = left + self.width, top + self.height
        return (
            left * width / cover_x,
            top * height / cover_y,
            right * width / cover_x,
            bottom * height / cover_y,
        )

    def _padded(self, image: Image.Image, resample: Image.Resampling) -> Image.Image:
        scale = min(self.width / image.width, self.height / image.height)
        width, height = (max(1, round(side * scale)) for side in image.size)
        canvas = Image.new(image.mode, (self.width, self.height))
        corner = (self.width - width) // 2, (self.height - height) // 2
        canvas.paste(image.resize((width, height), resample), corner)
        return canvas


def check_region(region: Region) -> Region:
    left, top, right, bottom = region
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise ValueError("a region is [left, top, right, bottom], each from 0 to 1, and not empty")
    return region
