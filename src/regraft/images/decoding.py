"""The one decoder: a file, an array or a Pillow image to upright 8-bit grey or RGB."""

import io
import logging
import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from regraft.errors import InputError, UnreadableImage
from regraft.images import dicom
from regraft.images.boxes import Boxed
from regraft.images.levels import AS_SHOWN, Levels, check_plain
from regraft.images.rasters import (
    Raster,
    raster_of_array,
    raster_of_image,
    raster_of_png,
    raster_of_tiff,
)

Picture = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Size = tuple[int, int]  # width, height, as in Pillow

# Pillow opens more than these, among them PostScript, which it hands to an interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "DIB", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
EXTENSIONS = dicom.EXTENSIONS | frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .tif .tiff .bmp .dib .gif .ppm .pgm .pbm .pnm"  # noqa: SIM905
    " .jp2 .avif .heic .heif .hif".split()
)
BACKGROUND = "white"
MAX_PICTURE_SIDE = 200_000  # resizing takes memory by the side, however few the pixels

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_PHOTOMETRIC = ExifTags.Base.PhotometricInterpretation


@dataclass(frozen=True)
class Opened:
    """An image whose header has been read, by Pillow or as a Raster or both."""

    image: Image.Image | None
    raster: Raster | None

    @property
    def size(self) -> Size:
        """Upright. Pillow turns a TIFF's size itself, and would decode a PNG to look for EXIF."""
        if (image := self.image) is None:
            assert self.raster
            size, orientation = self.raster.size, self.raster.orientation
        elif image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info):
            return image.size
        else:
            size, orientation = image.size, _orientation(image)
        return size[::-1] if orientation in _SIDEWAYS else size

    @property
    def mode(self) -> str:
        return self.image.mode if self.image else "raw"

    @property
    def is_jpeg(self) -> bool:
        return self.image is not None and self.image.format in ("JPEG", "MPO")

    def has_unread_bands(self, levels: Levels) -> bool:
        """Any but those that a viewer shows, and those that were left out by choice."""
        if not (raster := self.raster):
            return False
        has_more = raster.bands > raster.shown + raster.has_alpha
        return raster.has_other_pages or (has_more and not levels.bands)

    def reduce_for(self, scale_needed: Callable[[Size], float]) -> None:
        """Have a JPEG file decode at a reduced size, which `size` then shows."""
        if self.image and self.is_jpeg:
            scale = 2 * scale_needed(self.size)
            width, height = self.image.size
            self.image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))

    def decoded(self, levels: Levels) -> Image.Image:
        image, raster = self.image, self.raster
        if raster and (not image or levels.bands or (levels.value_range and raster.is_deep)):
            orientation, image = raster.orientation, _with_levels(raster, levels)
            if self.image and self.image.format != "TIFF":
                orientation = _orientation(self.image)
        else:
            assert image
            image.load()  # a TIFF turns itself upright here, and drops its orientation tag
            orientation, image = _orientation(image), _grey_or_rgb(image)
        return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


@contextmanager
def opened(picture: Picture) -> Iterator[Opened]:
    """Open an image without decoding it. Whatever fails in the block is an `UnreadableImage`."""
    try:
        if isinstance(picture, Image.Image):
            yield Opened(picture, raster_of_image(picture))
        elif isinstance(picture, bytes | str | os.PathLike):
            with _stream(picture) as stream:
                yield _open_file(stream)
        else:
            yield Opened(None, raster_of_array(as_pixels(picture)))
    except InputError:
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("not an image, or damaged at its start") from None
    except Exception as error:  # the decoders raise nearly every built-in type on bad bytes
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def _open_file(stream: BinaryIO) -> Opened:
    if not (start := stream.read(4)):
        raise UnreadableImage("the file is empty")
    if dicom.is_dicom(stream):
        return Opened(None, dicom.raster_of_dicom(stream))

    _prepare_pillow()
    raster = None
    if start in TiffImagePlugin.PREFIXES:
        with suppress(ValueError, LookupError):  # Pillow puts up with more damage
            raster = raster_of_tiff(stream)
    try:
        image = Image.open(stream, formats=FORMATS)
    except UnidentifiedImageError:
        if raster is None:
            raise
        return Opened(None, raster)

    if max(image.size) > MAX_PICTURE_SIDE:
        raise UnreadableImage(f"a side is over {MAX_PICTURE_SIDE:,} pixels, the limit")
    if image.format == "PNG":
        raster = raster_of_png(stream, image.size)
    return Opened(image, raster or raster_of_image(image))


