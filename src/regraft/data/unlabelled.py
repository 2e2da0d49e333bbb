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
from regraft.data.related.relating import clues_of
from regraft.data.related.similarity import embed
from regraft.data.scan import Scan
from regraft.data.sources.origins import grouped_by_origin
from regraft.data.sources.patterns import matches
from regraft.data.sources.tree import image_files
from regraft.errors import InputError
from regraft.events import Note, emit, job
from regraft.flags import option, setting
from regraft.recipe.schema import Data
from regraft.scoring.task import Floats, Rows

_GUESSES, _AT_ONCE = 2, 256


def list_unlabelled(labelled: Listing, settings: Data) -> Listing:
    """Every image under the folder, with its group if the labelled images have named ones."""
    folder = os.path.abspath(os.path.expanduser(settings.unlabelled or ""))
    if not (paths := sorted(image_files(folder))):
        problem = "holds no images" if os.path.exists(folder) else "does not exist"
        raise InputError(
            f"The folder of unlabelled images, {folder}, {problem}. Give another with "
            f"{option('unlabelled')}, or do without: {setting('data.unlabelled', 'none')}."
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
    """One row of each new image, unless it is related to a labelled one outside `train`."""
    count, both = len(labelled.listing), _joined(labelled, unlabelled)
    is_held_out = np.zeros(len(both.listing), bool)
    is_held_out[:count] = catalog.listing.splits > Split.TRAIN
    duplicates = find_duplicates(both, settings.near_duplicates)
    firsts = np.sort(np.unique(duplicates.copies, return_index=True)[1])
    new = firsts[firsts >= count]  # copies would also make all other images seem more alike

    is_related = np.isin(duplicates.groups[new], duplicates.groups[is_held_out])
    if settings.guess_groups and len(new):
        rows = np.append(np.arange(count), new)
        links = np.concatenate([chain(duplicates.groups[rows]), chain(catalog.groups)])
        with job("Finding related images", 1) as advance:
            splits = np.where(is_held_out, Split.TEST, Split.TRAIN).astype(np.int8)
            clues = replace(clues_of(both), splits=splits).take(rows)
            is_related |= _seem_related(clues, connected(links, len(rows)), catalog)
            advance(1)

    reasons = {
        "are copies of others": len(unlabelled.listing) - len(new),
        "seem to show the same things as held-out images": np.count_nonzero(is_related),
        "cannot be read": len(unlabelled.listing.skipped),
    }
    kept = new[~is_related] - count
    left_out = "; ".join(f"{number:,} that {why}" for why, number in reasons.items() if number)
    found = f"Unlabelled images from {unlabelled.listing.name}: {len(kept):,}."
    emit(Note(found + f" Left out: {left_out}." * bool(left_out)))
    return kept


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


def _seem_related(clues: Clues, known: Rows, catalog: Catalog) -> NDArray[np.bool_]:
    """For each row after the Catalog's, whether it joins the group of a held-out image.

    A name may tell a thing only within its class, which is not known. So this is tried without
    classes, and again with each of the classes of the few labelled images that look most alike.
    """
    count, guesses = len(catalog.digests), [clues.classes]
    if not catalog.listing.multi_label:
        vectors = embed(clues.appearances, clues.sketches)
        parts = np.split(vectors[count:], range(_AT_ONCE, len(vectors) - count, _AT_ONCE))
        nearest = np.concatenate([_nearest(part, vectors[:count]) for part in parts])
        guesses += [np.append(catalog.labels, catalog.labels[rows]) for rows in nearest.T]

    found = (infer_groups(replace(clues, classes=classes), known).groups for classes in guesses)
    is_held_out = clues.splits > Split.TRAIN
    return np.any([np.isin(groups[count:], groups[is_held_out]) for groups in found], axis=0)


def _nearest(vectors: Floats, others: Floats) -> Rows:
    apart, ranks = -vectors @ others.T, range(min(_GUESSES, len(others)))
    return np.argpartition(apart, ranks, axis=1)[:, ranks]
