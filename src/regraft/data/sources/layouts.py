"""Which reader a file or folder is for. Class folders are what is left when none fits."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regraft.data.listing import Listing, Split
from regraft.data.sources.archives import is_archive, unpacked
from regraft.data.sources.cifar import read_cifar_folder
from regraft.data.sources.coco import coco_tables, find_coco
from regraft.data.sources.columns import Found, Table, has_groups
from regraft.data.sources.folders import ClassFolders
from regraft.data.sources.idx import read_idx_folder
from regraft.data.sources.imagenet import TRAIN_TAR, VALIDATION_TAR, read_imagenet_folder
from regraft.data.sources.lists import find_lists, list_tables
from regraft.data.sources.parquet import find_parquet, parquet_tables
from regraft.data.sources.patterns import read_by_pattern
from regraft.data.sources.survey import no_layout
from regraft.data.sources.table_files import find_tables, no_header, tables_of_files
from regraft.data.sources.tables import BOX_MARK, read_tables
from regraft.data.sources.tree import contents, listing_once, split_named
from regraft.data.sources.voc import find_voc, voc_tables
from regraft.data.sources.webdataset import find_webdataset, webdataset_tables
from regraft.data.sources.yolo import find_yolo, yolo_tables
from regraft.errors import InputError
from regraft.events import Note, emit, only_progress
from regraft.flags import setting
from regraft.recipe.schema import Data


@dataclass(frozen=True)
class Reader:
    find: Callable[[Path], list[Path]]  # its files: the one that is given, or those in a folder
    tables: Callable[[list[Path], Path, Data], list[Found]]  # from those, and their folder
    is_for_folders: bool = False  # whether it may say more about the images of class folders


READERS = (
    Reader(find_parquet, parquet_tables),
    Reader(find_webdataset, webdataset_tables),
    Reader(find_coco, coco_tables),
    Reader(find_voc, voc_tables),
    Reader(find_yolo, yolo_tables),
    Reader(find_tables, tables_of_files, is_for_folders=True),
    Reader(find_lists, list_tables, is_for_folders=True),
)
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
    for reader in () if settings.ignore_tables else READERS:
        if listing := _read_with(reader, folder, in_folders, settings):
            return listing
    listing = read_by_pattern(folder, settings.labels) if settings.labels else in_folders.listing
    if is_wrapper and len(listing.classes) < 2:
        return _read_folder(inside.folders[0], settings) or listing
    return listing if settings.labels else in_folders.used()


def _read_with(
    reader: Reader, folder: Path, in_folders: ClassFolders, settings: Data
) -> Listing | None:
    """A reader that finds its files gives its own errors, unless there are class folders."""
    if in_folders.are_classes and not reader.is_for_folders:
        with suppress(InputError):
            for file in reader.find(folder)[:1]:
                emit(Note(f"Using the class folders, and not {file}. To use it, give it as DATA."))
        return None

    files, tables = reader.find(folder), list[Found]()
    if in_folders.are_classes and not settings.labels:
        files = [file for file in files if file.suffix.lower() != ".json"]
    try:
        tables = reader.tables(files, folder, settings) if files else []
        if tables and reader.find is find_lists:
            return read_tables(folder.name, _with_the_rest(tables, in_folders, folder), settings)
        listing = read_tables(folder.name, tables, settings) if tables else None
    except InputError as error:
        _refuse_or_note(error, [table for table, *_ in tables], in_folders, settings)
        return None

    competes = in_folders.are_classes and not settings.labels
    if listing and competes and not _agree(listing, in_folders.listing):
        raise InputError(
            f"{folder} has both class folders and {tables[0][0].name}, and they differ. Give the "
            f"table as DATA to use it, or add {_ignoring()} to use the folders."
        )
    return listing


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


def _with_the_rest(lists: list[Found], in_folders: ClassFolders, folder: Path) -> list[Found]:
    """Where only held-out images are listed, the class folders' others are to be trained on."""
    if not in_folders.are_classes or any(split == Split.TRAIN for *_, split in lists):
        return lists
    with only_progress():
        listed = {p for one in lists for p in read_tables("", [one], Data()).paths}
    listing, keys = in_folders.listing, in_folders.listing.classes.keys
    rows = [
        [os.path.relpath(path, folder), keys[label], str(Split(split or Split.TRAIN))]
        for path, label, split in zip(listing.paths, listing.labels, listing.splits, strict=True)
        if os.path.normpath(path) not in listed
    ]
    header, about = ["image", "label", "split"], "class folders, for the images that no list has"
    rest = Table(str(folder), header, range(len(rows)), rows, declared=("label",), about=about)
    return [(rest, folder, Split.TRAIN), *lists]


def _ignoring() -> str:
    return setting("data.ignore_tables", True)


def _agree(a: Listing, b: Listing) -> bool:
    def labelled(listing: Listing) -> set[tuple[str, str]]:
        pairs = zip(listing.paths, listing.labels.tolist(), strict=True)
        files = ((path.partition(BOX_MARK)[0], label) for path, label in pairs)
        return {(os.path.normpath(path), listing.classes.keys[label]) for path, label in files}

    return not a.multi_label and labelled(a) == labelled(b)
