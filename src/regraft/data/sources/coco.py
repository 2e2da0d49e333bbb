"""COCO's JSON: a box for each annotation or, where they have none, a label for the whole image."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from regraft.data.sources.annotations import Annotation, corners, table_of_annotations
from regraft.data.sources.columns import Found
from regraft.data.sources.grids import read_json
from regraft.data.sources.locating import images_root
from regraft.data.sources.tree import files_near, split_in_name, split_of_path
from regraft.errors import InputError

_OTHER_TASKS = re.compile("captions|keypoints|panoptic|stuff|image_info", re.I)
_MOST_FILES, _PEEKED_BYTES = 20, 100_000
_KEYS = re.compile(rb'"(category_id|categories)"\s*:')


def find_coco(path: Path) -> list[Path]:
    """More files than a few are one for each image, of some other format."""
    files = files_near(path, ".json", depth=2)
    files = [file for file in files if file == path or not _OTHER_TASKS.search(file.name)]
    return [file for file in files if len(files) <= _MOST_FILES and _looks_like_coco(file)]


def coco_tables(files: list[Path], root: Path, _: object) -> list[Found]:
    found = []
    for file in files:
        split = split_in_name(file.stem) or split_of_path(os.path.relpath(file, root))
        table = table_of_annotations(file, "COCO", _annotations(file))
        found.append((table, images_root(file), split))
    return found


def _looks_like_coco(file: Path) -> bool:
    """By its two ends, as it may be very large."""
    with file.open("rb") as stream:
        start = stream.read(_PEEKED_BYTES)
        stream.seek(max(file.stat().st_size - _PEEKED_BYTES, 0))
        ends = start + stream.read()
    is_object = start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
    return is_object and bool(_KEYS.search(ends))


def _annotations(file: Path) -> Iterator[Annotation]:
    document, where = read_json(file), str(file)
    try:
        images = {image["id"]: image for image in document["images"]}
        names = {category["id"]: category["name"] for category in document["categories"]}
        for number, one in enumerate(document.get("annotations") or (), start=1):
            where = f"{file}, annotation {one.get('id', number)}"
            if not one.get("iscrowd"):  # a crowd is no one thing
                yield _annotation(where, one, images[one["image_id"]], names[one["category_id"]])
    except KeyError as error:
        raise InputError(f"{where}: {error} is missing, so this is not valid COCO.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{where}: this is not valid COCO ({error}).") from None


def _annotation(where: str, one: dict[str, Any], image: dict[str, Any], name: str) -> Annotation:
    if not one.get("bbox"):
        return Annotation(where, image["file_name"], name)
    edges, frame = corners(*map(float, one["bbox"])), (image.get("width"), image.get("height"))
    return Annotation(where, image["file_name"], name, edges=edges, frame=frame)
