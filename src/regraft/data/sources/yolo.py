"""YOLO: for each image a text file, with a class number and a box or an outline on each line."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from regraft.data.listing import Split
from regraft.data.sources.annotations import Annotation, corners, table_of_annotations
from regraft.data.sources.columns import Found
from regraft.data.sources.locating import image_for
from regraft.data.sources.tree import files_near, split_in_name, split_named, split_of_path
from regraft.errors import InputError
from regraft.storage import read_text

_YAML, _NAMES = (".yaml", ".yml"), ("classes.txt", ".names", "labels.txt", ".labels")
_LINE = re.compile(rb"\W*\d+(\.0*)?(\s+-?[01]?\.?\d*(e-\d+)?){4}")


def find_yolo(path: Path) -> list[Path]:
    """From its folder, or from the `data.yaml` in it."""
    if path.is_file() and path.suffix.lower() not in _YAML:
        return []
    root = path.parent if path.is_file() else path
    files = [f for f in files_near(root, ".txt", depth=3) if not f.name.lower().endswith(_NAMES)]
    some = files[:: max(len(files) // 50, 1)]
    if not any(_LINE.match(file.read_bytes()[:200]) and image_for(file, root) for file in some):
        return []
    return [*files, *files_near(path, _YAML, depth=1)]


def yolo_tables(files: list[Path], root: Path, _: object) -> list[Found]:
    about = _description([file for file in files if file.suffix.lower() in _YAML])
    images = {file: image_for(file, root) for file in files if file.suffix.lower() not in _YAML}
    names = _class_names(about, root)
    places = {  # a folder of images, or a list of them
        os.path.normpath(str(place)).strip("./\\"): split
        for key, value in about.items()
        if (split := split_named(key)) and value
        for place in (value if isinstance(value, list) else [value])
    }
    places = places if len(set(places.values())) > 1 else {}

    def split_of(path: str) -> Split:
        folders = (Path(path), *Path(path).parents)
        return max((places.get(str(one), Split.NONE) for one in folders), default=Split.NONE)

    listed = {  # Darknet names the images of each split in a list
        Path(line.strip().replace("\\", "/")).stem: split
        for file, image in images.items()
        if not image
        and (split := split_of(os.path.relpath(file, root)) or split_in_name(file.stem))
        for line in read_text(file).splitlines()
    }

    def annotations() -> Iterator[Annotation]:
        for file, image in images.items():
            split = split_of(image or "") or split_of_path(os.path.relpath(file, root))
            split = split or listed.get(file.stem, Split.NONE)
            for number, line in enumerate(read_text(file).splitlines() if image else (), start=1):
                if line.strip():
                    where = f"{file}, line {number}"
                    label, edges = parse_line(line, where)
                    if names and label not in names:
                        raise InputError(f"{where}: the class {label} has no name.")
                    yield Annotation(
                        where, str(image), names.get(label, str(label)), split, edges, (1, 1)
                    )

    return [(table_of_annotations(root, "YOLO", annotations()), root, Split.NONE)]


def parse_line(line: str, where: str) -> tuple[int, tuple[float, ...]]:
    """The class and the edges, as fractions. An outline gives the box around it."""
    with suppress(ValueError, OverflowError):
        label, *numbers = map(float, line.split())
        if len(numbers) in (4, 5) or len(numbers) % 2:  # then a confidence or key points follow
            x, y, width, height = numbers[:4]
            edges = corners(x - width / 2, y - height / 2, width, height)
        else:
            xs, ys = numbers[::2], numbers[1::2]
            edges = min(xs), min(ys), max(xs), max(ys)
        if label == int(label) and len(numbers) >= 4 and all(-1 < edge < 2 for edge in edges):
            return int(label), edges
    raise InputError(
        f'{where}: "{line.strip()[:80]}" is not a class number and then a box, as fractions.'
    )


def _description(files: list[Path]) -> dict[str, Any]:
    """The YAML file that names the classes."""
    import yaml

    found = {}
    for file in files:
        try:  # this loader leaves `no` and `007` as text
            document = yaml.load(read_text(file), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(f"{file} is not valid YAML: {error}") from None
        if isinstance(document, dict) and "names" in document:
            found[file] = document
    if len({repr(document["names"]) for document in found.values()}) > 1:
        raise InputError(f"{' and '.join(map(str, found))} name other classes. Give one as DATA.")
    for file, document in found.items():
        if "kpt_shape" in document:
            raise InputError(f"{file} is for key points. Export the data as boxes.")
    return next(iter(found.values()), {})


def _class_names(about: dict[str, Any], root: Path) -> dict[int, str]:
    if isinstance(names := about.get("names"), dict):
        return {int(number): str(name) for number, name in names.items() if number.isdecimal()}
    if isinstance(names, list):
        return dict(enumerate(map(str, names)))
    for file in files_near(root, _NAMES, depth=3):
        return dict(enumerate(filter(None, map(str.strip, read_text(file).splitlines()))))
    return {}
