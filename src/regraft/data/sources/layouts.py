"""What a folder holds: a known format, class folders, a label table, or labels in file names."""

import os
from pathlib import Path

from regraft.data.listing import Listing
from regraft.data.sources.cifar import read_cifar_folder
from regraft.data.sources.columns import has_groups
from regraft.data.sources.folders import read_folders, unambiguous
from regraft.data.sources.idx import read_idx_folder
from regraft.data.sources.imagenet import read_imagenet_folder
from regraft.data.sources.patterns import read_by_pattern
from regraft.data.sources.tables import Found, labelled_sheets, read_sheets, tables_in
from regraft.data.sources.tree import contents, listing_once, split_named
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import setting
from regraft.recipe.schema import Data

_FORMATS = (read_cifar_folder, read_idx_folder, read_imagenet_folder)


@listing_once()
def read_folder(folder: Path, settings: Data) -> Listing:
    for read in _FORMATS:
        if not settings.labels and (listing := read(folder)) is not None:
            return listing

    listing, inside = _by_folders_or_table(folder, settings), contents(folder)
    is_wrapper = len(inside.folders) == 1 and not split_named(inside.folders[0].name)
    if is_wrapper and len(listing.classes) < 2:
        return read_folder(inside.folders[0], settings) or listing  # as unzipping leaves it
    return listing


def _by_folders_or_table(folder: Path, settings: Data) -> Listing:
    """Where there are both, they must agree: a table beside class folders may be anything."""
    in_folders = read_folders(folder)
    has_classes = len(in_folders.classes) > 1
    ignoring = setting("data.ignore_tables", True)
    tables: list[Found] = []
    try:
        tables = [] if settings.ignore_tables else tables_in(folder, settings)
        sheets = labelled_sheets(tables, settings) if tables else []
        in_table = read_sheets(folder.name, sheets, settings) if sheets else None
    except InputError as error:
        if not (has_classes or settings.labels):
            raise
        if any(has_groups(table, settings) for table, *_ in tables):
            raise InputError(
                f"{error} The table names groups, which the folders alone would split up. To use "
                f"them anyway, add {ignoring}."
            ) from None
        emit(Note(f"Not using a table: {error}"))
        in_table = None

    if in_table is None:
        return (
            read_by_pattern(folder, settings.labels) if settings.labels else unambiguous(in_folders)
        )
    if not has_classes or settings.labels or _agree(in_table, in_folders):
        return in_table
    raise InputError(
        f"{folder} has both class folders and {sheets[0].table.name}, and they differ. Give the "
        f"table as DATA to use it, or add {ignoring} to use the folders."
    )


def _agree(a: Listing, b: Listing) -> bool:
    def labelled(listing: Listing) -> set[tuple[str, str]]:
        pairs = zip(listing.paths, listing.labels.tolist(), strict=True)
        return {(os.path.normpath(path), listing.classes.keys[label]) for path, label in pairs}

    return not a.multi_label and labelled(a) == labelled(b)
