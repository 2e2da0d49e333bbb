"""Zip and tar archives, unpacked once into the cache."""

import lzma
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
from regraft.storage import cache_root, file_identity, key_of, whole

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_EXPANSION = 200  # times the archive's size, once past _ALWAYS_ALLOWED bytes
_ALWAYS_ALLOWED = 1_000_000_000

_Entry = tuple[str, int, Callable[[], IO[bytes] | None]]  # name, size, how to open it


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def unpacked(archive: Path) -> Path:
    """The folder that holds the archive's regular files. Links and devices are not made."""
    folder = cache_root() / "datasets" / key_of(file_identity(archive))
    if folder.is_dir():
        return folder

    try:
        with whole(folder) as scratch, archive.open("rb") as raw:
            scratch.mkdir()
            if archive.suffix.lower() == ".zip":
                with zipfile.ZipFile(raw) as zipped:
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
        elif entry.islnk():  # tar stores a second name of one file so
            yield entry.name, tar.getmember(entry.linkname).size, partial(tar.extractfile, entry)


def _write(entries: Iterable[_Entry], archive: Path, raw: IO[bytes], folder: Path) -> None:
    size, position = archive.stat().st_size, 0
    allowance = max(MAX_EXPANSION * size, _ALWAYS_ALLOWED)
    with job(f"Unpacking {archive.name}", size) as advance:
        for name, length, open_entry in entries:
            target = folder / name
            if ".." in Path(name).parts or Path(name).anchor:
                raise InputError(f'{archive} holds "{name}", a path outside its folder.')
            allowance -= length
            if allowance < 0:
                raise InputError(
                    f"{archive} expands to over {MAX_EXPANSION} times its size. "
                    "If you trust it, unpack it yourself and give the folder."
                )

            target.parent.mkdir(parents=True, exist_ok=True)
            if source := open_entry():
                with source, target.open("wb") as file:
                    shutil.copyfileobj(source, file)
            reached = max(position, min(raw.tell(), size - 1))
            advance(reached - position)
            position = reached
        advance(size - position)
