"""What to tell the user about a folder that fits no layout."""

import os
import re
from collections import Counter
from pathlib import Path

from regraft.data.listing import Listing
from regraft.data.sources.archives import is_archive
from regraft.data.sources.grids import SUFFIXES as TABLE_SUFFIXES
from regraft.data.sources.tree import has_image_name, walk
from regraft.errors import InputError
from regraft.flags import usage

_PATTERNS = r"^(.+?)[ _.-]*\(?\d+\)?\.\w+$", r"^[^_]+", r"_([^_]+)\.\w+$"
_MOST_LABELS = 0.34  # as a share of the images


def no_layout(folder: Path, listing: Listing) -> InputError:
    paths = list(walk(folder))
    images = [path for path in paths if has_image_name(path)]
    kinds = Counter(os.path.splitext(path)[1].lower() or "other" for path in paths)
    found = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(5))
    holds = f"Its files are {found}, such as {(images or paths)[0]}." if paths else "It is empty."
    why = "".join(f" {entry.path}: {entry.reason}." for entry in listing.skipped[:1])
    return InputError(f"{folder} has no labelled images. {holds}{why} {_advice(paths, images)}")


def _advice(paths: list[str], images: list[str]) -> str:
    if not images and (archives := [path for path in paths if is_archive(Path(path))]):
        return f"Give an archive itself, as in {archives[0]}; or unpack them all into one folder."

    for pattern in _PATTERNS:
        matches = [re.search(pattern, os.path.basename(path)) for path in images]
        labels = Counter(match[match.lastindex or 0] for match in matches if match)
        if all(matches) and 1 < len(labels) <= _MOST_LABELS * len(images):
            names = ", ".join(f'"{label}"' for label, _ in labels.most_common(3))
            return f"If the names give the classes ({names}), add {usage(labels=pattern)}."

    if any(path.endswith(".arrow") for path in paths):
        return "Load it in Python with datasets.load_from_disk, and give that to regraft.fit."
    tables = [path for path in paths if path.lower().endswith(TABLE_SUFFIXES)]
    if 0 < len(tables) < len(images) / 2:
        return f"If {tables[0]} has the labels, give that file in place of the folder."
    return (
        "Give each class a folder of its own, as in photos/cat/1.jpg and photos/dog/2.jpg; or give "
        "a table with image and label columns; or take labels from names such as cat_1.jpg with "
        f"{usage(labels='^[^_]+')}."
    )
