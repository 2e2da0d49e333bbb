"""What the formats of box annotations have in common: each becomes one table of boxes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regraft.data.listing import Split
from regraft.data.sources.columns import Table
from regraft.data.sources.grids import cell_text

_HEADER = "image", "label", "split", "xmin", "ymin", "xmax", "ymax", "image_width", "image_height"


@dataclass(frozen=True, slots=True)
class Annotation:
    where: str
    image: str
    label: str | Sequence[str]
    split: Split = Split.NONE
    edges: Sequence[Any] = ("",) * 4  # left, top, right and bottom
    frame: Sequence[Any] = ("",) * 2  # the width and height that they are within


def table_of_annotations(name: str | Path, kind: str, found: Iterable[Annotation]) -> Table:
    places, rows = [], []
    for one in found:
        cells = one.image, one.label, str(one.split) * bool(one.split), *one.edges, *one.frame
        places.append(one.where)
        rows.append(list(map(cell_text, cells)))
    width = len(_HEADER) if any(row[3] for row in rows) else 3
    return Table(
        str(name),
        list(_HEADER[:width]),
        range(len(rows)),
        [row[:width] for row in rows],
        places=places,
        declared=("label",),
        about=f"read as {kind}",
    )


def corners(left: float, top: float, width: float, height: float) -> tuple[float, ...]:
    return left, top, left + width, top + height
