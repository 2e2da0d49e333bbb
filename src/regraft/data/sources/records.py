"""Records: images that are stored together with their labels, as in a shard."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from regraft.data.items import Item, LazyItems
from regraft.data.listing import MOST_IMAGES, Split
from regraft.data.sources.columns import Found, Table, simplified
from regraft.data.sources.grids import cell_text
from regraft.data.sources.tree import split_in_name, split_named, split_of_path
from regraft.errors import InputError
from regraft.events import Note, emit, job
from regraft.flags import setting
from regraft.recipe.schema import Data

_USUAL_IMAGES = "image", "img", "jpg", "png"


@dataclass(frozen=True)
class Records:
    """Columns with an entry for each image."""

    name: str
    file_names: Sequence[str | None]  # that the images once had
    items: Sequence[Item]
    columns: Mapping[str, Sequence[Any]]
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of numbered columns

    def paths(self) -> list[str]:
        names = [name and "/".join(re.split(r"[/\\]", name)[-2:]) for name in self.file_names]
        if not all(names) or len(set(names)) < len(names):
            names = [f"{row}-{name}" if name else str(row) for row, name in enumerate(names)]
        return [f"{self.name}/{str(name).lstrip('/')}" for name in names]

    def cells(self, heading: str) -> list[str]:
        values = self.columns.get(heading) or [None] * len(self.items)
        if (names := self.class_names.get(heading)) is None:
            return list(map(cell_text, values))

        def named(number: Any) -> str:
            """-1 stands for a label that is kept secret."""
            if number is not None and number >= len(names):
                raise InputError(f"{self.name} has the label {number}, and {len(names)} classes.")
            return "" if number is None or number < 0 else names[number]

        return [cell_text([*map(named, v)]) if isinstance(v, list) else named(v) for v in values]


def table_of(name: str, parts: Sequence[Records]) -> Table:
    """The images' own column is the first, and has their paths."""
    headings = [h for h in dict.fromkeys(chain(*(part.columns for part in parts))) if h]
    paths = [path for part in parts for path in part.paths()]
    columns = [[cell for part in parts for cell in part.cells(heading)] for heading in headings]
    places = [(part.items, row) for part in parts for row in range(len(part.items))]
    return Table(
        name,
        ["", *headings],
        range(len(paths)),
        list(map(list, zip(paths, *columns, strict=True))),
        places=paths,
        items=LazyItems(lambda place: place[0][place[1]], places),
        declared=tuple(parts[0].class_names),
    )


def shard_tables(
    files: list[Path], root: Path, read: Callable[[list[Path]], Iterable[Records]]
) -> list[Found]:
    """A table for each split that the files' names or folders give."""
    by_split = defaultdict[Split, list[Path]](list)
    for file in files:
        by_split[split_in_name(file.stem) or split_of_path(os.path.relpath(file, root))] += [file]
    others = by_split.pop(Split.NONE, []) if Split.TRAIN in by_split else []
    for shards in by_split.values():  # `test_corrupted` is not more of `test`
        if plain := [file for file in shards if split_named(re.sub(r"[\W_]\d.*", "", file.stem))]:
            others += sorted(set(shards) - set(plain))
            shards[:] = plain
    if others:
        emit(Note(f"Not using files whose names are not a split's: {len(others)}, as {others[0]}."))

    found, count = [], 0
    with job("Listing shards", sum(map(len, by_split.values()))) as advance:
        for split, shards in sorted(by_split.items()):
            parts = []
            for part in read(shards):
                parts.append(part)
                if (count := count + len(part.items)) > MOST_IMAGES:
                    raise InputError(f"{root} has over {MOST_IMAGES:,} images, the limit.")
                advance(1)
            name = str(shards[0]) + (f" (and {len(shards) - 1:,} more)" if shards[1:] else "")
            found.append((table_of(name, parts), root, split))
    return found


def image_column(headings: Sequence[str], where: str, settings: Data) -> str:
    """Which of these, that all hold images, to read."""
    wanted = [simplified(settings.image_column)] if settings.image_column else _USUAL_IMAGES
    chosen = [heading for heading in headings if simplified(heading) in wanted]
    if len(chosen := chosen if chosen or settings.image_column else list(headings)) != 1:
        raise InputError(
            f"Which images of {where} are to be read: {', '.join(headings) or 'it has none'}? Say "
            f"so with {setting('data.image_column', 'NAME')}."
        )
    return chosen[0]


def class_names_in(features: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    """Of the `ClassLabel` columns, and the lists of them, as the `datasets` library saves them."""
    found = {}
    for heading, feature in features.items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            found[heading] = feature["names"]
    return found
