"""Rasters: the stored values of an image, of which Pillow would give only a part."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from regraft.errors import UnreadableImage
from regraft.images.levels import Values

MOST_VALUES = 720_000_000  # in all bands and pages: four for each pixel that Pillow allows

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # TIFF's photometric interpretations
_ALPHAS = 1, 2  # among its extra samples
_PNG_BANDS = {2: 3, 4: 2, 6: 4}  # by colour type, for all but plain grey and palettes


@dataclass(frozen=True)
class Raster:
    """What a header says. The bands of a file with pages are those of each page in turn."""

    size: tuple[int, int]  # width and height, before `orientation` is applied
    bands: int
    is_deep: bool  # whether it holds anything but unsigned bytes
    read: Callable[[], Values]
    shown: int  # how many of the first bands a viewer shows: 1 or 3
    has_alpha: bool = False  # whether the next one is marked as transparency
    orientation: int = 1
    has_other_pages: bool = False  # of another size or type, which are never read

    def __post_init__(self) -> None:
        if math.prod(self.size) * max(self.bands, 4) > MOST_VALUES:
            raise UnreadableImage("it has too many pixels, bands or pages")


def raster_of_array(values: Values) -> Raster:
    values = np.atleast_3d(values)
    (height, width, bands), is_deep = values.shape, values.dtype != np.uint8
    shown = 3 if bands >= 3 else 1
    return Raster((width, height), bands, is_deep, lambda: values, shown, bands in (2, 4))


def raster_of_image(image: Image.Image) -> Raster | None:
    """None for palettes, single bits, CMYK and the like."""
    is_deep, bands = image.mode.startswith(("I", "F")), len(image.getbands())
    if not is_deep and image.mode not in ("L", "LA", "RGB", "RGBA"):
        return None

    def read() -> Values:
        return np.atleast_3d(np.asarray(image))

    return Raster(image.size, bands, is_deep, read, 3 if bands >= 3 else 1, bands in (2, 4))


def raster_of_png(stream: BinaryIO, size: tuple[int, int]) -> Raster | None:
    """Only for 16-bit colour, which Pillow cuts to 8 bits."""
    stream.seek(24)
    depth, colour_type = stream.read(2)
    if depth != 16 or not (bands := _PNG_BANDS.get(colour_type)):
        return None

    def read() -> Values:
        import imagecodecs

        stream.seek(0)
        return imagecodecs.png_decode(stream.read())[..., :bands]

    return Raster(size, bands, True, read, 3 if bands >= 3 else 1, bands != 3)


def raster_of_tiff(stream: BinaryIO) -> Raster | None:
    """Its first series of pages. None for palettes, single bits, CMYK and the like."""
    import tifffile

    stream.seek(0)
    series, *others = tifffile.TiffFile(stream, _multifile=False, is_shaped=False).series
    page = series.keyframe
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or page.bitspersample < 8:
        return None
    size = page.imagewidth, page.imagelength

    def read() -> Values:
        values = series.asarray(maxworkers=1).reshape(-1, *page.shaped)
        values = np.moveaxis(values, (3, 4), (0, 1)).reshape(size[1], size[0], -1)
        return _as_meant(values, page)

    shown = 3 if page.photometric == _RGB else 1
    has_alpha = bool(page.extrasamples) and page.extrasamples[0] in _ALPHAS
    bands, orientation = series.size // math.prod(size), page.tags.valueof("Orientation", 1)
    is_deep, has_more = series.dtype != np.uint8, any(not s.keyframe.is_reduced for s in others)
    return Raster(size, bands, is_deep, read, shown, has_alpha, int(orientation), has_more)


def _as_meant(values: Values, page: Any) -> Values:
    if values.dtype.kind == "c":
        values = np.abs(values)
    if "GDAL_NODATA" in page.tags and values.dtype != np.uint8:
        values = np.where(values == page.nodata, np.float32("nan"), values)
    if page.photometric == _WHITE_IS_ZERO and values.dtype.kind == "u":
        return (2**page.bitspersample - 1) - values
    return values
