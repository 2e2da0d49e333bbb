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
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from filelock import FileLock

from regraft.data.items import File, Item, Restorable
from regraft.data.sources.mounts import Mount
from regraft.errors import InputError, UnreadableImage
from regraft.events import job
from regraft.storage import atomic_write, cache_root, file_identity, key_of, remove

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_EXPANSION = 200  # times the archive's size, once past _ALWAYS_ALLOWED bytes
_ALWAYS_ALLOWED = 1_000_000_000
DAMAGE = zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError

_MARKER, _TRIES = ".unpacked", 3
_ACCENTED = set("ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜáíóúñÑß")
_BLOCK = 4096  # what even an empty file takes

_Entry = tuple[str, int, Callable[[], IO[bytes] | None]]  # name, size, how to open it


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


@dataclass(frozen=True)
class Unpacked:
    """The folder that holds an archive's files. A link becomes a copy, or else an empty file."""

    archive: Path
    folder: Path

    @property
    def mount(self) -> Mount:
        return Mount(self.folder, str(self.archive), lambda item: Restorable(item, self.restore))

    def item(self, name: str) -> Item:
        return Restorable(File(str(self.folder / name)), self.restore)

    def restore(self) -> None:
        """Unpack it, unless that is done. The marker goes if the cache is cleared meanwhile."""
        marker = self.folder / _MARKER
        if marker.exists():
            return
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self.folder}.lock"):
                for _ in range(_TRIES):
                    if not marker.exists():
                        remove(self.folder)
                        _unpack(self.archive, self.folder)
                marker.stat()
        except FileNotFoundError as error:
            raise UnreadableImage(f"{error.filename} is no longer there") from error
        except DAMAGE as error:
            raise InputError(f"{self.archive} is damaged, or not an archive: {error}.") from None
        except (OSError, RuntimeError) as error:  # zipfile raises the latter for a password
            raise InputError(
                f"Cannot unpack {self.archive} into {cache_root()}: {error}."
            ) from None


def unpacked(archive: Path) -> Unpacked:
    found = Unpacked(archive, cache_root() / "datasets" / key_of(file_identity(archive)))
    found.restore()
    return found


def _unpack(archive: Path, folder: Path) -> None:
    with archive.open("rb") as raw, suppress(FileNotFoundError), atomic_write(folder) as scratch:
        scratch.mkdir()
        (scratch / _MARKER).touch()
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(raw) as zipped:
                _check_expansion(archive, sum(e.file_size + _BLOCK for e in zipped.infolist()))
                _write(list(_zip_entries(zipped)), archive, raw, scratch)
        else:
            with tarfile.open(fileobj=raw) as tar:
                _write(_tar_entries(tar), archive, raw, scratch)


def _zip_entries(zipped: zipfile.ZipFile) -> Iterable[_Entry]:
    for entry in zipped.infolist():
        name = entry.filename
        if not entry.flag_bits & 0x800 and name == entry.orig_filename.replace(os.sep, "/"):
            try:  # macOS and Info-ZIP write UTF-8 names without saying so
                name = name.encode("cp437").decode()
            except UnicodeError:
                _check_folder_names(name, zipped)
        if not name.endswith(("/", "\\")):
            yield name.replace("\\", "/"), entry.file_size, partial(zipped.open, entry)


def _check_folder_names(name: str, zipped: zipfile.ZipFile) -> None:
    """The format's own code page has a few accented letters, as in `café`, and no other script."""
    for folder in name.split("/")[:-1]:
        others = [letter for letter in folder if not letter.isascii()]
        if len(others) > len(folder) / 3 or not set(others) <= _ACCENTED:
            raise InputError(
                f"The names in {zipped.filename} are in a Windows code page, and it does not say "
                f'which, so a folder would be read as "{folder}". Unpack it where it was made and '
                "give the folder, or zip it again with UTF-8 names."
            )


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
