"""Images as JPEG files that any browser shows, whatever their own format and depth."""

import io

from regraft.images.decoding import Picture, reduced
from regraft.images.levels import Levels


def preview(picture: Picture, side: int, levels: Levels) -> bytes:
    """At most `side` pixels each way, upright, and without the file's metadata."""
    reduced(picture, side, levels).save(content := io.BytesIO(), "JPEG", quality=88)
    return content.getvalue()
