"""Zip and tar archives, unpacked once into the cache."""

import io
import lzma
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from regraft.errors import InputError
from regraft.events import job
from regraft.storage import atomic_write, cache_root, file_identity, key_of

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_EXPANSION = 200  # times the archive's size, once past _ALWAYS_ALLOWED bytes
_ALWAYS_ALLOWED = 1_000_000_000
_BLOCK = 4096  # what even an empty file takes

_Entry = tuple[str, int, Callable[[], IO[bytes] | None]]  # name, size, how to open it


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def unpacked(archive: Path) -> Path:
    """The folder that holds the archive's files. A link becomes a copy, or else an empty file."""
    folder = cache_root() / "datasets" / key_of(file_identity(archive))
    if folder.is_dir():
        return folder

    try:
        with atomic_write(folder) as scratch, archive.open("rb") as raw:
            scratch.mkdir()
            if archive.suffix.lower() == ".zip":
                with zipfile.ZipFile(raw) as zipped:
                    _check_expansion(archive, sum(e.file_size + _BLOCK for e in zipped.infolist()))
                    _write(_zip_entries(zipped), archive, raw, scratch)
            else:
                with tarfile.open(fileobj=raw) as tar:
                    _write(_tar_entries(tar), archive, raw, scratch)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{archive} is damaged, or not an archive: {error}.") from None
    except (OSError, RuntimeError) as error:  # zipfile raises the latter for a password
        if not folder.is_dir():  # else another run has just unpacked it
            raise InputError(f"Cannot unpack {archive} into {cache_root()}: {error}.") from None
    return folder


def _zip_entries(zipped: zipfile.ZipFile) -> Iterable[_Entry]:
    for entry in zipped.infolist():
        name = entry.filename
        if not entry.flag_bits & 0x800:  # macOS and Info-ZIP write UTF-8 names without saying so
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if not name.endswith(("/", "\\")):
            yield name.replace("\\", "/"), entry.file_size, partial(zipped.open, entry)


def _tar_entries(tar: tarfile.TarFile) -> Iterable[_Entry]:
    for entry in tar:
        if entry.isfile():
            yield entry.name, entry.size, partial(tar.extractfile, entry)
        elif entry.islnk() or entry.issym():
            try:
                linked = tar.extractfile(entry)
            except KeyError, RecursionError:  # it leads out of the archive: the scan names it
                linked = None
            size = linked.seek(0, os.SEEK_END) if linked else 0
            yield entry.name, size, partial(tar.extractfile, entry) if linked else io.BytesIO


def _check_expansion(archive: Path, expanded: int) -> None:
    if expanded > _ALWAYS_ALLOWED and expanded > MAX_EXPANSION * archive.stat().st_size:
        raise InputError(
            f"{archive} expands to over {MAX_EXPANSION} times its size. "
            "If you trust it, unpack it yourself and give the folder."
        )


def _write(entries: Iterable[_Entry], archive: Path, raw: IO[bytes], folder: Path) -> None:
    size, position, expanded = archive.stat().st_size, 0, 0
    with job(f"Unpacking {archive.name}", size) as advance:
        for name, length, open_entry in entries:
            target = folder / name
            if ".." in Path(name).parts or Path(name).anchor:
                raise InputError(f'{archive} holds "{name}", a path outside its folder.')
            _check_expansion(archive, expanded := expanded + length + _BLOCK)

            target.parent.mkdir(parents=True, exist_ok=True)
            if source := open_entry():
                with source, target.open("wb") as file:
                    shutil.copyfileobj(source, file)
            reached = max(position, min(raw.tell(), size - 1))
            advance(reached - position)
            position = reached
        advance(size - position)
