"""The cache: equally shaped rows, found by a digest, in immutable memory-mapped shards.

Scan records, pixels and features all live in such stores. A shard is its rows, their digests and
their number, so one that was cut short is seen and ignored.
"""

import math
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from regraft.events import Note, emit
from regraft.storage import PARTIAL_SUFFIX, cache_limit, cache_root, key_of, remove, whole

Digests = NDArray[np.bytes_]
DIGEST = np.dtype("S32")

ROW_KINDS = ("scans", "pixels", "features")
KINDS = (*ROW_KINDS, "datasets", "speeds")

_COUNT = np.dtype("<u8")
_SHARD_BYTES = 512_000_000
_SHARD_ROWS = 50_000
_IN_USE_SECONDS = 600  # a shard used this lately may be a running job's, and is not evicted


class RowStore:
    """The cached rows of one kind that were computed in one way, which `recipe` describes."""

    def __init__(self, kind: str, recipe: object, dtype: DTypeLike, shape: tuple[int, ...] = ()):
        self.dtype, self.shape = np.dtype(dtype), shape
        self.folder = cache_root() / kind / key_of(recipe, self.dtype, shape)
        self.row_bytes = self.dtype.itemsize * math.prod(shape)

    def find(self, digests: Digests) -> "CachedRows":
        shard_of, row_of = np.full(len(digests), -1), np.zeros(len(digests), dtype=np.intp)
        shards: list[NDArray[Any]] = []
        order = digests.argsort()
        wanted = digests[order]

        for path in sorted(self.folder.glob("*.rows")):
            with suppress(OSError, ValueError):  # evicted meanwhile, or damaged
                rows, stored = self._open(path)
                first, last = (wanted.searchsorted(stored, side) for side in ("left", "right"))
                copies = last - first
                if copies.any():
                    within = np.arange(copies.sum()) - np.repeat(copies.cumsum() - copies, copies)
                    found = order[np.repeat(first, copies) + within]
                    shard_of[found] = len(shards)
                    row_of[found] = np.repeat(np.arange(len(stored)), copies)
                    shards.append(rows)
                    os.utime(path)  # eviction goes by last use
        return CachedRows(self, shards, shard_of, row_of)

    @contextmanager
    def writing(self, rows: int) -> Iterator["ShardWriter"]:
        """Make room for so many rows, and give a writer. Those that do not fit are not kept."""
        room = _make_room(rows * (self.row_bytes + DIGEST.itemsize), spare=self.folder)
        writer = ShardWriter(self, room)
        try:
            yield writer
        finally:
            writer.finish_shard()  # also after Ctrl-C: finished rows are good

    def _open(self, path: Path) -> tuple[NDArray[Any], Digests]:
        size = path.stat().st_size - _COUNT.itemsize
        count = size // (self.row_bytes + DIGEST.itemsize)
        if count < 1 or np.fromfile(path, _COUNT, offset=size)[0] != count:
            raise ValueError("the shard has the wrong length")
        rows = np.memmap(path, self.dtype, mode="r", shape=(count, *self.shape))
        return rows, np.fromfile(path, DIGEST, count, offset=count * self.row_bytes)


@dataclass(frozen=True)
class CachedRows:
    """The answer to a search: for each digest asked about, where its row is, if anywhere."""

    store: RowStore
    shards: list[NDArray[Any]]
    shard_of: NDArray[np.intp]
    row_of: NDArray[np.intp]

    @property
    def missing(self) -> NDArray[np.bool_]:
        return self.shard_of < 0

    def take(self, positions: NDArray[np.intp] | slice = slice(None)) -> NDArray[Any]:
        """A copy of these rows, with zeros for the missing ones."""
        shard_of, row_of = self.shard_of[positions], self.row_of[positions]
        rows = np.zeros((len(shard_of), *self.store.shape), self.store.dtype)
        for shard in np.unique(shard_of[shard_of >= 0]):
            here = shard_of == shard
            rows[here] = self.shards[shard][row_of[here]]
        return rows


class ShardWriter:
    """Appends rows until its room runs out. A cache that cannot be written only costs time."""

    def __init__(self, store: RowStore, room: int) -> None:
        self.rows_left = max(room, 0) // (store.row_bytes + DIGEST.itemsize)
        self._store = store
        self._stack = ExitStack()
        self._file: BinaryIO | None = None
        self._digests: list[bytes] = []

    def add(self, digest: bytes, row: NDArray[Any]) -> None:
        if not self.rows_left:
            return

        self.rows_left -= 1
        with self._giving_up_on_failure():
            self._file = self._file or self._start_shard()
            self._file.write(row.tobytes())
            self._digests.append(digest)
        if len(self._digests) >= min(_SHARD_ROWS, _SHARD_BYTES / self._store.row_bytes):
            self.finish_shard()

    def finish_shard(self) -> None:
        if self._file is None:
            return
        with self._giving_up_on_failure():
            self._file.write(
                b"".join(self._digests) + np.array(len(self._digests), _COUNT).tobytes()
            )
            self._stack.close()
        self._file, self._digests = None, []

    def _start_shard(self) -> BinaryIO:
        scratch = self._stack.enter_context(whole(self._store.folder / f"{uuid.uuid4().hex}.rows"))
        return self._stack.enter_context(scratch.open("wb"))

    @contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError):
                self._stack.__exit__(type(error), error, None)
            self.rows_left, self._file, self._digests = 0, None, []
            emit(Note(f"Going on without the cache in {cache_root()}: {error.strerror}."))


def cache_sizes() -> dict[str, int]:
    """Bytes in the cache, by kind."""
    return {
        kind: sum(status.st_size for _, status in _files(cache_root() / kind)) for kind in KINDS
    }


def clear_cache() -> None:
    """Remove what Regraft put there, and nothing else that the folder may hold."""
    for kind in KINDS:
        for entry in (cache_root() / kind).glob("*"):
            if len(entry.name) == DIGEST.itemsize and set(entry.name) <= set("0123456789abcdef"):
                remove(entry)


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in folder.rglob("*"):
        with suppress(OSError):
            if path.is_file():
                yield path, path.stat()


def _make_room(wanted: int, spare: Path) -> int:
    """Evict the least recently used shards of other stores; give the room that there then is."""
    if not wanted:
        return 0
    files = [
        (path, status)
        for kind in ROW_KINDS
        for path, status in _files(cache_root() / kind)
        if path.suffix in (".rows", PARTIAL_SUFFIX)
    ]
    room = cache_limit() - sum(status.st_size for _, status in files)
    for path, status in sorted(files, key=lambda file: file[1].st_mtime):
        if room >= wanted:
            break
        if path.parent != spare and status.st_mtime < time.time() - _IN_USE_SECONDS:
            with suppress(OSError):
                path.unlink()
                room += status.st_size
    return room
