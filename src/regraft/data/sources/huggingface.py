"""A `datasets.Dataset`, or a dictionary of them by split."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from regraft.data.items import File, InMemory, Item, LazyItems
from regraft.data.listing import Split
from regraft.data.sources.columns import Found
from regraft.data.sources.parquet import is_plain
from regraft.data.sources.records import Records, class_names_in, image_column, table_of
from regraft.data.sources.tree import split_in_name
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.recipe.schema import Data


def dataset_tables(source: Any, settings: Data) -> list[Found]:
    """None of them, for any other kind of object."""
    parts = dict(source) if isinstance(source, Mapping) else {"": source}
    if not parts or not all(hasattr(part, "cast_column") for part in parts.values()):
        return []

    found = []
    for key, dataset in parts.items():
        name, split = str(key) or "data", split_in_name(str(key))
        if split or len(parts) == 1:
            table = table_of(f"the {name} Dataset", [_records(name, dataset, settings)])
            found.append((table, Path(), split if len(parts) > 1 else Split.NONE))
        else:
            emit(Note(f'Not using "{key}": it is not train, validation or test.'))
    if not found:
        raise InputError(f"None of {', '.join(map(str, parts))} is a split. Give one Dataset.")
    return found


def _records(name: str, dataset: Any, settings: Data) -> Records:
    if not hasattr(dataset, "__len__"):
        raise InputError("A streamed Dataset cannot be read twice. Load it with streaming=False.")
    features = dataset.features.to_dict()
    images = [
        h for h, kind in features.items() if isinstance(kind, dict) and kind.get("_type") == "Image"
    ]
    if not images:
        raise InputError(
            'The Dataset has no Image column. Make one with cast_column("NAME", datasets.Image()).'
        )

    heading, arrow = image_column(images, "the Dataset", settings), dataset.with_format("arrow")
    plain = [field.name for field in dataset.features.arrow_schema if is_plain(field.type)]
    columns = arrow.select_columns(plain)[:].to_pydict() if plain else {}
    cells = arrow.select_columns(heading)
    names = [path for batch in cells.iter(256) for path in batch.column(0).flatten()[1].to_pylist()]
    items = LazyItems(partial(_item, cells), range(len(dataset)))
    return Records(name, names, items, columns, class_names_in(features))


def _item(cells: Any, row: int) -> Item:
    cell = cells[row].column(0)[0].as_py() or {}
    if cell.get("bytes") is None and cell.get("path"):
        return File(cell["path"])
    return InMemory(cell.get("bytes") or b"")
