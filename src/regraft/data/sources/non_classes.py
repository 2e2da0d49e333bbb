"""Folders and files among the class folders that hold no examples: masks, and unlabelled images."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from regraft.data.items import File
from regraft.data.sources.columns import simplified
from regraft.data.sources.mounts import mount_of
from regraft.errors import UnreadableImage
from regraft.images.decoding import decode

_UNLABELLED = re.compile(
    r"(un(label+ed|sorted|classified|annotated|categori[sz]ed|tagged)|no(t)?label(s|l?ed)?"
    r"|to(label|sort)|todo)(images?|imgs|data|photos)?"
)
_MASK_WORDS = r"masks?|ground[ _-]?truths?|gt|seg|segs|segmentations?|annotations?|labels?|trimaps?"
_MASK_FOLDER = re.compile(rf"(?:^|[\W_])(?:{_MASK_WORDS})(?:$|[\W_])|segmentation", re.I)
_MASK_SUFFIX = re.compile(rf"[ _.-](?:{_MASK_WORDS})(?:[ _-]?\d+)?$", re.I)
_SAMPLES, _MOST_COLOURS, _LEAST_COVERED = 7, 8, 0.9


def is_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(simplified(name)))


def masks_among(paths: Sequence[str], root: str) -> set[str]:
    """Files that are named as masks are, and look like them. `mask` may be a class too."""
    found = set()
    for named in _named_as_masks(paths, root):
        if _look_like_masks(named) and not _look_like_masks(_some_others(paths, set(named))):
            found.update(named)
    return found


def _named_as_masks(paths: Sequence[str], root: str) -> Iterator[list[str]]:
    by_folder, by_name, by_stem = (defaultdict[str, list[str]](list) for _ in range(3))
    for path in paths:
        by_folder[path[: path.rfind(os.sep)]].append(path)
    for folder, inside in by_folder.items():
        for name in filter(_MASK_FOLDER.search, folder[len(root) :].split(os.sep)):
            by_name[name] += inside
    yield from by_name.values()

    for path in paths:
        by_stem[path[: path.rfind(".")]].append(path)
    yield [
        path
        for stem, same in by_stem.items()
        if (match := _MASK_SUFFIX.search(stem, len(stem) - 20)) and stem[: match.start()] in by_stem
        for path in same
    ]
    yield [p for same in by_stem.values() if same[1:] for p in same if p.lower().endswith(".png")]


def _some_others(paths: Sequence[str], chosen: set[str]) -> list[str]:
    return [path for path in paths if path not in chosen and not _MASK_FOLDER.search(path[-60:])]


def _look_like_masks(paths: Sequence[str]) -> bool:
    """Most of some of them are a few flat colours."""
    votes = []
    for path in paths[:: len(paths) // _SAMPLES + 1]:
        with suppress(UnreadableImage):
            item = mount.readable(File(path)) if (mount := mount_of(path)) else File(path)
            pixels = np.asarray(decode(item.read()).convert("RGB").resize((64, 64), 0))
            counts = np.unique(pixels.reshape(-1, 3), axis=0, return_counts=True)[1]
            votes.append(np.sort(counts)[-_MOST_COLOURS:].sum() >= _LEAST_COVERED * counts.sum())
    return sum(votes) > len(votes) / 2
