"""The images that pages and figures show."""

import base64
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regraft.data.pixels import Pixels
from regraft.data.scan import Scan
from regraft.errors import UnreadableImage
from regraft.images.decoding import reduced
from regraft.report.checkup import Suspect
from regraft.scoring.task import UNSURE, UNSURE_NAME, Floats, Labels

_SMALL_SIDE, _SHARP_SIDE, _MOST_BYTES_READ = 168, 448, 60_000_000
_HEAT = np.array([[255, 40, 0], [255, 235, 60]])  # from a little evidence to the most


@dataclass(frozen=True)
class Tile:
    image: Image.Image
    lines: Sequence[str]
    path: str = ""


class Gallery:
    """The images of a Catalog in their own shapes, with captions. `scan` has the same rows."""

    def __init__(self, pixels: Pixels, scan: Scan) -> None:
        self.catalog, self.pixels, self._records = pixels.catalog, pixels, scan.records
        self.row_of = {path: row for row, path in enumerate(self.catalog.listing.paths)}
        self._bytes_left = _MOST_BYTES_READ

    def tile(self, row: int, *lines: str, sharp: bool = True) -> Tile:
        """A `sharp` one is read again, where that is quick. Others are as the model saw them."""
        image = self._from_file(row) if sharp else None
        if image is None:
            image = self.unstretched(row, as_image(self.pixels[np.array([row])][0]))
            image.thumbnail((_SMALL_SIDE, _SMALL_SIDE))
        return Tile(image, lines, self.catalog.listing.paths[row])

    def unstretched(self, row: int, framed: Image.Image) -> Image.Image:
        if (framing := self.pixels.framing).fit != "stretch":
            return framed
        (left, top, right, bottom), record = framing.region, self._records[row]
        shape = np.array([record["width"] * (right - left), record["height"] * (bottom - top)])
        width, height = np.ceil(shape * max(framed.size) / shape.max()).astype(int).tolist()
        return framed.resize((width, height))

    def _from_file(self, row: int) -> Image.Image | None:
        item = self.catalog.listing.items[row]
        with suppress(UnreadableImage, OSError):  # it may have gone since the run read it
            if not item.is_in_sequence and (size := item.stored_bytes()) <= self._bytes_left:
                self._bytes_left -= size
                return reduced(item.read(), _SHARP_SIDE, self.pixels.framing.levels).convert("RGB")
        return None

    def suspect(self, suspect: Suspect) -> Tile:
        if suspect.label and suspect.suggested:
            lines = f"labelled {suspect.label}", f"looks like {suspect.suggested}"
        else:
            lines = (
                f"add {suspect.suggested}?" if suspect.suggested else f"remove {suspect.label}?",
                "",
            )
        return self.tile(self.row_of[suspect.path], *lines, _ending(suspect.path))

    def labelled(self, path: str, remark: str = "", sharp: bool = True) -> Tile:
        row = self.row_of[path]
        label = named(self.catalog.labels[row], self.catalog.classes.names)
        return self.tile(row, *filter(None, [remark]), label, _ending(path), sharp=sharp)


def _ending(path: str) -> str:
    return "/".join(path.split(os.sep)[-3:])


def named(label: Labels, classes: Sequence[str]) -> str:
    """One row's label or decision, of either kind."""
    if np.ndim(label):
        return ", ".join(classes[index] for index in np.flatnonzero(label).tolist()) or "no label"
    return UNSURE_NAME if label == UNSURE else classes[int(label)]


def as_image(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")


def with_heat(image: Image.Image, heat: Floats) -> Image.Image:
    """The image in dim grey, glowing where `heat` nears 1."""
    grey = 0.75 * np.asarray(image.convert("L"))[..., None]
    strength = heat[..., None]
    colour = _HEAT[0] + (_HEAT[1] - _HEAT[0]) * strength**2
    return Image.fromarray((grey + (colour - grey) * 0.8 * strength).astype(np.uint8))


def data_url(image: Image.Image) -> str:
    small, content = image.copy(), io.BytesIO()
    small.thumbnail((_SHARP_SIDE, _SHARP_SIDE))
    small.save(content, "JPEG", quality=68, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
