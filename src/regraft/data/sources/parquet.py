"""Parquet files that hold their images, as the Hugging Face Hub stores data sets."""

import json
import re
import threading
from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from regraft.data.items import File, Item
from regraft.data.sources.columns import Found
from regraft.data.sources.grids import open_parquet
from regraft.data.sources.records import Records, class_names_in, image_column, shard_tables
from regraft.data.sources.tree import files_near
from regraft.errors import InputError, UnreadableImage
from regraft.recipe.schema import Data

_MOST_OTHER_BYTES, _PAGE_BYTES = 70, 300  # in a cell with a hash and no image; in a header
_CHUNK_BYTES, _MOST_CHUNK_ROWS, _KEPT_CHUNKS = 4_000_000, 1024, 32


@dataclass(frozen=True, eq=False)
class _Column:
    """The images of one file."""

    path: str
    name: str  # with `.bytes`, if it is a struct
    starts: tuple[int, ...]  # the first row of each row group
    mean_bytes: int
    version: bytes

    @property
    def chunk_rows(self) -> int:
        return min(max(_CHUNK_BYTES // max(self.mean_bytes, 1), 1), _MOST_CHUNK_ROWS)


@dataclass(frozen=True, slots=True)
class ParquetCell(Item):
    column: _Column
    row: int

    @property
    def is_in_sequence(self) -> bool:
        return True

    def read(self) -> bytes:
        import pyarrow

        group = bisect_right(self.column.starts, self.row) - 1
        chunk, place = divmod(self.row - self.column.starts[group], self.column.chunk_rows)
        try:
            content: bytes | None = _CURSOR.chunk(self.column, group, chunk)[place].as_py()
        except (OSError, pyarrow.ArrowException, LookupError, StopIteration) as error:
            raise UnreadableImage(f"its Parquet file cannot be read: {error}") from error
        if content is None:
            raise UnreadableImage("its cell is empty")
        return content

    def identity(self) -> bytes:
        return self.identity_within(self.column.version, (self.column.name, self.row))

    def stored_bytes(self) -> int:
        return self.column.mean_bytes


class _Cursor:
    """A row group can only be read from its start, and may be too large to hold."""

    def __init__(self) -> None:
        self._lock, self._kept = threading.Lock(), OrderedDict[tuple[object, int], Any]()
        self._group: object = None
        self._chunks: Iterator[Any] = iter(())
        self._next = 0

    def chunk(self, column: _Column, group: int, number: int) -> Any:
        key = column.version, column.name, group
        with self._lock:
            if (key, number) not in self._kept:
                if self._group != key or self._next > number:
                    self._chunks, self._next = _chunks(column, group), 0
                self._group = None  # until the reading has gone well
                while self._next <= number:
                    self._kept[key, self._next] = next(self._chunks)
                    self._kept.move_to_end((key, self._next))
                    self._next += 1
                    if len(self._kept) > _KEPT_CHUNKS:
                        self._kept.popitem(last=False)
                self._group = key
            return self._kept[key, number]


_CURSOR = _Cursor()


def _chunks(column: _Column, group: int) -> Iterator[Any]:
    import pyarrow
    from pyarrow import parquet

    about = _metadata(column.path, column.version)
    with parquet.ParquetFile(
        column.path, metadata=about, buffer_size=1 << 20, pre_buffer=False
    ) as file:
        for batch in file.iter_batches(column.chunk_rows, [group], [column.name], False):
            cells = batch.column(0)
            yield cells.flatten()[0] if pyarrow.types.is_struct(cells.type) else cells


@lru_cache(maxsize=8)
def _metadata(path: str, version: bytes) -> Any:
    from pyarrow import parquet

    return parquet.read_metadata(path)


def find_parquet(path: Path) -> list[Path]:
    return [file for file in files_near(path, ".parquet", depth=3) if _image_columns(file)]


def parquet_tables(files: list[Path], root: Path, settings: Data) -> list[Found]:
    _refuse_several_sets(files, root)
    return shard_tables(files, root, lambda shards: (_records(file, settings) for file in shards))


def _refuse_several_sets(files: list[Path], root: Path) -> None:
    """A repository may hold the same splits in several configurations, each in a folder."""
    folders = defaultdict(list)
    for file in files:
        if re.match(r"train\b", file.name):
            folders[file.name].append(file.parent)
        elif file.parent.name == "train":
            folders[""].append(file.parent.parent)
    sets = sorted({folder for same in folders.values() for folder in same})
    if len(sets) > 1:
        names = ", ".join(folder.name for folder in sets[:8])
        raise InputError(f"{root} holds several data sets ({names}). Give one, such as {sets[0]}.")


def _image_columns(path: Path) -> dict[str, tuple[str, int]]:
    """Those with bytes in them, by heading: the name of the bytes, and how many there are."""
    found = {}
    with open_parquet(path) as file:
        about = file.metadata
        for index, leaf in enumerate(file.schema):
            is_binary = leaf.physical_type == "BYTE_ARRAY" and leaf.logical_type.type == "NONE"
            if is_binary and not leaf.max_repetition_level:
                parts = [about.row_group(g).column(index) for g in range(about.num_row_groups)]
                size = sum(part.total_uncompressed_size for part in parts)
                if size > _MOST_OTHER_BYTES * about.num_rows + _PAGE_BYTES * len(parts):
                    found[leaf.path.removesuffix(".bytes")] = leaf.path, size
    return found


def _records(path: Path, settings: Data) -> Records:
    import pyarrow

    binary = _image_columns(path)
    heading = image_column(list(binary), str(path), settings)
    name, size = binary[heading]
    with open_parquet(path) as file:
        about, schema = file.metadata, file.schema_arrow
        leaves = [leaf.path for leaf in file.schema]
        plain = [field.name for field in schema if is_plain(field.type)]
        columns = file.read(plain).to_pydict()
        if "objects" in schema.names and not set(plain) & {"label", "labels", settings.labels}:
            raise InputError(
                f'"objects" in {path} holds boxes, and does not say in which form. Convert the '
                "data to COCO, or give a table with the columns xmin, ymin, xmax and ymax."
            )
        for key, _, value in (folder.partition("=") for folder in path.parts[:-1] if "=" in folder):
            columns.setdefault(key, [unquote(value)] * about.num_rows)  # as Hive partitions them
        names = [None] * about.num_rows
        if f"{heading}.path" in leaves:
            stored = file.read([f"{heading}.path"]).column(0).flatten()[0]
            names = stored.cast(pyarrow.string()).to_pylist()

    counts = (about.row_group(group).num_rows for group in range(about.num_row_groups - 1))
    starts, mean_bytes = tuple(accumulate(counts, initial=0)), size // max(about.num_rows, 1)
    column = _Column(str(path), name, starts, mean_bytes, File(str(path)).identity())
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    except LookupError, TypeError, ValueError:
        features = {}
    cells = [ParquetCell(column, row) for row in range(about.num_rows)]
    return Records(str(path), names, cells, columns, class_names_in(features))


def is_plain(kind: Any) -> bool:
    """Whether an Arrow type is a number, text or a list of those, as a label or a group may be."""
    from pyarrow import types

    kind = getattr(kind, "value_type", kind)
    is_bytes = types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)
    return not (is_bytes or types.is_nested(kind))
