"""Folders and files among the class folders that hold no examples, such as masks."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median_low

import numpy as np

from regraft.data.items import File
from regraft.data.sources.columns import simplified
from regraft.data.sources.mounts import mount_of
from regraft.errors import UnreadableImage
from regraft.images.decoding import decode

UNDECIDED_FOLDERS = "_unsure", "_unknown", "_no_label"  # that `predict` sorts images into
_UNLABELLED = re.compile(
    r"(un(label+ed|sorted|classified|annotated|categori[sz]ed|tagged)|no(t)?label(s|l?ed)?"
    r"|to(label|sort)|todo)(images?|imgs|data|photos)?"
)
_FOR_A_README = re.compile(
    r"(image|img|asset|doc|fig|figure|plot|static|media|preview|screenshot|example|sample)s?"
)
_MOST_FOR_A_README, _FEWEST_BESIDE = 3, 10  # images in such a folder, and in every class
_MASK_NAME = re.compile(
    r"(?<![a-z])mask|(?-i:Mask)|ground.?truth|segmentation|annotation|trimap|(?<![a-z])(gt|segs?)(?![a-z])|^labels?$",
    re.IGNORECASE,
)
_LOSSLESS = ".png", ".bmp", ".gif", ".tif", ".tiff"
_SAMPLES, _MOST_COLOURS, _COVERED_IF_LOSSY = 7, 16, 0.9


def is_unlabelled(name: str) -> bool:
    return name in UNDECIDED_FOLDERS or bool(_UNLABELLED.fullmatch(simplified(name)))


def illustration_folders(labels: Sequence[str]) -> set[str]:
    """Such as `assets` with a banner, by their name and by being far smaller than any class."""
    counts = Counter(labels)
    small = {name for name, count in counts.items() if count <= _MOST_FOR_A_README}
    found = {name for name in small if _FOR_A_README.fullmatch(simplified(name))}
    others = [count for name, count in counts.items() if name not in found]
    return found if len(others) > 1 and min(others) >= _FEWEST_BESIDE else set()


def masks_among(paths: Sequence[str], root: str) -> set[str]:
    """Files that are named as masks are, and look like them. `mask` may be a class too."""
    named = list(_named_as_masks(paths, root))
    suspects = set().union(*named)
    if len(suspects) in (0, len(paths)):
        return set()
    others = _flatness([path for path in paths if path not in suspects])
    return {
        path
        for alike, flatness in zip(named, map(_flatness, named), strict=True)
        if flatness > others
        for path in alike
    }


def _named_as_masks(paths: Sequence[str], root: str) -> Iterator[list[str]]:
    """By a word in the name or a folder, or by being named after another image."""
    by_folder, alike = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for path in paths:
        by_folder[path[: path.rfind(os.sep)]].append(path)
    for folder, inside in by_folder.items():
        words = list(filter(_MASK_NAME.search, os.path.relpath(folder, root).split(os.sep)))
        stems = [path[len(folder) + 1 : path.rfind(".")] for path in inside]
        uses = Counter(stems)
        for path, stem in zip(inside, stems, strict=True):
            first, _, last = stem.rpartition("_")
            if word := _MASK_NAME.search(stem):
                alike[f"/{word[0].lower()}/{words}"].append(path)
            elif path.lower().endswith(_LOSSLESS) and (uses[stem] > 1 or first in uses):
                alike[f"/{last * last.isalpha() * (first in uses)}{path[-4:]}"].append(path)
            elif words:
                alike[words[-1]].append(path)
    yield from alike.values()


def _flatness(paths: Sequence[str]) -> int:
    """Of a typical one: 1 if it is mostly a few colours, 2 if wholly, and 3 if it has only two."""
    grades = []
    for path in paths[:: len(paths) // _SAMPLES + 1]:
        with suppress(UnreadableImage):
            item = mount.readable(File(path)) if (mount := mount_of(path)) else File(path)
            pixels = np.asarray(decode(item.read()).resize((64, 64), 0).convert("RGB"))
            counts = np.unique(pixels.reshape(-1, 3), axis=0, return_counts=True)[1]
            is_mostly = np.sort(counts)[-_MOST_COLOURS:].sum() >= _COVERED_IF_LOSSY * counts.sum()
            grades.append(int(is_mostly) + (len(counts) <= _MOST_COLOURS) + (len(counts) <= 2))
    return median_low(grades or [0])
