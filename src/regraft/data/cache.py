"""The cache: stores of equally shaped rows, found by a digest, within one limit on their size.

Scan records, pixels, features and solved heads all live in such stores.
"""

import math
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from regraft.data.shards import DIGEST, ENTRY, SUFFIX, Shard, ending, entry_for
from regraft.events import Note, emit
from regraft.parallel import local_processes
from regraft.storage import PARTIAL_SUFFIX, atomic_write, cache_limit, cache_root, key_of, remove

Digests = NDArray[np.bytes_]

# How far each kind may fill the limit. Pixels leave room for what saves more time by the byte.
_FILLS = {"scans": 1.0, "pixels": 0.8, "features": 0.97, "heads": 0.97}
KINDS = (*_FILLS, "datasets", "speeds")

_SHARD_BYTES, _SHARD_ROWS = 512_000_000, 50_000
_SHARD_SECONDS = 30  # of work, which is the most that a killed run loses
_IN_USE_SECONDS = 600  # a shard used this lately may be a running job's, and is not evicted


class RowStore:
    """The cached rows of one kind that were computed in one way, which `recipe` describes."""

    def __init__(self, kind: str, recipe: object, dtype: DTypeLike, shape: tuple[int, ...] = ()):
        self.kind, self.dtype, self.shape = kind, np.dtype(dtype), shape
        self.folder = cache_root() / kind / key_of(recipe, self.dtype, shape)
        self.row_bytes = self.dtype.itemsize * math.prod(shape)

    def find(self, digests: Digests) -> CachedRows:
        shard_of, row_of = np.full(len(digests), -1), np.zeros(len(digests), dtype=np.intp)
        shards: list[Shard] = []
        order = digests.argsort()
        wanted = digests[order]

        for shard in self._shards():
            stored = shard.entries["digest"]
            first, last = (wanted.searchsorted(stored, side) for side in ("left", "right"))
            copies = last - first
            if copies.any():
                within = np.arange(copies.sum()) - np.repeat(copies.cumsum() - copies, copies)
                found = order[np.repeat(first, copies) + within]
                shard_of[found] = len(shards)
                row_of[found] = np.repeat(np.arange(len(stored)), copies)
                shards.append(shard)
                shard.touch()
        return CachedRows(self, shards, shard_of, row_of)

    def digests(self) -> set[bytes]:
        return {digest for shard in self._shards() for digest in shard.entries["digest"].tolist()}

    @contextmanager
    def writing(self, rows: int) -> Iterator[ShardWriter]:
        """Make room for so many rows, and give a writer. Those that do not fit are not kept."""
        each, writers = self.row_bytes + ENTRY.itemsize, local_processes()
        room = _make_room(rows * each * writers, self) if rows else 0
        writer = ShardWriter(self, max(room, 0) // each // writers)
        try:
            yield writer
        finally:
            writer.finish_shard()  # also after Ctrl-C: finished rows are good

    def _shards(self) -> Iterator[Shard]:
        for path in sorted(self.folder.glob(f"*{SUFFIX}")):
            with suppress(OSError, ValueError):  # evicted meanwhile, or damaged
                yield Shard(path, self.row_bytes)


@dataclass(frozen=True)
class CachedRows:
    """The answer to a search: for each digest asked about, where its row is, if anywhere."""

    store: RowStore
    shards: list[Shard]
    shard_of: NDArray[np.intp]
    row_of: NDArray[np.intp]

    @property
    def missing(self) -> NDArray[np.bool_]:
        return self.shard_of < 0

    def take(
        self, positions: NDArray[np.intp] | slice = slice(None)
    ) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """These rows, and the indices among them of those that the caller must still fill in."""
        shard_of, row_of = self.shard_of[positions].copy(), self.row_of[positions]
        raw = np.zeros((len(shard_of), self.store.row_bytes), np.uint8)
        for shard in np.unique(shard_of[shard_of >= 0]):
            here = np.flatnonzero(shard_of == shard)
            if not self.shards[shard].read(row_of[here], [raw[index] for index in here.tolist()]):
                shard_of[here], raw[here] = -1, 0
        rows = raw.view(self.store.dtype).reshape(len(raw), *self.store.shape)
        return rows, np.flatnonzero(shard_of < 0)


class ShardWriter:
    """Appends rows until its room runs out. A cache that cannot be written only costs time."""

    def __init__(self, store: RowStore, rows_left: int) -> None:
        self.rows_left, self._store = rows_left, store
        self._stack = ExitStack()
        self._file: BinaryIO | None = None
        self._entries: list[tuple[bytes, int]] = []
        self._began = 0.0

    def add(self, digest: bytes, row: NDArray[Any]) -> None:
        if not self.rows_left:
            return

        self.rows_left -= 1
        with self._giving_up_on_failure():
            content, self._file = row.tobytes(), self._file or self._start_shard()
            self._file.write(content)
            self._entries.append(entry_for(digest, content))
        is_full = len(self._entries) >= min(_SHARD_ROWS, _SHARD_BYTES / self._store.row_bytes)
        if is_full or time.monotonic() > self._began + _SHARD_SECONDS:
            self.finish_shard()

    def finish_shard(self) -> None:
        if self._file is None:
            return
        with self._giving_up_on_failure():
            self._file.write(ending(self._entries))
            self._stack.close()
        self._file, self._entries = None, []

    def _start_shard(self) -> BinaryIO:
        self._began = time.monotonic()
        path = self._store.folder / f"{uuid.uuid4().hex}{SUFFIX}"
        return self._stack.enter_context(self._stack.enter_context(atomic_write(path)).open("wb"))

    @contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError):
                self._stack.__exit__(type(error), error, None)
            self.rows_left, self._file, self._entries = 0, None, []
            _say_once(f"Going on without the cache in {cache_root()}: {error.strerror}.")


