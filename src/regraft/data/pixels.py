"""Pixels: the framed `uint8` images of a Catalog, by row."""

from functools import partial
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from regraft.data.catalog import Catalog
from regraft.data.items import Item, content_digest, for_any_order
from regraft.data.scan import pixel_store
from regraft.errors import RegraftError, UnreadableImage
from regraft.events import job
from regraft.images.framing import Framing
from regraft.parallel import parallel_map, thread_map
from regraft.scoring.task import Rows


class Pixels:
    """Served from the cache, and decoded on demand where that has no room."""

    def __init__(self, catalog: Catalog, framing: Framing) -> None:
        self.framing = framing
        self.catalog = catalog
        self._store = pixel_store(framing)
        self._cached = self._store.find(catalog.digests)

    def cache(self, rows: Rows) -> bool:
        """Cache as many of these rows as there is room for. Says whether to `refresh`."""
        rows = rows[self._cached.missing[rows]]
        with self._store.writing(len(rows)) as writer:
            rows = np.sort(rows[: writer.rows_left])
            wanted = takewhile(lambda _: writer.rows_left, rows)  # a failed write leaves none
            sources = (self._source(row, self.catalog.listing.items[row]) for row in wanted)
            results = parallel_map(partial(_frame, self.framing), sources, len(rows))
            with job("Decoding images", len(rows)) as advance:
                for row, pixels in zip(rows, results, strict=False):
                    writer.add(self.catalog.digests[row], pixels)
                    advance(1)

        return len(rows) > 0

    def refresh(self) -> None:
        """Find the rows that have been cached since, by this process or another."""
        self._cached = self._store.find(self.catalog.digests)

    def __getitem__(self, rows: Rows) -> NDArray[np.uint8]:
        """An array of shape (rows, height, width, channels)."""
        batch, absent = self._cached.take(rows)
        if len(absent):
            items = for_any_order(self.catalog.listing.items, rows[absent].tolist())
            sources = (self._source(row, items[row]) for row in rows[absent].tolist())
            batch[absent] = list(thread_map(partial(_frame, self.framing), sources))
        return batch

    def _source(self, row: int, item: Item) -> tuple[str, Item, bytes]:
        return self.catalog.listing.paths[row], item, self.catalog.digests[row]


def _frame(framing: Framing, source: tuple[str, Item, bytes]) -> NDArray[np.uint8]:
    path, item, digest = source
    try:
        content = item.read()
    except UnreadableImage as error:
        raise RegraftError(f"{path} can no longer be read: {error}.") from None

    if content_digest(content) != digest:
        raise RegraftError(f"{path} changed during the run. Start again once the data is still.")
    return framing(content)
