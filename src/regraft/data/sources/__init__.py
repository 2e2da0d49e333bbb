"""Every kind of DATA, each read into a Listing."""

import os
import re
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from regraft.data.listing import Classes, Listing
from regraft.data.sources.downloads import PUBLISHED, download, download_from_kaggle
from regraft.data.sources.frames import frame_tables
from regraft.data.sources.huggingface import dataset_tables
from regraft.data.sources.layouts import read_path
from regraft.data.sources.memory import read_memory
from regraft.data.sources.origins import grouped_by_origin
from regraft.data.sources.patterns import grouped_by_pattern
from regraft.data.sources.remote import Store, credentials_in_url, is_url
from regraft.data.sources.tables import read_tables
from regraft.data.sources.tree import split_named
from regraft.errors import InputError, did_you_mean
from regraft.recipe.schema import Data
from regraft.storage import PathLike

# A path or name; a DataFrame; (images, labels); a torch Dataset; or those two by split.
Source = PathLike | Any


def read_source(source: Source, settings: Data = Data()) -> Listing:  # noqa: B008
    """List the examples of any DATA."""
    if settings.images and is_url(settings.images):
        if "?" in settings.images:  # the recipe would keep it
            raise credentials_in_url()
        store = Store(settings.images)
        within = settings.changed(images=str(store.path))
        listing = store.mount.listing(lambda: _read(source, within))
    else:
        listing = _read(source, settings)
    if settings.group and not listing.groups:
        listing = grouped_by_pattern(listing, settings.group)
    return grouped_by_origin(listing)


def _read(source: Source, settings: Data) -> Listing:
    if isinstance(source, str | os.PathLike):
        text = os.path.expanduser(source)
        listing = _read_named(text, settings)
        where = os.path.abspath(text) if os.path.exists(text) else text
        return replace(listing, source=listing.source or where)
    if tables := dataset_tables(source, settings) or frame_tables(source, settings):
        return read_tables("data", tables, settings)
    return read_memory(source)


def _read_named(text: str, settings: Data) -> Listing:
    path = Path(text)
    if text and path.exists():
        return replace(read_path(path, settings), name=_name_of(path.resolve()))
    if is_url(text):
        return _read_remote(text, settings)

    if text.startswith("kaggle:"):
        folder = download_from_kaggle(text.removeprefix("kaggle:"))
        owner, slug = text.split("/")[:2]
        # With its version, it is found again offline and cannot have changed.
        pinned = (
            f"{owner}/{slug}/versions/{folder.name}" if folder.parent.name == "versions" else None
        )
        return replace(read_path(folder, settings), name=slug, source=pinned)

    if published := PUBLISHED.get(text.lower()):
        listing = read_path(download(published), settings)
        names = published.class_names or listing.classes.names
        return replace(listing, name=text.lower(), classes=Classes(listing.classes.keys, names))

    if re.search(r"[*{]", path.name):
        raise InputError(f'There is no file "{text}". For all its shards, give {path.parent}.')
    hint = did_you_mean(text, [*map(str, path.parent.glob("*")), *PUBLISHED])
    raise InputError(f'There is no folder or file "{text}"{hint}.')


def _read_remote(url: str, settings: Data) -> Listing:
    store = Store(url)
    store.copy_label_files()
    listing = store.mount.listing(lambda: read_path(store.path, settings))
    return replace(listing, name=_name_of(PurePosixPath(store.url)), source=store.url)


def _name_of(path: PurePath) -> str:
    is_split = path.suffix and split_named(path.stem.split("-")[0])
    return (path.parent if is_split else path).name.split(".")[0] or "data"
