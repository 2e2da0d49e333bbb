"""Copying images into a folder for each predicted class."""

import filecmp
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

from regraft.data.sources.non_classes import UNDECIDED_FOLDERS
from regraft.errors import InputError
from regraft.flags import option
from regraft.inference.predictor import Prediction
from regraft.storage import file_digest

UNSURE, UNKNOWN, NO_LABEL = UNDECIDED_FOLDERS

# What some system refuses or hides: characters, a dot or space at either end, and device names.
_UNSAFE = re.compile(
    r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$|(?<=^(?:con|prn|aux|nul))(?=\.|$)'
    r"|(?<=^(?:com|lpt)\d)(?=\.|$)",
    re.IGNORECASE,
)
_MOST_BYTES = 200  # of a name, which leaves room for an ending


class Sorter:
    """No file is ever replaced, and one that is there already is not copied again."""

    def __init__(self, root: Path, classes: Sequence[str]) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"{option('sort')} takes a folder, and {root} is a file.")
        self._root, self._copies = root, Counter[str]()
        self._folders = folder_names(classes)

    def add(self, prediction: Prediction) -> None:
        if prediction.error is None and prediction.path:
            for folder in self._folders_of(prediction):
                self._copies[folder] += _copy_into(self._root / folder, Path(prediction.path))

    def describe(self) -> str:
        counts = ", ".join(
            f"{count:,} in {name}" for name, count in (+self._copies).most_common(10)
        )
        return f"New copies in {self._root}: {self._copies.total():,}{counts and f' ({counts})'}."

    def _folders_of(self, prediction: Prediction) -> list[str]:
        if prediction.unknown:
            return [UNKNOWN]
        if prediction.labels is not None:
            return [self._folders[label] for label in prediction.labels] or [NO_LABEL]
        return [self._folders[prediction.label] if prediction.label else UNSURE]


def folder_names(classes: Sequence[str]) -> dict[str, str]:
    """One for each class, also on a disk that ignores letter case."""
    names, taken = {}, {UNSURE, UNKNOWN, NO_LABEL}
    for name in classes:
        safe = _UNSAFE.sub("_", _shortened(name)) or "_"
        choices = chain([safe], (f"{safe}-{number}" for number in count(2)))
        names[name] = next(choice for choice in choices if choice.casefold() not in taken)
        taken.add(names[name].casefold())
    return names


def _copy_into(folder: Path, image: Path) -> bool:
    """Where another image has its name, the copy's name gets a digest of its content."""
    folder.mkdir(parents=True, exist_ok=True)
    target, attempts = folder / image.name, count(1)
    while True:
        try:
            target.touch(exist_ok=False)
            break
        except FileExistsError:
            if target.is_file() and filecmp.cmp(image, target, shallow=False):
                return False
        attempt = next(attempts)
        mark = file_digest(image)[:8] + f"-{attempt}" * (attempt > 1)
        target = folder / f"{_shortened(image.stem)}-{mark}{image.suffix}"

    try:
        shutil.copy2(image, target)
    except BaseException:
        target.unlink()
        raise
    return True


def _shortened(name: str) -> str:
    return name.encode(errors="replace")[:_MOST_BYTES].decode(errors="ignore")
