"""Every kind of DATA, each read into a Listing."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from regraft.data.listing import Classes, Listing
from regraft.data.sources.archives import is_archive, unpacked
from regraft.data.sources.columns import find_table
from regraft.data.sources.downloads import PUBLISHED, download, download_from_kaggle
from regraft.data.sources.grids import SUFFIXES as TABLE_SUFFIXES
from regraft.data.sources.grids import grid_of_columns
from regraft.data.sources.imagenet import TRAIN_TAR, VALIDATION_TAR
from regraft.data.sources.layouts import read_folder
from regraft.data.sources.memory import read_memory
from regraft.data.sources.patterns import grouped_by_pattern
from regraft.data.sources.tables import Found, labelled_sheets, no_header, read_sheets, sheets_at
from regraft.data.sources.tree import split_named
from regraft.errors import InputError, did_you_mean
from regraft.flags import usage
from regraft.recipe.schema import Data
from regraft.storage import PathLike

# A path or name; a DataFrame; (pictures, labels); a torch Dataset; or those two by split.
Source = PathLike | Any


def read_source(source: Source, settings: Data = Data()) -> Listing:  # noqa: B008
    """List the examples of any DATA."""
    if isinstance(source, str | os.PathLike):
        text = os.path.expanduser(source)
        listing = _read_named(text, settings)
        where = os.path.abspath(text) if os.path.exists(text) else text
        listing = replace(listing, source=listing.source or where)
    elif frames := _data_frames(source, settings):
        listing = read_sheets("data", labelled_sheets(frames, settings), settings)
    else:
        listing = read_memory(source)
    if settings.group and not listing.groups:
        return grouped_by_pattern(listing, settings.group)
    return listing


def _data_frames(source: Any, settings: Data) -> list[Found]:
    """The tables of a DataFrame, or of a dictionary of them by split."""
    found = []
    for split, frame in source.items() if isinstance(source, Mapping) else [("", source)]:
        if not hasattr(frame, "columns"):
            return []
        name = " ".join(f"the {split} DataFrame".split())
        table = find_table(
            name, grid_of_columns({c: list(frame[c]) for c in frame.columns}), settings
        )
        found.append((table or no_header(name), Path(), split_named(str(split))))
    return found


def _read_named(text: str, settings: Data) -> Listing:
    path = Path(text)
    if text and path.exists():
        resolved = path.resolve()
        named = resolved.parent if path.is_file() and split_named(path.stem) else resolved
        return replace(_read_path(path, settings), name=named.name.split(".")[0] or "data")

    if text.startswith("kaggle:"):
        folder = download_from_kaggle(text.removeprefix("kaggle:"))
        owner, slug = text.split("/")[:2]
        # With its version, it is found again offline and cannot have changed.
        pinned = (
            f"{owner}/{slug}/versions/{folder.name}" if folder.parent.name == "versions" else None
        )
        return replace(_read_path(folder, settings), name=slug, source=pinned)

    if published := PUBLISHED.get(text.lower()):
        listing = _read_path(download(published), settings)
        names = published.class_names or listing.classes.names
        return replace(listing, name=text.lower(), classes=Classes(listing.classes.keys, names))

    hint = did_you_mean(text, [*map(str, path.parent.glob("*")), *PUBLISHED])
    raise InputError(f'There is no folder or file "{text}"{hint}.')


def _read_path(path: Path, settings: Data) -> Listing:
    if path.is_dir():
        listing = read_folder(path, settings)
    elif path.name in (TRAIN_TAR, VALIDATION_TAR):
        listing = read_folder(path.parent, settings)
    elif is_archive(path):
        listing = _read_archive(path, settings)
    elif path.suffix.lower() in TABLE_SUFFIXES:
        listing = read_sheets(path.stem, sheets_at(path, settings), settings)
    else:
        raise InputError(f"{path} is not a folder, a label table, or a zip or tar archive.")
    if not len(listing):
        found = (
            f" {listing.skipped[0].path}: {listing.skipped[0].reason}." if listing.skipped else ""
        )
        raise InputError(
            f"{path} has no labelled images.{found} Give each class a folder of its own, as in "
            "photos/cat/1.jpg and photos/dog/2.jpg; or give a table with image and label columns; "
            f"or take labels from names such as cat_1.jpg with {usage(labels='^[^_]+')}."
        )
    return listing


def _read_archive(archive: Path, settings: Data) -> Listing:
    """Files are named by their place in the archive, since the cache is not theirs to keep."""
    folder = unpacked(archive)
    listing = read_folder(folder, settings)

    def shown(path: str) -> str:
        return path.replace(str(folder), str(archive), 1)

    skipped = tuple(replace(entry, path=shown(entry.path)) for entry in listing.skipped)
    return replace(listing, paths=list(map(shown, listing.paths)), skipped=skipped)
