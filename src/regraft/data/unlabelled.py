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
from regraft.data.related.names import Names, column_keys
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
_FEWEST_SEARCHED = 5000
# A part of the names tells the thing if most of its values, and so many, stay in one group.
_SHARE_IN_ONE_GROUP, _FEWEST_IN_ONE_GROUP = 0.8, 5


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


def searched_for(wanted: int) -> int:
    """How many images are searched for so many to keep. A few alone would hide their relations."""
    return max(wanted, _FEWEST_SEARCHED)


def sample_of(rows: Rows, most: int | None, seed: int) -> Rows:
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def apart_from_held_out(
    unlabelled: Scan, labelled: Scan, catalog: Catalog, settings: Data, seed: int
) -> Rows:
    """One row of each new image, up to the limit. None is related to one outside `train`."""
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
            is_related |= _named_like_held_out(clues, catalog)
            advance(1)

    lacks_group = np.zeros(len(new), bool)
    if names := unlabelled.listing.groups:
        lacks_group = ~is_related & (np.array(names)[new - count] == "")

    reasons = {
        "are copies of others": len(unlabelled.listing) - len(new),
        "seem to show the same things as held-out images": np.count_nonzero(is_related),
        "do not say which group they are in": np.count_nonzero(lacks_group),
        "cannot be read": len(unlabelled.listing.skipped),
    }
    kept = sample_of(new[~is_related & ~lacks_group] - count, settings.unlabelled_limit, seed)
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


def _named_like_held_out(clues: Clues, catalog: Catalog) -> NDArray[np.bool_]:
    """For each row after the Catalog's, whether its name has a held-out image's thing in it.

    This holds however the image looks. If numbering restarts in each class, a folder that is named
    for a class says which one is meant; and otherwise it could be any.
    """
    count, is_held_out = len(catalog.digests), clues.splits > Split.TRAIN
    index_of = {key: index for index, key in enumerate(catalog.listing.classes.keys)}
    folders = (os.path.basename(os.path.dirname(path)) for path in clues.paths[count:])
    classes, known = np.array([index_of.get(name, -1) for name in folders]), is_held_out[:count]
    labels = np.zeros(count, np.intp) if catalog.listing.multi_label else catalog.labels

    found = np.zeros(len(classes), bool)
    for key in Names(clues.paths).keys(has_splits=True):
        ours, theirs = key.codes[:count], key.codes[count:]
        if not _tells_the_group(ours, 2 * labels + known, catalog.groups):
            continue
        same = (theirs >= 0) & np.isin(theirs, ours[known])
        if not _tells_the_group(ours, known.astype(np.intp), catalog.groups):
            pairs = (ours * len(index_of) + labels)[known]
            same &= (classes < 0) | np.isin(theirs * len(index_of) + classes, pairs)
        found |= same
    return found


def _tells_the_group(codes: Rows, scopes: Rows, groups: Rows) -> bool:
    """Whether rows that share a code and a scope are nearly always in one group."""
    cells, groups = (codes * (scopes.max() + 1) + scopes)[codes >= 0], groups[codes >= 0]
    _, sizes = np.unique(cells, return_counts=True)
    pairs = np.unique(np.column_stack([cells, groups]), axis=0)
    _, spans = np.unique(pairs[:, 0], return_counts=True)
    in_one = np.count_nonzero(spans[sizes > 1] == 1)
    return bool(
        in_one >= max(_SHARE_IN_ONE_GROUP * np.count_nonzero(sizes > 1), _FEWEST_IN_ONE_GROUP)
    )


def _nearest(vectors: Floats, others: Floats) -> Rows:
    apart, ranks = -vectors @ others.T, range(min(_GUESSES, len(others)))
    return np.argpartition(apart, ranks, axis=1)[:, ranks]