def decode(
    picture: Picture | Boxed,
    scale_needed: Callable[[Size], float] | None = None,
    levels: Levels = AS_SHOWN,
) -> Image.Image:
    """Give the image upright, in mode `L` or `RGB`.

    `scale_needed` maps the upright size to the fraction of it that the caller will keep. A JPEG
    file is then decoded at a reduced size, never below twice that, which is several times faster.
    """
    if isinstance(picture, Boxed):
        whole = _decoded_for_boxes(picture.content, levels)
        return whole.crop(picture.box.within(whole.size))

    is_array = not isinstance(picture, bytes | str | os.PathLike | Image.Image)
    with opened(picture) as found:
        if is_array and found.raster and found.raster.is_deep and not levels.value_range:
            check_plain(found.raster.read())
        if scale_needed and found.image is not picture:
            found.reduce_for(scale_needed)
        return found.decoded(levels)


def reduced(picture: Picture | Boxed, side: int, levels: Levels) -> Image.Image:
    """To look at: in its own shape, and at most `side` pixels each way."""
    image = decode(picture, lambda size: side / max(size) / 2, levels).copy()
    image.thumbnail((side, side))
    return image


@lru_cache(maxsize=4)
def _decoded_for_boxes(content: bytes, levels: Levels) -> Image.Image:
    """The boxes of an image come one after another."""
    return decode(content, levels=levels)


def as_pixels(array: Any) -> NDArray[Any]:
    """Check the shape of an array or tensor of one image, and put its channels last."""
    if hasattr(array, "detach"):
        array = (array.float() if array.is_floating_point() else array).detach().cpu()
    pixels = np.asarray(array)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3) and pixels.shape[2] not in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]

    is_picture = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))
    if not is_picture or not pixels.size or pixels.dtype.kind not in "buif":
        raise UnreadableImage(
            f"an array of shape {pixels.shape} and type {pixels.dtype} is not an image; "
            "give numbers as height × width, with 1, 3 or 4 channels"
        )
    return pixels


def _with_levels(raster: Raster, levels: Levels) -> Image.Image:
    values = raster.read()
    pixels = levels.eight_bit(levels.chosen(values, raster.shown))
    if pixels.shape[2] == 2:
        pixels = np.dstack([pixels, pixels.mean(axis=2).astype(np.uint8)])
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if raster.has_alpha and not levels.bands:
        image.putalpha(Image.fromarray(AS_SHOWN.eight_bit(values[..., raster.shown])))
    return _grey_or_rgb(image)


def _stream(picture: bytes | str | os.PathLike[str]) -> BinaryIO:
    return io.BytesIO(picture) if isinstance(picture, bytes) else open(picture, "rb")


@cache
def _prepare_pillow() -> None:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()
    # Damaged metadata and very large photos are handled here, and need no word from Pillow.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.getLogger("tifffile").addHandler(logging.NullHandler())


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # unreadable metadata never costs the image
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        pixels = AS_SHOWN.eight_bit(values)
        if image.mode.startswith("I;16") and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0:
            pixels = 255 - pixels  # zero is white, which Pillow heeds only at 8 bits
        if "transparency" in image.info:
            pixels[values == image.info["transparency"]] = 255
        return Image.fromarray(pixels)

    if image.has_transparency_data:
        canvas = Image.new("RGB", image.size, BACKGROUND)
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        canvas.paste(image, mask=image)
        return canvas

    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        with suppress(ImageCms.PyCMSError):
            return ImageCms.applyTransform(image, _cmyk_to_srgb(profile)) or image

    return image if image.mode in ("L", "RGB") else image.convert("RGB")


@cache
def _cmyk_to_srgb(profile: bytes) -> Any:
    from PIL import ImageCms

    return ImageCms.buildTransform(
        io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB"
    )
