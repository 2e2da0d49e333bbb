"""Copies of an image, and the groups that are certain: those, and the user's own."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regraft.data.items import Item, for_any_order
from regraft.data.listing import Listing
from regraft.data.scan import Scan
from regraft.data.sketches import Pairs, close_pairs
from regraft.errors import UnreadableImage
from regraft.events import job
from regraft.images.decoding import Size, decode
from regraft.images.levels import Levels
from regraft.parallel import parallel_map

# Files that all pass for one image, and are more than so many and than this share of their class,
# are what a fixed camera gives: as one group they would leave the class on one side of the split.
MOST_COPIES, _MOST_OF_A_CLASS = 12, 0.1

_PAIRS_AT_ONCE = 1000
_COMPARED_SIDES = 24, 128  # the least and most pixels at which two images are compared


@dataclass(frozen=True)
class Duplicates:
    """For each row, a number that it shares with its copies, and one for its whole group."""

    copies: NDArray[np.intp]
    groups: NDArray[np.intp]


def row_sets(numbers: NDArray[np.intp]) -> list[list[int]]:
    """The rows of each number that occurs more than once."""
    rows = defaultdict(list)
    for row in np.flatnonzero(np.bincount(numbers)[numbers] > 1).tolist():
        rows[numbers[row]].append(row)
    return list(rows.values())


def find_duplicates(scan: Scan, near: bool = True) -> Duplicates:
    """Groups join equal files, near copies with equal labels, and the user's own groups.

    Near copies with different labels stay apart: they may be a good part and a faulty one.
    """
    listing, count = scan.listing, len(scan.listing)
    _, firsts, files = np.unique(scan.digests, return_index=True, return_inverse=True)
    exact = np.column_stack([np.arange(count), firsts[files]])
    similar = _near_copies(scan, firsts) if near and count else exact[:0]

    labels = label_codes(listing)
    first, second = labels[similar].T
    agreeing = similar[first == second]
    first_of: dict[str, int] = {}
    named = [(row, first_of.setdefault(g, row)) for row, g in enumerate(listing.groups or ()) if g]
    links = np.concatenate([exact, agreeing, np.array(named, np.intp).reshape(-1, 2)])
    return Duplicates(connected(np.concatenate([exact, similar]), count), connected(links, count))


def _near_copies(scan: Scan, rows: NDArray[np.intp]) -> Pairs:
    pairs = rows[close_pairs(scan.records["sketch"][rows])]
    sizes = np.column_stack([scan.records["width"], scan.records["height"]]).astype(np.intp)

    def cases() -> Iterator[tuple[Item, Item, NDArray[np.intp]]]:
        for some in batched(pairs.tolist(), _PAIRS_AT_ONCE, strict=False):
            items = for_any_order(scan.listing.items, chain(*some))
            yield from ((items[a], items[b], sizes[[a, b]].min(axis=0)) for a, b in some)

    confirmed, compare = np.zeros(len(pairs), dtype=bool), partial(_same_picture, scan.levels)
    with job("Comparing similar images", len(pairs)) as advance:
        for index, same in enumerate(parallel_map(compare, cases(), len(pairs))):
            confirmed[index] = same
            advance(1)

    pairs = pairs[confirmed]
    alike = crowded(pairs, label_codes(scan.listing))
    return pairs[~alike[pairs[:, 0]]]


def label_codes(listing: Listing) -> NDArray[np.int64]:
    """A number for each row's label or set of labels, which appending classes does not change."""
    codes = np.array([zlib.crc32(b"%d" % index) for index in range(len(listing.classes))], np.int64)
    return listing.labels @ codes if listing.multi_label else codes[listing.labels]


def crowded(pairs: Pairs, labels: NDArray[np.int64]) -> NDArray[np.bool_]:
    """For each row, whether the pairs chain it to too many others for them to be copies."""
    clusters = connected(pairs, len(labels))
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    _, parts, alike = np.unique(
        clusters * len(sizes) + classes, return_inverse=True, return_counts=True
    )
    too_many = alike[parts] > (_MOST_OF_A_CLASS * sizes[classes]).clip(MOST_COPIES)
    return np.isin(clusters, clusters[too_many])


def _same_picture(levels: Levels, case: tuple[Item, Item, NDArray[np.intp]]) -> bool:
    """Whether resizing and compression can explain the whole difference.

    They keep fine detail correlated, leave colours alone, and make errors that are spread out
    and that grow with the amount of detail.
    """
    *items, smaller = case
    longest = smaller.max()
    scale = min(np.clip(longest / 2, *_COMPARED_SIDES) / longest, 1)
    size = max(round(smaller[0] * scale), 1), max(round(smaller[1] * scale), 1)
    try:
        (a, colour_a), (b, colour_b) = (_reduced(item, size, levels) for item in items)
    except UnreadableImage:
        return False

    detail_a, detail_b = a - _blurred(a, 5), b - _blurred(b, 5)
    detail = float(np.sqrt(detail_a.std() * detail_b.std()))
    correlation = float((detail_a * detail_b).mean()) / max(detail**2, 1e-9)
    worst_spot = np.abs(_blurred(a - b, 3)).max()
    if np.abs(colour_a - colour_b).max() > 3 + 0.2 * detail:
        return False
    if detail < 2:  # nearly flat, so that compression is as large as the detail itself
        return bool(correlation > 0.3 and worst_spot < 1.3 + detail)
    return bool(correlation > 0.8 and worst_spot < 2.5 + 0.3 * detail)


def _reduced(
    item: Item, size: Size, levels: Levels
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The image in grey at `size`, and the mean colour of each quarter."""
    # Decoding at a reduced size shifts the far edge by up to a pixel, so that pixel must be small.
    image = decode(item.read(), lambda full: 3 * max(size[0] / full[0], size[1] / full[1]), levels)
    grey = image.convert("F").resize(size, Image.Resampling.BILINEAR)
    colour = image.resize((2, 2), Image.Resampling.BOX).convert("RGB")
    return np.asarray(grey), np.asarray(colour, np.float32)


def _blurred(values: NDArray[np.float32], side: int) -> NDArray[np.float32]:
    from scipy.ndimage import uniform_filter

    return uniform_filter(values, side)


def connected(links: Pairs, count: int) -> NDArray[np.intp]:
    """Number rows so that those joined by any chain of links share a number."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links), bool), tuple(links.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)
