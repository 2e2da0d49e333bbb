"""The pictures that pages and figures show."""

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regraft.data.pixels import Pixels
from regraft.report.checkup import Suspect
from regraft.scoring.task import UNSURE, UNSURE_NAME, Floats, Labels

_HEAT = np.array([[255, 40, 0], [255, 235, 60]])  # from a little evidence to the most


@dataclass(frozen=True)
class Tile:
    image: Image.Image
    lines: Sequence[str]
    path: str = ""


class Gallery:
    """The images of a Catalog as the model sees them, with captions."""

    def __init__(self, pixels: Pixels) -> None:
        self.catalog, self.pixels = pixels.catalog, pixels
        self.row_of = {path: row for row, path in enumerate(self.catalog.listing.paths)}

    def tile(self, row: int, *lines: str) -> Tile:
        return Tile(
            as_image(self.pixels[np.array([row])][0]), lines, self.catalog.listing.paths[row]
        )

    def suspect(self, suspect: Suspect) -> Tile:
        if suspect.label and suspect.suggested:
            lines = f"labelled {suspect.label}", f"looks like {suspect.suggested}"
        else:
            lines = (
                f"add {suspect.suggested}?" if suspect.suggested else f"remove {suspect.label}?",
                "",
            )
        return self.tile(self.row_of[suspect.path], *lines, _ending(suspect.path))

    def labelled(self, path: str, remark: str = "") -> Tile:
        row = self.row_of[path]
        label = named(self.catalog.labels[row], self.catalog.classes.names)
        return self.tile(row, *filter(None, [remark]), label, _ending(path))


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
    """The picture in dim grey, glowing where `heat` nears 1."""
    grey = 0.75 * np.asarray(image.convert("L"))[..., None]
    strength = heat[..., None]
    colour = _HEAT[0] + (_HEAT[1] - _HEAT[0]) * strength**2
    return Image.fromarray((grey + (colour - grey) * 0.8 * strength).astype(np.uint8))


def data_url(image: Image.Image, side: int) -> str:
    small, content = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(content, "JPEG", quality=72, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
