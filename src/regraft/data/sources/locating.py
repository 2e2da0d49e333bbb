"""Finding the file that a table cell means."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from regraft.data.listing import Split, class_key
from regraft.data.sources.tree import has_image_name, split_named, walk
from regraft.errors import InputError


class Locator:
    """Takes a path from the root, a name or id without folder or extension, or a path that was
    written on another machine. Letter case counts only where it tells two files apart."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def images(self) -> list[str]:
        return [path for path in walk(self.root) if has_image_name(path)]

    def find(self, cell: str, split: Split, where: str) -> str | None:
        cell = cell.replace("\\", "/")
        direct = os.path.normpath(os.path.join(self.root, cell))
        if os.path.isfile(direct):
            return direct

        *folders, name = [
            _fold(part) for part in cell.split("/") if part not in ("", ".", "..")
        ] or [""]
        found = [path for path in self._by_name.get(name, ()) if self._fits(path, folders, split)]
        for preferred in (
            lambda path: self._split_of(path) == (split or Split.TRAIN),
            lambda path: os.path.basename(cell) in (os.path.basename(path), Path(path).stem),
        ):
            if len(found) > 1:
                found = list(filter(preferred, found)) or found
        if len(found) > 1:
            raise InputError(
                f'{where}: "{cell}" could be {found[0]} or {found[1]}. Write its path in full, or '
                "name the folder with --set data.images=FOLDER."
            )
        return found[0] if found else None

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for path in self.images:
            name = _fold(os.path.basename(path))
            index[name].append(path)
            index[os.path.splitext(name)[0]].append(path)
        return index

    def _fits(self, path: str, folders: list[str], split: Split) -> bool:
        """One path must end in the other. A bare name never borrows a competition's test image."""
        if not folders:
            return split == Split.TEST or self._split_of(path) != Split.TEST
        actual = [_fold(part) for part in self._folders_of(path)] or [
            _fold(self.root.resolve().name)
        ]
        shared = min(len(actual), len(folders))
        return actual[-shared:] == folders[-shared:]

    def _folders_of(self, path: str) -> list[str]:
        return path.removeprefix(os.path.join(self.root, "")).split(os.sep)[:-1]

    def _split_of(self, path: str) -> Split:
        return max(map(split_named, self._folders_of(path)), default=Split.NONE)


def _fold(name: str) -> str:
    return class_key(name).casefold()
