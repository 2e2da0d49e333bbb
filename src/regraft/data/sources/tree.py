"""Walking a user's folders: past litter, through links, and never in circles."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from regraft.data.listing import Split
from regraft.errors import InputError
from regraft.images.decoding import EXTENSIONS
from regraft.storage import OUTPUT_MARKER

_LITTER = frozenset(
    {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}
)
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), Split.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval"), Split.VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout"), Split.TEST),
}
_SPLIT_NAME = re.compile(
    rf"(?:seg[ _-])?({'|'.join(_SPLIT_WORDS)})(?:[ _-]?(?:set|data|dataset|split|images|imgs))?"
)


@dataclass(frozen=True)
class Contents:
    """What is directly inside a folder, without litter, in sorted order."""

    folders: list[Path]
    files: list[str]

    @property
    def images(self) -> list[str]:
        return [path for path in self.files if has_image_name(path)]


_known: ContextVar[dict[Path, Contents] | None] = ContextVar("known", default=None)


@contextmanager
def listing_once() -> Iterator[None]:
    """Inside the block, a folder is listed once, however many readers look at it."""
    with _known.set(_known.get() or {}):
        yield


def contents(folder: Path) -> Contents:
    if (known := _known.get()) is None:
        return _listed(folder)
    if folder not in known:
        known[folder] = _listed(folder)
    return known[folder]


def _listed(folder: Path) -> Contents:
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None

    folders, files = [], []
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _LITTER:
            continue
        if entry.is_symlink() and not os.path.exists(entry.path):
            files.append(entry.path)  # broken: the scan names it
        elif entry.is_file():
            files.append(entry.path)
        elif entry.is_dir() and not _leads_back(entry) and not Path(entry, OUTPUT_MARKER).exists():
            folders.append(Path(entry))
    return Contents(folders, files)


def walk(folder: Path, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Every file under a folder, at any depth."""
    real = os.path.realpath(folder)
    if real not in above:
        inside = contents(folder)
        yield from inside.files
        for child in inside.folders:
            yield from walk(child, above | {real})


def has_image_name(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in EXTENSIONS


def split_named(name: str) -> Split:
    """The split that a folder name or table cell stands for, or `Split.NONE`."""
    match = _SPLIT_NAME.fullmatch(name.strip().lower())
    return _SPLIT_WORDS[match[1]] if match else Split.NONE


def split_of_path(relative: str) -> Split:
    """The split that one of a file's folders is named for."""
    return max(map(split_named, relative.split(os.sep)[:-1]), default=Split.NONE)


def _leads_back(entry: os.DirEntry[str]) -> bool:
    """Whether a link points at a folder that it is itself inside."""
    return entry.is_symlink() and Path(entry).parent.resolve().is_relative_to(Path(entry).resolve())
