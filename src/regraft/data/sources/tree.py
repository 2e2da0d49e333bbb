"""Walking a user's folders: past litter, through links, and never in circles."""

import os
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from regraft.data.listing import Split
from regraft.data.sources.mounts import mount_of
from regraft.errors import InputError
from regraft.images import dicom
from regraft.images.decoding import EXTENSIONS
from regraft.storage import OUTPUT_MARKER, PathLike

_LITTER = frozenset(
    {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}
)
_IMAGE_ENDINGS = tuple(EXTENSIONS)
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), Split.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval"), Split.VALIDATION),
    **dict.fromkeys(("test", "testing", "holdout"), Split.TEST),
}
_SPLIT_NAME = re.compile(
    rf"(?:seg[ _-]|obj_|split=)?({'|'.join(_SPLIT_WORDS)})"
    r"(?:[ _-]?(?:set|data|dataset|split|images|imgs|20\d\d))?"
)


@dataclass(frozen=True)
class Contents:
    """What is directly inside a folder, without litter, in sorted order."""

    folders: list[Path]
    files: list[str]

    @property
    def images(self) -> list[str]:
        return [path for path in self.files if has_image_name(path)]

    @cached_property
    def others(self) -> list[str]:
        return [path for path in self.files if not path.lower().endswith(_IMAGE_ENDINGS)]


_known: ContextVar[dict[Hashable, Any] | None] = ContextVar("known", default=None)


@contextmanager
def listing_once() -> Iterator[None]:
    """Inside the block, a folder is listed once, however many readers look at it."""
    with _known.set({} if (known := _known.get()) is None else known):
        yield


def contents(folder: Path) -> Contents:
    return once(_listed, folder)


def once[Found](look: Callable[[Path], Found], folder: Path) -> Found:
    """Under `listing_once`, what `look` found the first time."""
    if (known := _known.get()) is None:
        return look(folder)
    if (look, folder) not in known:
        known[look, folder] = look(folder)
    found: Found = known[look, folder]
    return found


def _listed(folder: Path) -> Contents:
    if (mount := mount_of(folder)) and mount.names_in:
        inner, names = mount.names_in(folder)
        return Contents([folder / n for n in inner], [os.path.join(folder, n) for n in names])
    try:
        with os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None

    folders, files = [], []
    for entry in entries:
        if is_litter(entry.name):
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


def image_files(*paths: PathLike) -> Iterator[str]:
    """Those of these files, and of the files under these folders, that are images."""
    for path in filter(os.path.exists, paths):
        inside = walk(Path(path)) if os.path.isdir(path) else [os.fspath(path)]
        yield from filter(_is_image_file, inside)


def _is_image_file(path: str) -> bool:
    if has_image_name(path) or not may_be_dicom(path):
        return has_image_name(path)
    with suppress(OSError), open(path, "rb") as stream:
        return dicom.is_dicom(stream)
    return False


def files_near(path: Path, endings: str | tuple[str, ...], depth: int) -> list[Path]:
    """The file itself; or those in the folder and so many levels of folders under it."""
    if path.is_file():
        return [path] if path.name.lower().endswith(endings) else []
    inside = contents(path)
    found = [Path(file) for file in inside.others if file.lower().endswith(endings)]
    deeper = (files_near(folder, endings, depth - 1) for folder in inside.folders if depth)
    return [*found, *chain(*deeper)]


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def may_be_dicom(path: str) -> bool:
    """Such files often have no ending, or are named by a number with dots in it."""
    ending = os.path.splitext(path)[1].lower()
    return not ending or ending in dicom.EXTENSIONS or ending[1:].isdecimal()


def has_image_name(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in EXTENSIONS


def split_named(name: str) -> Split:
    """The split that a folder name or table cell stands for, or `Split.NONE`."""
    match = _SPLIT_NAME.fullmatch(name.strip().lower())
    return _SPLIT_WORDS[match[1]] if match else Split.NONE


def split_in_name(name: str) -> Split:
    """As in `train_labels` or `trainLabels`. A name with two, like `train_test`, is neither."""
    splits = set(map(split_named, re.findall("[A-Z]?[a-z]+|[A-Z]+", name))) - {Split.NONE}
    return splits.pop() if len(splits) == 1 else Split.NONE


def split_of_path(relative: str) -> Split:
    """The split that one of a file's folders is named for."""
    return max(map(split_named, relative.split(os.sep)[:-1]), default=Split.NONE)


def _leads_back(entry: os.DirEntry[str]) -> bool:
    """Whether a link points at a folder that it is itself inside."""
    return entry.is_symlink() and Path(entry).parent.resolve().is_relative_to(Path(entry).resolve())
