"""When an image was taken, as its EXIF data or its name says."""

import math
import re
from contextlib import suppress
from datetime import datetime

from PIL import ExifTags, Image

TIME = re.compile(r"(?<!\d)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)\D{0,4}(\d\d)\D?(\d\d)\D?(\d\d)")


def seconds_in(text: str) -> float:
    """The first date and time in the text, on whatever clock it was written by; or NaN."""
    if match := TIME.search(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat("{}-{}-{}T{}:{}:{}Z".format(*match.groups()))
            return moment.timestamp()
    return math.nan


def capture_time(image: Image.Image) -> float:
    """From the header alone: Pillow would decode a PNG to look for EXIF at its end."""
    if "exif" in image.info or image.format == "TIFF":
        with suppress(Exception):  # unreadable metadata never costs the image
            exif = image.getexif()
            taken = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
            return seconds_in(taken or exif[ExifTags.Base.DateTime])
    return math.nan
