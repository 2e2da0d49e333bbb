"""Looking at part of a Listing: to learn what is typical of it, or to fit it into a budget."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from regraft.data.items import Item, download
from regraft.data.listing import Listing, Split
from regraft.errors import UnreadableImage
from regraft.images.boxes import Boxed
from regraft.images.decoding import Picture, Size, opened
from regraft.scoring.metrics import Skipped
from regraft.scoring.task import Labels, Rows

_FIRST_FEW = 10


@dataclass(frozen=True)
class Typical:
    """An image of the median area and aspect ratio, and the mean size of a file."""

    height: float
    width: float
    bytes: float
    spread: float = 1.0  # of the aspect ratios: that of the widest tenth over that of the tallest
    frame: tuple[float, float] | None = None  # a height and a width that most images are within


def typical_picture(listing: Listing, samples: int = 200) -> Typical:
    """From the headers of some images."""
    found = []
    for item in spaced_items(listing, samples).values():
        with suppress(UnreadableImage):  # the scan names it
            found.append((*_upright_size(item.peek()), item.stored_bytes()))

    widths, heights, sizes = np.array(found or [(224, 224, 0)], dtype=float).T
    area, aspect = np.median(widths * heights), np.median(widths / heights)
    tallest, widest = np.quantile(widths / heights, [0.1, 0.9])
    return Typical(
        height=float(np.sqrt(area / aspect)),
        width=float(np.sqrt(area * aspect)),
        bytes=float(sizes.mean()),
        spread=float(widest / tallest),
        frame=(float(np.quantile(heights, 0.9)), float(np.quantile(widths, 0.9))),
    )


def spaced_items(listing: Listing, count: int) -> dict[int, Item]:
    """By row, evenly spaced outside the held-out splits, if there are any such rows."""
    rows = np.flatnonzero(listing.splits <= max(int(listing.splits.min()), Split.TRAIN))
    rows = np.unique(rows[np.linspace(0, len(rows) - 1, count).astype(int)])
    items = {row: listing.items[row] for row in rows.tolist()}
    download(items.values())
    return items


def _upright_size(picture: Picture | Boxed) -> Size:
    if isinstance(picture, Boxed):
        left, top, right, bottom = picture.box.within(_upright_size(picture.content))
        return right - left, bottom - top
    with opened(picture) as found:
        return found.size


def round_robin_order(labels: Labels, keep_mix: bool = False) -> Rows:
    """An order in which each class has its first row before any has its second, and so on.

    With `keep_mix` that holds only for the first few; the rest come in the classes' proportions.
    """
    if labels.ndim == 2:  # a row goes with whichever of its labels is most in need of it
        rows, columns = np.nonzero(np.column_stack([labels, ~labels.any(axis=1)]))
        ordered = rows[round_robin_order(columns, keep_mix=True)]
        return ordered[np.sort(np.unique(ordered, return_index=True)[1])]
    by_class = labels.argsort(kind="stable")
    ranks = np.arange(len(labels)) - labels[by_class].searchsorted(labels[by_class])
    if not keep_mix:
        return by_class[ranks.argsort(kind="stable")]
    in_proportion = _FIRST_FEW + ranks / np.bincount(labels)[labels[by_class]]
    return by_class[np.where(ranks < _FIRST_FEW, ranks, in_proportion).argsort(kind="stable")]


def pilot_rows(listing: Listing, count: int, seed: int) -> Rows:
    """The rows that a stored recipe's `data.pilot` keeps from being held out.

    Each takes its group with it, so they come from the groups of a third of the images.
    """
    rows = _shuffled_training_rows(listing, seed)
    if count and listing.groups:
        names = [listing.groups[row] or f"\0{row}" for row in rows]
        _, groups, sizes = np.unique(names, return_inverse=True, return_counts=True)
        order = np.random.default_rng(seed).permutation(len(sizes))
        enough = sizes[order].cumsum().searchsorted(len(rows) / 3) + 1
        rows = rows[np.isin(groups, order[:enough])]
    return rows[:count]


def _shuffled_training_rows(listing: Listing, seed: int) -> Rows:
    return np.random.default_rng(seed).permutation(np.flatnonzero(listing.splits <= Split.TRAIN))


def keeping_order(listing: Listing, seed: int) -> Rows:
    """The rows outside the held-out splits, of which a limit keeps the first."""
    rows = _shuffled_training_rows(listing, seed)
    return rows[round_robin_order(listing.labels[rows], keep_mix=len(rows) == len(listing))]


def limited(listing: Listing, limit: int | None, seed: int) -> Listing:
    """At most `limit` images outside the held-out splits. The commonest classes give them up.

    But where the images to score on are still to be drawn from them, they keep their mix.
    """
    if limit is None or np.count_nonzero(listing.splits <= Split.TRAIN) <= limit:
        return listing

    rows = keeping_order(listing, seed)
    dropped = rows[limit:]
    note = Skipped(
        listing.name,
        f"{len(dropped):,} of its {len(rows):,} training images, over the budget or data.limit",
    )
    before = listing.counts(rows) / len(rows)
    after = (listing.counts(rows) - listing.counts(dropped)) / limit
    thinning = np.divide(before, after, out=np.ones(len(after)), where=after > 0)
    kept = listing.take(np.setdiff1d(np.arange(len(listing)), dropped), [note])
    return replace(kept, thinning=dict(zip(listing.classes.keys, thinning.tolist(), strict=True)))
