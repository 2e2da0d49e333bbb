"""The scan reads each image once: to hash it, to prove that it decodes, and to cache it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray

from regraft.background import meanwhile
from regraft.data.cache import Digests, RowStore
from regraft.data.items import InMemory, Item, content_digest, download
from regraft.data.listing import Listing, Split
from regraft.data.sampling import keeping_order
from regraft.data.shards import DIGEST
from regraft.data.sketches import SIDE, sketch
from regraft.errors import InputError, UnreadableImage
from regraft.events import job
from regraft.images.appearance import WIDTH, appearance
from regraft.images.boxes import Boxed
from regraft.images.decoding import decode, opened
from regraft.images.framing import Framing
from regraft.images.levels import AS_SHOWN, Levels
from regraft.images.times import capture_time
from regraft.parallel import cores, parallel_map
from regraft.scoring.metrics import Skipped
from regraft.storage import digest, key_of

RECORD = np.dtype(
    [
        ("digest", DIGEST),
        ("width", "<u4"),
        ("height", "<u4"),
        ("mode", "S8"),
        ("sketch", "<f2", (SIDE**2,)),
        ("appearance", "<f2", (WIDTH,)),
        ("taken", "<f8"),
        ("unread_bands", "?"),
        ("contrast", "u1"),  # from the darkest level to the brightest, in any channel
    ]
)

_DECODER = 3, PIL.__version__  # raise the number when an image would decode to other pixels
_DESCRIBED = Framing(48, 48)  # whatever the plan is, so that every plan finds the same groups
_AHEAD_FEWEST, _AHEAD_MOST, _MOST_HELPERS = 200, 6000, 4  # images for each helper

Part = tuple[NDArray[Any], list[Skipped]]  # the records of some rows, and those that have none


@dataclass(frozen=True)
class Scan:
    """The examples that can be read, and a `RECORD` for each."""

    listing: Listing
    records: NDArray[Any]
    levels: Levels = AS_SHOWN  # that they were decoded with

    @classmethod
    def of(cls, listing: Listing, parts: Sequence[Part], levels: Levels) -> Scan:
        """From parts that cover the listing in order, as several processes may have read them."""
        records = np.concatenate([part[0] for part in parts]) if parts[1:] else parts[0][0]
        skipped = [entry for part in parts for entry in part[1]]
        if not skipped:
            return cls(listing, records, levels)

        readable = np.flatnonzero(records["digest"] != b"")
        if not len(readable):
            reasons = "".join(f" {entry.path}: {entry.reason}." for entry in skipped[-3:])
            raise InputError(f"None of the images in {listing.name} can be read.{reasons}")
        return cls(listing.take(readable, skipped), records[readable], levels)

    @property
    def digests(self) -> Digests:
        return np.ascontiguousarray(self.records["digest"])

    @property
    def fingerprint(self) -> str:
        """Equal for equal data, wherever it lies."""
        listing = self.listing
        columns = (digest(c.tobytes()) for c in (self.digests, listing.labels, listing.splits))
        return key_of(*columns, listing.classes.keys, listing.groups)


def pixel_store(framing: Framing) -> RowStore:
    return RowStore("pixels", (_DECODER, framing), np.uint8, framing.shape)


def scan(listing: Listing, framing: Framing) -> Scan:
    """Read what the cache does not know yet. A file that fails is moved to `skipped`."""
    return Scan.of(listing, [scan_rows(listing, range(len(listing)), framing)], framing.levels)


@contextmanager
def scanning_ahead(listing: Listing, seed: int, levels: Levels) -> Iterator[None]:
    """While the block runs, idle cores cache records, first those that any plan will need."""
    helpers = min(cores() - 1, len(listing) // _AHEAD_FEWEST, _MOST_HELPERS)
    first = listing.items[0]
    if not helpers or isinstance(first, InMemory) or first.is_in_sequence or first.download():
        yield
        return

    rows = np.append(np.flatnonzero(listing.splits > Split.TRAIN), keeping_order(listing, seed))
    items = [listing.items[row] for row in rows[: _AHEAD_MOST * helpers].tolist()]
    store = _record_store(levels)
    identities = _identities(items)
    new = np.flatnonzero(store.find(identities).missing)
    helpers = min(helpers, len(new) // _AHEAD_FEWEST)
    with meanwhile(
        partial(_record_of, replace(_DESCRIBED, **asdict(levels))),
        [items[index] for index in new],
        helpers,
    ) as records:
        yield

    with store.writing(len(records)) as writer:
        for index, record in records.items():
            if record:
                writer.add(identities[new[index]], np.frombuffer(record, RECORD))


def scan_rows(listing: Listing, rows: range, framing: Framing) -> Part:
    """Pixels are cached on the way, but only those of images that have no record yet."""
    store = _record_store(framing.levels)
    identities = _identities(listing.items[row] for row in rows)
    records, new = store.find(identities).take()
    download(listing.items[rows[index]] for index in new)

    skipped, cached = [], pixel_store(framing).digests() if len(new) else set()
    items = (listing.items[rows[index]] for index in new)
    results = parallel_map(partial(_examine, framing), items, len(new))
    with (
        store.writing(len(new)) as record_writer,
        pixel_store(framing).writing(len(new)) as pixel_writer,
        job("Reading images", len(new)) as advance,
    ):
        for index, result in zip(new, results, strict=True):
            if isinstance(result, str):
                skipped.append(Skipped(listing.paths[rows[index]], result))
            else:
                records[index], pixels = result
                record_writer.add(identities[index], records[index])
                if result[0][0] not in cached:  # as it is for a file that has only moved
                    pixel_writer.add(result[0][0], pixels)
            advance(1)
    return records, skipped


def _record_store(levels: Levels) -> RowStore:
    return RowStore("scans", (_DECODER, levels), RECORD)


def _identities(items: Iterable[Item]) -> Digests:
    return np.fromiter((item.identity() for item in items), DIGEST)


def _record_of(framing: Framing, item: Item) -> bytes | None:
    result = _examine(framing, item)
    return None if isinstance(result, str) else np.array(result[0], RECORD).tobytes()


def _examine(framing: Framing, item: Item) -> tuple[tuple[Any, ...], NDArray[np.uint8]] | str:
    """An image's record and pixels, or the reason why it has none."""
    levels = framing.levels
    try:
        content = item.read()
        with opened(content.content if isinstance(content, Boxed) else content) as found:
            size, mode, unread = found.size, found.mode, found.has_unread_bands(levels)
            taken = capture_time(found.image) if found.image else math.nan
            decoded = small = decode(content, framing.scale_needed, levels)
            if isinstance(content, Boxed):
                size = decoded.size
            elif isinstance(content, bytes) and found.is_jpeg:
                found.reduce_for(_DESCRIBED.scale_needed)
                small = decoded if found.size == decoded.size else found.decoded(levels)
    except UnreadableImage as error:
        return str(error)
    looks = sketch(small), appearance(small), taken, unread, np.ptp(small.getextrema(), -1).max()
    return (content_digest(content), *size, mode, *looks), framing.apply(decoded)
