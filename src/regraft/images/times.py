"""When an image was taken, as its EXIF data or its name says."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from PIL import ExifTags, Image

TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)"
    r"\D{0,4}(\d\d|(?<=\D)\d(?=\D\d\d\D\d\d))\D?(\d\d)\D?(\d\d)"
    r"(?:[\W_]?(?P<half>[ap])\.?m(?![a-z])|(?:\.|(?=\d{3}))(?P<fraction>\d+))?",
    re.IGNORECASE,
)


def seconds_in(text: str) -> float:
    """The first date and time in the text, on whatever clock it was written by; or NaN."""
    if match := TIME.search(text):
        year, month, day, hour, minute, second = map(int, match.groups()[:6])
        if half := match["half"]:
            hour = hour % 12 + 12 * (half.lower() == "p")
        with suppress(ValueError):
            moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
            return moment.timestamp() + float(f"0.{match['fraction'] or 0}")
    return math.nan


def capture_time(image: Image.Image) -> float:
    """From the header alone: Pillow would decode a PNG to look for EXIF at its end."""
    if "exif" in image.info or image.format == "TIFF":
        with suppress(Exception):  # unreadable metadata never costs the image
            exif = image.getexif()
            taken = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
            return seconds_in(taken or exif[ExifTags.Base.DateTime])
    return math.nan
