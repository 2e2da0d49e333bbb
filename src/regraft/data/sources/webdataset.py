"""WebDataset shards: tars in which the files of an example share a name, up to its first dot."""

import json
import os
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from regraft.data.items import File, Item, TarMember
from regraft.data.sources.archives import DAMAGE, unpacked
from regraft.data.sources.columns import Found
from regraft.data.sources.records import Records, image_column, shard_tables
from regraft.data.sources.tree import files_near, has_image_name, is_litter
from regraft.errors import InputError
from regraft.parallel import process_map
from regraft.recipe.schema import Data

_SUFFIXES = ".tar", ".tar.gz", ".tgz"
_LABELS = frozenset({"cls", "class", "label", "cls2"})
_TEXTS = _LABELS | {"json", "txt"}
_BYTES_FOR_PROCESSES = 30_000_000
_PEEKED, _MOST_TEXT_BYTES = 16, 1_000_000


def find_webdataset(path: Path) -> list[Path]:
    """If the first tar is a shard, they all are."""
    tars = files_near(path, _SUFFIXES, depth=2)
    return tars if tars and _is_shard(tars[0], is_alone=len(tars) == 1) else []


def webdataset_tables(files: list[Path], root: Path, settings: Data) -> list[Found]:
    """A tar has no index. Going through its headers takes a tenth of the time of a scan."""
    read = partial(_records, settings=settings)

    def read_all(shards: list[Path]) -> Iterator[Records]:
        is_large = sum(shard.stat().st_size for shard in shards[1:]) > _BYTES_FOR_PROCESSES
        return process_map(read, shards) if is_large else map(read, shards)

    return shard_tables(files, root, read_all)


def _is_shard(path: Path, is_alone: bool) -> bool:
    """An archive of class folders may have a text or JSON file beside each image too."""
    with _opened(path) as tar:
        names = [entry.name.removeprefix("./") for entry in islice(_files(tar), _PEEKED)]
    images = {_key_and_ending(name)[0] for name in names if has_image_name(name)}
    texts = {_last(end) for key, end in map(_key_and_ending, names) if key in images} & _TEXTS
    is_flat = not any("/" in name for name in names)
    is_numbered = not is_alone and any(map(str.isdecimal, path.name))
    return bool(texts & _LABELS or (is_flat and "json" in texts) or (is_numbered and texts))


def _records(path: Path, settings: Data) -> Records:
    names: list[str] = []
    items: list[Item] = []
    rows: list[dict[str, Any]] = []
    version, ending = File(str(path)).identity(), None
    folder = None if path.suffix.lower() == ".tar" else unpacked(path)  # it cannot be sought in
    with _opened(path) as tar:
        for _, entries in groupby(_files(tar), lambda entry: _key_and_ending(entry.name)[0]):
            images, row = {}, dict[str, Any]()
            for entry in entries:
                kind = _key_and_ending(entry.name)[1]
                if has_image_name(entry.name):
                    images[kind] = entry
                elif _last(kind) in _TEXTS and entry.size <= _MOST_TEXT_BYTES:
                    row |= _fields(tar, entry, kind, path)
            if len(images) > 1 and ending not in images:
                ending = image_column(list(images), str(path), settings)
            if image := images.get(ending or "") or next(iter(images.values()), None):
                names.append(image.name)
                rows.append(row)
                items.append(
                    folder.item(image.name)
                    if folder
                    else TarMember(str(path), image.offset_data, image.size, version)
                )
    headings = {heading: None for row in rows for heading in row}
    return Records(str(path), names, items, {h: [row.get(h) for row in rows] for h in headings})


def _fields(tar: tarfile.TarFile, entry: tarfile.TarInfo, kind: str, path: Path) -> dict[str, Any]:
    tar.fileobj.seek(entry.offset_data)
    try:
        text = tar.fileobj.read(entry.size).decode("utf-8-sig")
        value = json.loads(text) if _last(kind) == "json" else text
    except ValueError, RecursionError:
        raise InputError(f"{entry.name} in {path} is not UTF-8 text or valid JSON.") from None
    if isinstance(value, dict):
        return {name: part for name, part in value.items() if not isinstance(part, dict)}
    return {kind: value}


def _files(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    return (e for e in tar if e.isfile() and not is_litter(os.path.basename(e.name)))


def _last(ending: str) -> str:
    return ending.rpartition(".")[2]


def _key_and_ending(name: str) -> tuple[str, str]:
    dot = name.find(".", name.rfind("/") + 1)
    return (name, "") if dot < 0 else (name[:dot], name[dot + 1 :].lower())


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path) as tar:
            yield tar
    except (*DAMAGE, OSError) as error:
        raise InputError(f"{path} is damaged, or not an archive: {error}.") from None