@cache
def _say_once(text: str) -> None:
    emit(Note(text))


def cache_sizes() -> dict[str, int]:
    """Bytes in the cache, by kind."""
    return {kind: sum(status.st_size for _, status in _files(kind)) for kind in KINDS}


def clear_cache() -> None:
    """Remove what Regraft put there, and nothing else that the folder may hold."""
    for kind in KINDS:
        for entry in (cache_root() / kind).glob("*"):
            is_key = len(entry.name) == DIGEST.itemsize and set(entry.name) <= set(
                "0123456789abcdef"
            )
            if is_key or entry.suffix == PARTIAL_SUFFIX:
                with suppress(FileNotFoundError):  # a running job finds it whole, or not at all
                    remove(entry.rename(entry.with_name(f"{uuid.uuid4().hex}{PARTIAL_SUFFIX}")))


def _files(kind: str) -> Iterator[tuple[Path, os.stat_result]]:
    for path in (cache_root() / kind).rglob("*"):
        with suppress(OSError):
            if path.is_file():
                yield path, path.stat()


def _make_room(wanted: int, store: RowStore) -> int:
    """Evict the least recently used shards of other stores; give the room that there then is.

    Scan records make way only for others of their kind: they are what makes a restart quick.
    """
    files = [
        (status.st_mtime, status.st_size, kind, path)
        for kind in _FILLS
        for path, status in _files(kind)
        if path.suffix in (SUFFIX, PARTIAL_SUFFIX)
    ]
    room = int(_FILLS[store.kind] * cache_limit()) - sum(size for _, size, _, _ in files)
    for used, size, kind, path in sorted(files):
        is_spared = path.parent == store.folder or (kind == "scans" and store.kind != "scans")
        goes = path.suffix == PARTIAL_SUFFIX or (room < wanted and not is_spared)
        if goes and used < time.time() - _IN_USE_SECONDS:
            with suppress(OSError):
                path.unlink()
                room += size
    return room
