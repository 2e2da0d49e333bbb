"""Finding the file that a table cell means."""

import os
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from regraft.data.listing import Split, class_key
from regraft.data.sources.tree import (
    contents,
    has_image_name,
    once,
    split_named,
    split_of_path,
    walk,
)
from regraft.errors import InputError
from regraft.flags import setting

ANNOTATION_FOLDERS = "annotations", "annotation", "labels", "lists", "meta", "splits"
_ABSOLUTE = re.compile("/|[A-Za-z][A-Za-z0-9]*:/")
_UPLOAD = re.compile("[0-9a-f]{8}-(.+)")  # as Label Studio renames a file

Parts = tuple[str, ...]


class Locator:
    """Takes a path from the root, a name or id without folder or extension, or a path that was
    written on another machine. Letter case counts only where it tells two files apart."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, cell: str, split: Split, where: str) -> str | None:
        cell = cell.replace("\\", "/")
        direct = os.path.normpath(os.path.join(self.root, cell))
        if os.path.isfile(direct):
            return direct

        parts = tuple(_fold(part) for part in cell.split("/") if part not in ("", ".", ".."))
        found = self._ending_alike(parts, is_absolute=bool(_ABSOLUTE.match(cell)))
        if not found and parts and (upload := _UPLOAD.fullmatch(parts[-1])):
            found = self._index[0].get((upload[1],), [])
        if len(parts) == 1:
            found = [path for path in found if self._may_be_in(split, self.split_of(path))]
        for preferred in (
            lambda path: self.split_of(path) == (split or Split.TRAIN),
            lambda path: os.path.basename(cell) in (os.path.basename(path), Path(path).stem),
        ):
            if len(found) > 1:
                found = list(filter(preferred, found)) or found
        if len(found) > 1:
            raise InputError(
                f'{where}: "{cell}" could be {found[0]} or {found[1]}. Write its path in full, or '
                f"name the folder with {setting('data.images', 'FOLDER')}."
            )
        return found[0] if found else None

    def split_of(self, path: str) -> Split:
        """The split that a folder between the root and the file is named for."""
        relative = self._relative(path)
        return Split.NONE if os.path.isabs(relative) else split_of_path(relative)

    def _ending_alike(self, parts: Parts, is_absolute: bool) -> list[str]:
        """Files whose path ends in `parts`, or is the end of it. Folders may say which class."""
        by_ending, folders = self._index
        if parts in by_ending:
            return by_ending[parts]
        for start in range(1, len(parts)):
            if whole := by_ending.get(("", *parts[start:])):
                return whole if start < len(parts) - 1 or parts[-2] not in folders else []
        moved = is_absolute and len(parts) > 1 and parts[-2] not in folders
        return by_ending.get(parts[-1:], []) if moved else []

    def _may_be_in(self, split: Split, folder: Split) -> bool:
        """Names such as `7.jpg` recur in `train/` and `test/`: a row never borrows the other's."""
        if folder in (Split.NONE, split):
            return True
        return folder != Split.TEST and split not in self._split_folders

    @cached_property
    def _split_folders(self) -> set[Split]:
        return {split_named(folder.name) for folder in contents(self.root).folders} - {Split.NONE}

    @cached_property
    def _index(self) -> tuple[dict[Parts, list[str]], set[str]]:
        """Each image under every ending of its path, where "" is the root; and all folder names."""
        by_ending, names = defaultdict(list), set()
        for path in filter(has_image_name, walk(self.root)):
            *folders, name = "", *map(_fold, self._relative(path).split(os.sep))
            names.update(folders)
            for start in range(len(folders) + 1):
                for last in (name, os.path.splitext(name)[0]):
                    by_ending[*folders[start:], last].append(path)
        return by_ending, names

    def _relative(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.root, ""))


def image_for(annotation: Path, root: Path) -> str | None:
    """From the root, the image with this file's name and split whose folders are most like its."""
    own = os.path.relpath(annotation, root)

    def likeness(path: str) -> tuple[int, bool]:
        shared = set(path.split(os.sep)[:-1]) & set(own.split(os.sep)[:-1])
        return len(shared), not path.lower().endswith(".png")  # which may be its mask

    named = once(_images_by_stem, root).get(annotation.stem, ())
    splits = {Split.NONE, split_of_path(own)}
    fitting = (path for path in named if len(splits) == 1 or split_of_path(path) in splits)
    return max(fitting, key=likeness, default=None)


def images_root(annotations: Path) -> Path:
    """The file's own folder; or the one above, if it is a folder only for such files."""
    folder = annotations.parent
    is_apart = folder.resolve().name.lower() in ANNOTATION_FOLDERS
    if is_apart and not any(map(has_image_name, walk(folder))):
        return Path(os.path.normpath(folder / ".."))
    return folder


def _images_by_stem(root: Path) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path in filter(has_image_name, walk(root)):
        found[os.path.splitext(os.path.basename(path))[0]].append(os.path.relpath(path, root))
    return found


def _fold(name: str) -> str:
    return class_key(name).casefold()
