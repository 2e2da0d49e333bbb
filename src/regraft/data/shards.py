"""Shards: immutable files of equally long rows, each with a digest to find it by.

A shard is its rows, then each row's digest and checksum, then the number of rows. Rows are read
and not memory-mapped, so they take no memory, and a damaged or vanished one is only missing.
"""

import io
import os
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

DIGEST = np.dtype("S32")
ENTRY = np.dtype([("digest", DIGEST), ("checksum", "<u4")])
SUFFIX = ".rows"

_COUNT = np.dtype("<u8")
_SECONDS_BETWEEN_TOUCHES = 60


def entry_for(digest: bytes, row: bytes) -> tuple[bytes, int]:
    return digest, _checksum(digest, row)


def _checksum(digest: bytes, row: bytes | memoryview) -> int:
    return zlib.crc32(row, zlib.crc32(digest))


def ending(entries: list[tuple[bytes, int]]) -> bytes:
    """What follows the rows."""
    return np.array(entries, ENTRY).tobytes() + np.array(len(entries), _COUNT).tobytes()


class Shard:
    def __init__(self, path: Path, row_bytes: int) -> None:
        """Raises `ValueError` for a file that was cut short."""
        size = path.stat().st_size - _COUNT.itemsize
        count = size // (row_bytes + ENTRY.itemsize)
        if count < 1 or np.fromfile(path, _COUNT, offset=size).tolist() != [count]:
            raise ValueError("the shard has the wrong length")

        self.path, self.entries = path, np.fromfile(path, ENTRY, count, offset=count * row_bytes)
        self._row_bytes, self._touched = row_bytes, 0.0
        self._checked = np.zeros(count, dtype=bool)

    def read(self, rows: NDArray[np.intp], into: list[NDArray[Any]]) -> bool:
        """Fill each buffer with its row. False if they are not all as they were written."""
        try:
            with self.path.open("rb", buffering=0) as file:
                pairs = zip(rows.tolist(), into, strict=True)
                is_whole = all(self._read_row(file, row, buffer) for row, buffer in pairs)
            if not is_whole:
                self.path.unlink()  # once it is closed, or Windows would refuse
        except OSError:
            return False
        self.touch()
        return is_whole

    def touch(self) -> None:
        """Eviction goes by last use."""
        if time.time() > self._touched + _SECONDS_BETWEEN_TOUCHES:
            self._touched = time.time()
            with suppress(OSError):
                os.utime(self.path)

    def _read_row(self, file: io.FileIO, row: int, buffer: NDArray[Any]) -> bool:
        file.seek(row * self._row_bytes)
        if file.readinto(buffer.data) != self._row_bytes:
            return False
        if not self._checked[row]:
            digest, checksum = cast(tuple[bytes, int], self.entries[row].item())
            self._checked[row] = _checksum(digest, buffer.data) == checksum
        return bool(self._checked[row])
