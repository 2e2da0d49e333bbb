"""A pandas or Polars DataFrame, or a dictionary of them by split."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regraft.data.items import InMemory
from regraft.data.sources.columns import Found, Table, find_table
from regraft.data.sources.grids import grid_of_columns
from regraft.data.sources.records import Records, image_column, table_of
from regraft.data.sources.table_files import no_header
from regraft.data.sources.tree import split_named
from regraft.recipe.schema import Data


def frame_tables(source: Any, settings: Data) -> list[Found]:
    """None of them, for any other kind of object."""
    parts = source if isinstance(source, Mapping) else {"": source}
    if not all(hasattr(frame, "columns") for frame in parts.values()):
        return []
    return [
        (_table(str(key), frame, settings), Path(), split_named(str(key)))
        for key, frame in parts.items()
    ]


def _table(split: str, frame: Any, settings: Data) -> Table:
    name = " ".join(f"the {split} DataFrame".split())
    columns = {str(heading): list(frame[heading]) for heading in frame.columns}
    images = [heading for heading, cells in columns.items() if cells and _file_in(cells[0])]
    if not images:
        return find_table(name, grid_of_columns(columns), settings) or no_header(name)

    items = [InMemory(_file_in(cell)) for cell in columns[image_column(images, name, settings)]]
    others = {heading: cells for heading, cells in columns.items() if heading not in images}
    return table_of(name, [Records(split or "data", [None] * len(items), items, others)])


def _file_in(cell: Any) -> bytes:
    """As `read_parquet` gives an image. A shorter value is a hash."""
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    return content if isinstance(content, bytes) and len(content) > 64 else b""
