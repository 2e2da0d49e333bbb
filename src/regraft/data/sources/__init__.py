"""Every kind of DATA, each read into a Listing."""

import os
from dataclasses import replace
from pathlib import Path

from regraft.data.listing import Classes, Listing
from regraft.data.sources.archives import is_archive, unpacked
from regraft.data.sources.cifar import read_cifar_folder
from regraft.data.sources.downloads import PUBLISHED, download, download_from_kaggle
from regraft.data.sources.folders import read_folders
from regraft.data.sources.idx import read_idx_folder
from regraft.data.sources.imagenet import TRAIN_TAR, VALIDATION_TAR, read_imagenet_folder
from regraft.data.sources.tree import contents, split_named
from regraft.errors import InputError, did_you_mean
from regraft.storage import PathLike

Source = PathLike

_FORMATS = (read_cifar_folder, read_idx_folder, read_imagenet_folder)


def read_source(source: Source) -> Listing:
    """List the examples of a path, of a published set or of `kaggle:owner/slug`."""
    text = os.fspath(source)
    path = Path(text).expanduser()
    if text and path.exists():
        return replace(_read_path(path), name=path.resolve().name.split(".")[0] or "data")

    if text.startswith("kaggle:"):
        handle = text.removeprefix("kaggle:")
        return replace(_read_path(download_from_kaggle(handle)), name=handle.split("/")[1])

    if published := PUBLISHED.get(text.lower()):
        listing = _read_path(download(published))
        names = published.class_names or listing.classes.names
        return replace(listing, name=text.lower(), classes=Classes(listing.classes.keys, names))

    nearby = [str(sibling) for sibling in path.parent.glob("*")]
    raise InputError(
        f'There is no folder or file "{text}"{did_you_mean(text, [*nearby, *PUBLISHED])}.'
    )


def _read_path(path: Path) -> Listing:
    if path.is_dir():
        folder = path
    elif path.name in (TRAIN_TAR, VALIDATION_TAR):
        folder = path.parent
    elif is_archive(path):
        folder = unpacked(path)
    else:
        raise InputError(f"{path} is not a folder, or a zip or tar archive.")

    listing = _read_folder(folder)
    if not len(listing):
        found = (
            f" {listing.skipped[0].path}: {listing.skipped[0].reason}." if listing.skipped else ""
        )
        raise InputError(
            f"{path} has no labelled images.{found} Give each class a folder of its own, "
            "as in photos/cat/1.jpg and photos/dog/2.jpg."
        )
    return listing


def _read_folder(folder: Path) -> Listing:
    for read in _FORMATS:
        if (listing := read(folder)) is not None:
            return listing

    inside = contents(folder)
    if len(inside.folders) == 1 and not split_named(inside.folders[0].name):
        wrapped = _read_folder(inside.folders[0])  # one folder around it all, as unzipping leaves
        if len(wrapped):
            return wrapped
    return read_folders(folder)
