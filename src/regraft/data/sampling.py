"""Looking at part of a Listing: to learn what is typical of it, or to fit it into a budget."""

import os
from dataclasses import dataclass

import numpy as np

from regraft.data.listing import Listing, Member, Split, content_of
from regraft.errors import UnreadableImage
from regraft.images.decoding import opened, upright_size
from regraft.scoring.metrics import Skipped


@dataclass(frozen=True)
class Typical:
    """A picture of the median area and aspect ratio, and the mean size of a file."""

    height: float
    width: float
    bytes: float


def typical_picture(listing: Listing, samples: int = 200) -> Typical:
    """From the headers of evenly spaced pictures."""
    found = []
    for row in np.unique(np.linspace(0, len(listing) - 1, samples).astype(int)):
        item = listing.items[row]
        try:
            with opened(item if isinstance(item, str) else content_of(item)) as image:
                stored = (
                    os.path.getsize(item)
                    if isinstance(item, str)
                    else item.size
                    if isinstance(item, Member)
                    else 0
                )
                found.append((*upright_size(image), stored))
        except UnreadableImage:
            continue  # the scan names it

    widths, heights, sizes = np.array(found or [(224, 224, 0)], dtype=float).T
    area, aspect = np.median(widths * heights), np.median(widths / heights)
    return Typical(
        float(np.sqrt(area / aspect)), float(np.sqrt(area * aspect)), float(sizes.mean())
    )


def limited(listing: Listing, limit: int | None, seed: int) -> Listing:
    """At most `limit` images outside the held-out splits. The commonest classes give them up."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(listing.splits <= Split.TRAIN))
    if limit is None or len(rows) <= limit:
        return listing

    classes = np.zeros(len(rows)) if listing.multi_label else listing.labels[rows]
    by_class = classes.argsort(kind="stable")
    ranks = np.arange(len(rows)) - classes[by_class].searchsorted(classes[by_class])
    dropped = rows[by_class][ranks.argsort(kind="stable")[limit:]]
    note = Skipped(
        listing.name, f"{len(dropped):,} of its {len(rows):,} training images, over data.limit"
    )
    return listing.take(np.setdiff1d(np.arange(len(listing)), dropped), [note])
