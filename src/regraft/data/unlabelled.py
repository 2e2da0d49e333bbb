"""Images without labels, for a teacher to label. None may be related to one that is held out."""

import os
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from regraft.data.catalog import Catalog
from regraft.data.duplicates import connected, find_duplicates
from regraft.data.items import LazyItems
from regraft.data.listing import Listing, Split
from regraft.data.related.finding import Clues, infer_groups
from regraft.data.related.merging import chain
from regraft.data.related.names import column_keys
from regraft.data.scan import Scan
from regraft.data.sources.origins import grouped_by_origin
from regraft.data.sources.patterns import matches
from regraft.data.sources.tree import image_files
from regraft.errors import InputError
from regraft.events import Note, emit, job
from regraft.flags import option
from regraft.recipe.schema import Data
from regraft.scoring.task import Rows


def list_unlabelled(labelled: Listing, settings: Data) -> Listing:
    """Every image under the folder, with its group if the labelled images have named ones."""
    folder = os.path.abspath(os.path.expanduser(settings.unlabelled or ""))
    if not (paths := sorted(image_files(folder))):
        problem = "holds no images" if os.path.exists(folder) else "does not exist"
        raise InputError(
            f'{option("unlabelled")} takes a folder of images, and "{folder}" {problem}.'
        )

    listing = Listing.unlabelled(folder, paths)
    if settings.group and _is_grouped_by(settings.group, labelled):
        listing = replace(listing, groups=matches(settings.group, paths, option("group")))
    listing = grouped_by_origin(listing)
    has_ids = labelled.groups or any(key.trusted for key in column_keys(labelled.columns))
    if has_ids and not listing.groups:
        raise InputError(
            f"{labelled.name} says which of its images belong together, and the files in {folder} "
            f"do not, so some may belong with held-out images. Leave {option('unlabelled')} out, "
            f"or give {option('group')} a regular expression that finds the group in every name."
        )
    return listing


def _is_grouped_by(pattern: str, listing: Listing) -> bool:
    """And not by a column of that name."""
    with suppress(InputError):
        found = zip(matches(pattern, listing.paths, ""), listing.groups or (), strict=False)
        return all(name in ("", group) for name, group in found)
    return False


def sample_of(listing: Listing, most: int | None, seed: int) -> Listing:
    return listing.take(np.sort(np.random.default_rng(seed).permutation(len(listing))[:most]))


def apart_from_held_out(unlabelled: Scan, labelled: Scan, catalog: Catalog, settings: Data) -> Rows:
    """The rows that are neither copies of labelled images nor related to one outside `train`."""
    count, both = len(labelled.listing), _joined(labelled, unlabelled)
    is_held_out = np.append(catalog.listing.splits > Split.TRAIN, [False] * len(unlabelled.listing))
    duplicates = find_duplicates(both, settings.near_duplicates)
    groups = duplicates.groups
    if settings.guess_groups:
        with job("Finding related images", 1) as advance:
            groups = _inferred(both, is_held_out, groups, catalog.groups)
            advance(1)

    is_copy = np.isin(duplicates.copies[count:], duplicates.copies[:count])
    is_related = np.isin(groups[count:], groups[is_held_out]) & ~is_copy
    rows = np.flatnonzero(~is_copy & ~is_related)
    reasons = {
        "are in the labelled data too": np.count_nonzero(is_copy),
        "seem to show the same things as held-out images": np.count_nonzero(is_related),
        "cannot be read": len(unlabelled.listing.skipped),
    }
    left_out = "; ".join(f"{number:,} that {why}" for why, number in reasons.items() if number)
    emit(Note(f"Unlabelled images: {len(rows):,}." + f" Left out: {left_out}." * bool(left_out)))
    return rows


def _joined(first: Scan, second: Scan) -> Scan:
    """All in one class."""
    a, b = first.listing, second.listing
    listing = replace(
        Listing.unlabelled(a.name, [*a.paths, *b.paths]),
        items=LazyItems(
            lambda row: a.items[row] if row < len(a) else b.items[row - len(a)],
            range(len(a) + len(b)),
        ),
        groups=[name for one in (a, b) for name in one.groups or [""] * len(one)],
    )
    return Scan(listing, np.concatenate([first.records, second.records]), first.levels)


def _inferred(both: Scan, is_held_out: NDArray[np.bool_], certain: Rows, labelled: Rows) -> Rows:
    known = connected(np.concatenate([chain(certain), chain(labelled)]), len(certain))
    splits = np.where(is_held_out, Split.TEST, Split.TRAIN).astype(np.int8)
    looks = both.records["appearance"], both.records["sketch"], both.records["taken"]
    return infer_groups(
        Clues(both.listing.paths, both.listing.labels, splits, *looks), known
    ).groups
