"""Which reader a file or folder is for. Class folders are what is left when none fits."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from regraft.data.listing import Listing
from regraft.data.sources.archives import is_archive, unpacked
from regraft.data.sources.cifar import read_cifar_folder
from regraft.data.sources.coco import coco_tables, find_coco
from regraft.data.sources.columns import Found, Table, has_groups
from regraft.data.sources.folders import ClassFolders
from regraft.data.sources.idx import read_idx_folder
from regraft.data.sources.imagenet import TRAIN_TAR, VALIDATION_TAR, read_imagenet_folder
from regraft.data.sources.listed_splits import is_plain_list, with_listed_splits
from regraft.data.sources.lists import find_lists, list_tables
from regraft.data.sources.parquet import find_parquet, parquet_tables
from regraft.data.sources.patterns import read_by_pattern
from regraft.data.sources.survey import no_layout
from regraft.data.sources.table_files import (
    find_json_tables,
    find_tables,
    no_header,
    tables_of_files,
)
from regraft.data.sources.tables import BOX_MARK, read_tables
from regraft.data.sources.tree import contents, files_near, listing_once, split_named
from regraft.data.sources.voc import find_voc, voc_tables
from regraft.data.sources.webdataset import find_webdataset, webdataset_tables
from regraft.data.sources.yolo import find_yolo, yolo_tables
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import setting, usage
from regraft.recipe.schema import Data


@dataclass(frozen=True)
class Reader:
    find: Callable[[Path], list[Path]]  # its files: the one that is given, or those in a folder
    tables: Callable[[list[Path], Path, Data], list[Found]]  # from those, and their folder
    kind: Literal["shards", "boxes", "tables", "lists"]


READERS = (
    Reader(find_parquet, parquet_tables, "shards"),
    Reader(find_webdataset, webdataset_tables, "shards"),
    Reader(find_tables, tables_of_files, "tables"),
    Reader(find_coco, coco_tables, "boxes"),
    Reader(find_voc, voc_tables, "boxes"),
    Reader(find_yolo, yolo_tables, "boxes"),
    Reader(find_json_tables, tables_of_files, "tables"),
    Reader(find_lists, list_tables, "lists"),
)
_FEWEST_BESIDE_SHARDS = 20  # images in class folders; fewer are a README's
_PUBLISHED = read_cifar_folder, read_idx_folder, read_imagenet_folder


@listing_once()
def read_path(path: Path, settings: Data) -> Listing:
    if path.name in (TRAIN_TAR, VALIDATION_TAR):
        path = path.parent
    if path.is_dir():
        if not len(listing := _read_folder(path, settings)):
            raise no_layout(path, listing)
        return listing

    for reader in READERS:
        if files := reader.find(path):
            tables = reader.tables(files, path.parent, settings) or no_header(str(path))
            return read_tables(path.stem, tables, settings)
    if not is_archive(path):
        raise InputError(f"{path} is not a folder, a label table, or a zip or tar archive.")
    archive = unpacked(path)
    return archive.mount.listing(lambda: read_path(archive.folder, settings))


def _read_folder(folder: Path, settings: Data) -> Listing:
    for read in _PUBLISHED:
        if not settings.labels and (listing := read(folder)) is not None:
            return listing

    inside = contents(folder)
    is_wrapper = len(inside.folders) == 1 and not split_named(inside.folders[0].name)
    if is_wrapper and not inside.files:  # as unzipping leaves it
        return _read_folder(inside.folders[0], settings) or ClassFolders.under(folder).listing

    in_folders = ClassFolders.under(folder)
    readers = sorted(READERS, key=lambda reader: bool(settings.boxes) and reader.kind != "boxes")
    damaged = None
    for reader in () if settings.ignore_tables else readers:
        try:
            files = reader.find(folder)
        except InputError as error:  # it may be a file that has nothing to do with the labels
            files, damaged = [], damaged or error
        if files and (listing := _read_with(reader, files, folder, in_folders, settings)):
            return listing
    if damaged and not (in_folders.are_classes or settings.labels):
        raise damaged

    listing = read_by_pattern(folder, settings.labels) if settings.labels else in_folders.listing
    if is_wrapper and len(listing.classes) < 2:
        return _read_folder(inside.folders[0], settings) or listing
    return listing if settings.labels else in_folders.used()


def _read_with(
    reader: Reader, files: list[Path], folder: Path, in_folders: ClassFolders, settings: Data
) -> Listing | None:
    """A reader that finds its files gives its own errors, unless there are class folders."""
    competes = in_folders.are_classes and not settings.labels
    if competes and reader.kind == "boxes" and not settings.boxes:
        how = f"To use the boxes, add {setting('data.boxes', True)}."
        emit(Note(f"Using the class folders, and not annotations such as {files[0]}. {how}"))
        return None
    if competes and reader.kind == "shards" and len(in_folders.listing) >= _FEWEST_BESIDE_SHARDS:
        emit(Note(f"Using the class folders, and not {files[0]}. To use it, give it as DATA."))
        return None
    if competes and reader.kind == "tables":
        files = [file for file in files if file.suffix.lower() != ".json"]
    if reader.kind == "lists" and (competes or any(map(is_plain_list, files))):
        files = list(filter(is_plain_list, files))

    tables: list[Found] = []
    try:
        if not (tables := reader.tables(files, folder, settings)):
            return None
        if competes and reader.kind == "lists":
            return with_listed_splits(in_folders.used(), tables, settings)
        listing = read_tables(folder.name, tables, settings)
    except InputError as error:
        _refuse_or_note(error, [table for table, *_ in tables], in_folders, settings)
        return None

    if competes and reader.kind == "tables" and not _agree(listing, in_folders.listing):
        raise InputError(
            f"{folder} has both class folders and {tables[0][0].name}, and they differ. Give the "
            f"table as DATA to use it, or add {_ignoring()} to use the folders."
        )
    _suggest_class_names(listing, folder, settings)
    return listing


def _suggest_class_names(listing: Listing, folder: Path, settings: Data) -> None:
    if not settings.class_names and all(map(str.isdecimal, listing.classes.keys)):
        for file in files_near(folder, ("classnames.txt", "classes.txt", "labels.txt"), 0)[:1]:
            emit(Note(f"The labels are numbers. To name them, try {usage(class_names=file)}."))


def _refuse_or_note(
    error: InputError, tables: list[Table], in_folders: ClassFolders, settings: Data
) -> None:
    """A table beside class folders may be about anything, and `labels` may be a pattern."""
    asked = settings.labels or ""
    is_column = any(set(asked.split(",")) & set(table.header) for table in tables)
    is_pattern = not is_column and not re.fullmatch(r"[\w ,-]*", asked)
    if not (is_pattern or (in_folders.are_classes and not settings.labels)):
        has_folders = len(in_folders.listing.classes) > 1 and not settings.labels
        raise InputError(f"{error}{f' Or add {_ignoring()}.' * has_folders}") from None
    if any(has_groups(table, settings) for table in tables):
        raise InputError(
            f"{error} The table names groups, which the folders alone would split up. To use "
            f"them anyway, add {_ignoring()}."
        ) from None
    emit(Note(f"Not using a table: {error}"))


def _ignoring() -> str:
    return setting("data.ignore_tables", True)


def _agree(a: Listing, b: Listing) -> bool:
    def labelled(listing: Listing) -> set[tuple[str, str]]:
        pairs = zip(listing.paths, listing.labels.tolist(), strict=True)
        files = ((path.partition(BOX_MARK)[0], label) for path, label in pairs)
        return {(os.path.normpath(path), listing.classes.keys[label]) for path, label in files}

    return not a.multi_label and labelled(a) == labelled(b)
