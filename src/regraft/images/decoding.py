"""The one decoder: a file, an array or a Pillow image to upright 8-bit grey or RGB."""

import io
import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from regraft.errors import UnreadableImage

Picture = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Size = tuple[int, int]  # width, height, as in Pillow

# Pillow opens more than these, among them PostScript, which it hands to an interpreter.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "DIB", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
EXTENSIONS = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .webp .tif .tiff .bmp .dib .gif .ppm .pgm .pbm .pnm"  # noqa: SIM905
    " .jp2 .avif .heic .heif .hif".split()
)
BACKGROUND = "white"
MAX_PICTURE_SIDE = 200_000  # resizing takes memory by the side, however few the pixels
_OVERSHOOT = 0.3  # how far past black and white a bicubic resize can take floats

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


@contextmanager
def opened(picture: Picture) -> Iterator[Image.Image]:
    """Open a picture without decoding it. Whatever fails in the block is an `UnreadableImage`."""
    try:
        if isinstance(picture, Image.Image):
            yield picture
        elif isinstance(picture, bytes | str | os.PathLike):
            with _stream(picture) as stream:
                if not stream.read(1):
                    raise UnreadableImage("the file is empty")
                _prepare_pillow()
                image = Image.open(stream, formats=FORMATS)
                if max(image.size) > MAX_PICTURE_SIDE:
                    raise UnreadableImage(f"a side is over {MAX_PICTURE_SIDE:,} pixels, the limit")
                yield image
        else:
            yield Image.fromarray(as_pixels(picture))
    except UnreadableImage:
        raise
    except UnidentifiedImageError:
        raise UnreadableImage("not an image, or damaged at its start") from None
    except Exception as error:  # Pillow's plug-ins raise nearly every built-in type on bad bytes
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def upright_size(image: Image.Image) -> Size:
    """Pillow turns a TIFF's size itself, and would decode a PNG to look for EXIF at its end."""
    if image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info):
        return image.size
    return (image.height, image.width) if _orientation(image) in _SIDEWAYS else image.size


def decode(picture: Picture, scale_needed: Callable[[Size], float] | None = None) -> Image.Image:
    """Give the first frame as a viewer shows it, in mode `L` or `RGB`.

    `scale_needed` maps the upright size to the fraction of it that the caller will keep. A JPEG
    file is then decoded at a reduced size, never below twice that, which is several times faster.
    """
    with opened(picture) as image:
        if scale_needed and image is not picture:
            reduce_for(image, scale_needed)

        image.load()  # a TIFF turns itself upright here, and drops its orientation tag
        turn = _UPRIGHT.get(_orientation(image))
        image = _grey_or_rgb(image)
        return image if turn is None else image.transpose(turn)


def reduce_for(image: Image.Image, scale_needed: Callable[[Size], float]) -> None:
    """Have an opened JPEG file decode at a reduced size, which its `size` then shows."""
    if image.format in ("JPEG", "MPO"):
        scale = 2 * scale_needed(upright_size(image))
        image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))


def as_pixels(array: Any) -> NDArray[Any]:
    """Check an array or tensor of one picture, and put its channels last."""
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
            f"an array of shape {pixels.shape} and type {pixels.dtype} is not a picture; "
            "give numbers as height × width, with 1, 3 or 4 channels"
        )
    if pixels.dtype == np.uint8:
        return pixels
    lowest, highest = float(pixels.min()), float(pixels.max())
    in_deviations = _OVERSHOOT < highest - 1 < 4 and bool((pixels % 1).any())
    if in_deviations or not lowest >= -_OVERSHOOT * (1 if highest < 5 else 255):
        raise UnreadableImage(
            f"its values run from {lowest:.3g} to {highest:.3g}, so it is probably normalised "
            "already; give pixels from 0 to 255 or from 0 to 1, as Regraft normalises them for "
            "the model"
        )
    return _eight_bit(pixels)


def _stream(picture: bytes | str | os.PathLike[str]) -> BinaryIO:
    return io.BytesIO(picture) if isinstance(picture, bytes) else open(picture, "rb")


@cache
def _prepare_pillow() -> None:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()
    # Damaged metadata and very large photos are handled here, and need no word from Pillow.
    warnings.filterwarnings("ignore", module=r"PIL\.")


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # unreadable metadata never costs the picture
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        pixels = _eight_bit(np.nan_to_num(values))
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


def _eight_bit(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale so that white is the lowest usual full-scale value that holds the brightest pixel."""
    whites: tuple[int, ...] = (255, 4095, 65535)
    if values.dtype.kind in "fb":
        whites = (1, *whites)
    elif values.dtype.kind == "u" and values.dtype.itemsize == 2:
        whites = whites[1:]

    brightest = float(values.max())
    slack = 1 + _OVERSHOOT * (values.dtype.kind == "f")
    white = next((w for w in whites if brightest <= w * slack), brightest)
    return np.rint(values.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)
