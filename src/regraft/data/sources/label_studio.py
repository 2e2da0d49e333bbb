"""Label Studio's exports: JSON, and the flat JSON-MIN and CSV."""

import cmath
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from regraft.data.sources.annotations import Annotation, table_of_annotations
from regraft.data.sources.columns import Table
from regraft.data.sources.grids import cell_text
from regraft.data.sources.tree import has_image_name
from regraft.errors import InputError
from regraft.flags import usage
from regraft.recipe.schema import Data

_OWN_COLUMNS = {"annotation_id", "annotator", "created_at", "id", "lead_time", "updated_at"}
_ADDRESS = re.compile(r".*?/data/(?:upload/(?:\d+/)?|local-files/\?d=)")
_BOX = "x", "y", "width", "height"  # in percent


def is_tasks(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return (
        isinstance(first, dict) and isinstance(first.get("data"), dict) and "annotations" in first
    )


def table_of_tasks(file: Path, tasks: list[Any], settings: Data) -> Table:
    """Only what people have submitted counts, and not a model's `predictions`."""
    try:
        results = list(_results(file, tasks))
        asked = sorted({name for _, _, named in results for name in named})
        if len(asked) > 1 and settings.labels not in asked:
            raise InputError(
                f"Which question of {file} has the labels: {', '.join(asked)}? Say so with "
                f"{usage(labels='NAME')}."
            )
        name = settings.labels if len(asked) > 1 else "".join(asked)
        found = [
            annotation
            for where, image, named in results
            for annotation in _annotations(where, image, named.get(name or "", [{}]))
        ]
    except (LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{file} is not a whole Label Studio export ({error!r}).") from None
    table = table_of_annotations(file, "Label Studio", found)
    heading = settings.labels or "label"
    header = [table.header[0], heading, *table.header[2:]]
    return replace(table, header=header, declared=(heading,), has_opinions=True)


def tidied(table: Table) -> Table:
    """A flat export without the tool's own columns. Any other table stays as it is."""
    if not {"annotation_id", "annotator"} <= set(table.header):
        return table
    kept = [index for index, name in enumerate(table.header) if name not in _OWN_COLUMNS]
    header = [table.header[index] for index in kept]
    rows = [[_plain(row[index]) for index in kept] for row in table.rows]
    if any('"rectanglelabels"' in cell for row in rows for cell in row):
        raise InputError(f"{table.name} holds boxes. Export it from Label Studio as JSON instead.")
    images = {i for row in rows for i, cell in enumerate(row) if has_image_name(cell)}
    declared = tuple(name for index, name in enumerate(header) if index not in images)
    return replace(table, header=header, rows=rows, declared=declared, has_opinions=True)


def _plain(cell: str) -> str:
    with suppress(ValueError, LookupError):
        if cell.startswith('{"choices"'):
            return cell_text(json.loads(cell)["choices"])
    return _file_of(cell)


def _file_of(address: str) -> str:
    """Starting with a slash, it is looked for as a path from another machine."""
    match = _ADDRESS.match(address)
    return "/" + unquote(address[match.end() :]) if match else address


def _results(file: Path, tasks: list[Any]) -> Iterator[tuple[str, str, dict[str, list[Any]]]]:
    """For each annotation: where it is, its image, and its answers by question."""
    for number, task in enumerate(tasks, start=1):
        texts = [value for value in task["data"].values() if isinstance(value, str)]
        image = task["data"].get("image") or next(filter(has_image_name, texts), "")
        submitted = [one for one in task["annotations"] if not one.get("was_cancelled")]
        for annotation in submitted or [{"result": []}]:
            named: dict[str, list[Any]] = {}
            for result in annotation["result"]:
                if result.get("type") in ("choices", "taxonomy", "rectanglelabels"):
                    aspect = result.get("original_width", 1) / result.get("original_height", 1)
                    value = result["value"] | {"aspect": aspect}
                    named.setdefault(result.get("from_name", ""), []).append(value)
            yield f"{file}, task {task.get('id', number)}", _file_of(image), named


def _annotations(where: str, image: str, values: list[Any]) -> Iterator[Annotation]:
    for value in values:
        leaves = [branch[-1] for branch in value.get("taxonomy", ())]
        labels = value.get("choices") or value.get("rectanglelabels") or leaves or ""
        if "x" in value:
            yield Annotation(where, image, labels, edges=_edges(value), frame=(1, 1))
        else:
            yield Annotation(where, image, labels)


def _edges(value: dict[str, Any]) -> tuple[float, ...]:
    """Around a rectangle that is turned clockwise about its first corner."""
    left, top, width, height = (value[name] / 100 for name in _BOX)
    turn, aspect = cmath.rect(1, math.radians(value.get("rotation") or 0)), value["aspect"]
    points = [complex(x * aspect, y) * turn for x in (0, width) for y in (0, height)]
    xs, ys = [left + p.real / aspect for p in points], [top + p.imag for p in points]
    return min(xs), min(ys), max(xs), max(ys)
