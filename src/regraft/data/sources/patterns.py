"""Labels and groups from a regular expression on each file's name or path."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from regraft.data.items import files
from regraft.data.listing import Listing, index_labels
from regraft.data.sources.tree import has_image_name, split_of_path, walk
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import option
from regraft.scoring.metrics import Skipped


def read_by_pattern(root: Path, pattern: str) -> Listing:
    """Every image under `root`, in the split of the folder that it is in, if that names one."""
    images = [path for path in walk(root) if has_image_name(path)]
    found = dict(zip(images, matches(pattern, images, option("labels")), strict=True))
    paths = [path for path in images if found[path]]
    splits = np.array([split_of_path(os.path.relpath(path, root)) for path in paths], np.int8)
    skipped = tuple(
        Skipped(path, "the pattern for labels does not match it")
        for path in images
        if not found[path]
    )
    classes, labels = index_labels([found[path] for path in paths])
    return Listing(root.name, classes, paths, files(paths), labels, splits, None, skipped)


def grouped_by_pattern(listing: Listing, pattern: str) -> Listing:
    groups = matches(pattern, listing.paths, option("group"))
    alone = f" {groups.count(''):,} images do not match." if "" in groups else ""
    emit(
        Note(f'{len(set(groups) - {""}):,} groups, such as "{next(filter(None, groups))}".{alone}')
    )
    return replace(listing, groups=groups)


def matches(pattern: str, paths: Sequence[str], called: str) -> list[str]:
    """The first bracketed part of each match, or else all of it; empty where there is none.

    It is matched on the files' names. If it has a slash or fits none of them, it is matched on
    their paths from the folder that holds them all.
    """
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f'{called} "{pattern}" is not a regular expression: {error}.') from None

    def search(text: str) -> str:
        match = expression.search(text)
        return (match[min(expression.groups, 1)] or "") if match else ""

    results = [search(os.path.basename(path)) for path in paths]
    if paths and ("/" in pattern or not any(results)):
        paths = [os.path.abspath(path) for path in paths]
        start = len(os.path.commonpath(list(set(map(os.path.dirname, paths)))))
        results = [search(path[start:].replace(os.sep, "/").lstrip("/")) for path in paths]

    if paths and not any(results):
        raise InputError(
            f'{called} "{pattern}" is not the name of a column, and as a regular expression it '
            f'matches no file, such as "{os.path.basename(paths[0])}".'
        )
    return results
