"""Looking at part of a Listing: to learn what is typical of it, or to fit it into a budget."""

from dataclasses import dataclass

import numpy as np

from regraft.data.listing import Listing, Split, content_of, stored_bytes
from regraft.errors import UnreadableImage
from regraft.images.decoding import opened, upright_size
from regraft.scoring.metrics import Skipped
from regraft.scoring.task import Labels, Rows


@dataclass(frozen=True)
class Typical:
    """A picture of the median area and aspect ratio, and the mean size of a file."""

    height: float
    width: float
    bytes: float


def typical_picture(listing: Listing, samples: int = 200) -> Typical:
    """From the headers of evenly spaced pictures outside the held-out splits, if there are any."""
    rows, found = np.flatnonzero(listing.splits <= max(listing.splits.min(), Split.TRAIN)), []
    for row in np.unique(rows[np.linspace(0, len(rows) - 1, samples).astype(int)]):
        item = listing.items[row]
        try:
            with opened(item if isinstance(item, str) else content_of(item)) as image:
                found.append((*upright_size(image), stored_bytes(item)))
        except UnreadableImage:
            continue  # the scan names it

    widths, heights, sizes = np.array(found or [(224, 224, 0)], dtype=float).T
    area, aspect = np.median(widths * heights), np.median(widths / heights)
    return Typical(
        float(np.sqrt(area / aspect)), float(np.sqrt(area * aspect)), float(sizes.mean())
    )


def fairest_first(labels: Labels) -> Rows:
    """An order in which each class has its first row before any has its second, and so on."""
    if labels.ndim == 2:
        return np.arange(len(labels))
    by_class = labels.argsort(kind="stable")
    ranks = np.arange(len(labels)) - labels[by_class].searchsorted(labels[by_class])
    return by_class[ranks.argsort(kind="stable")]


def pilot_rows(listing: Listing, count: int, seed: int) -> Rows:
    """The rows that the planner may try backbones on. None of them is ever held out."""
    return _shuffled_training_rows(listing, seed)[:count]


def _shuffled_training_rows(listing: Listing, seed: int) -> Rows:
    return np.random.default_rng(seed).permutation(np.flatnonzero(listing.splits <= Split.TRAIN))


def limited(listing: Listing, limit: int | None, seed: int) -> Listing:
    """At most `limit` images outside the held-out splits. The commonest classes give them up."""
    rows = _shuffled_training_rows(listing, seed)
    if limit is None or len(rows) <= limit:
        return listing

    dropped = rows[fairest_first(listing.labels[rows])[limit:]]
    note = Skipped(
        listing.name, f"{len(dropped):,} of its {len(rows):,} training images, over data.limit"
    )
    return listing.take(np.setdiff1d(np.arange(len(listing)), dropped), [note])
