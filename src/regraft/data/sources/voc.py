"""Pascal VOC: an XML file of boxes for each image."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from regraft.data.listing import Split
from regraft.data.sources.annotations import Annotation, table_of_annotations
from regraft.data.sources.columns import Found
from regraft.data.sources.locating import image_for, images_root
from regraft.data.sources.tree import files_near, split_named, split_of_path
from regraft.errors import InputError
from regraft.storage import read_text

_EDGES = "xmin", "ymin", "xmax", "ymax"


def find_voc(path: Path) -> list[Path]:
    files = files_near(path, ".xml", depth=3) if path.is_dir() else []
    with suppress(OSError):
        if any(b"<bndbox>" in file.read_bytes()[:100_000] for file in files[:50]):
            return files
    return []


def voc_tables(files: list[Path], root: Path, _: object) -> list[Found]:
    root = images_root(root / "any.xml")
    splits = {
        line.strip(): split
        for listed in files_near(root, ".txt", depth=4)
        if listed.parent.name == "Main" and (split := split_named(listed.stem))
        for line in read_text(listed).splitlines()
    }
    found = (
        annotation
        for file in files
        for annotation in _annotations(
            file, root, splits.get(file.stem) or split_of_path(os.path.relpath(file, root))
        )
    )
    return [(table_of_annotations(root, "Pascal VOC", found), root, Split.NONE)]


def _annotations(file: Path, root: Path, split: Split) -> Iterator[Annotation]:
    """The XML file's own name says which image it is for: the one inside is often out of date."""
    try:
        document = ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise InputError(f"{file} is not valid XML: {error}.") from None

    image = image_for(file, root) or document.findtext("filename") or file.stem
    frame = [document.findtext(f"size/{side}") for side in ("width", "height")]
    for number, thing in enumerate(document.findall("object"), start=1):
        edges = [thing.findtext(f"bndbox/{edge}") for edge in _EDGES]
        name = thing.findtext("name") or ""
        yield Annotation(f"{file}, object {number}", image, name, split, edges, frame)
