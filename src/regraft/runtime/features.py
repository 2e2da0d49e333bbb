"""Features: a frozen backbone's outputs for the rows of a Catalog, a bounded number at a time."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from regraft.data.cache import RowStore
from regraft.data.pixels import Pixels
from regraft.data.scan import pixel_store
from regraft.events import job
from regraft.inference.batches import forward_batches
from regraft.runtime.group import ProcessGroup
from regraft.scoring.task import Floats, Rows

CHUNK_ROWS, _CHUNK_VALUES = 8192, 30_000_000


class Extractor(Protocol):
    """Pixels in, features out. A runtime other than torch needs only this."""

    widths: list[int]  # of each part of the features, the final ones first
    batch_size: int
    cache_key: object | None  # all that the features depend on but pixels; None to cache nothing

    def __call__(self, pixels: NDArray[np.uint8]) -> Floats:
        """From (images, height, width, channels) to (images, the sum of `widths`)."""


class Features:
    """Read from the cache, or else extracted. Each process computes a share, and gets the whole."""

    def __init__(
        self, extractor: Extractor, pixels: Pixels, group: ProcessGroup, mirrored: bool = False
    ) -> None:
        self._extractor, self._pixels = extractor, pixels
        self._group, self._mirrored = group, mirrored
        self.widths, self._store = extractor.widths, None
        if extractor.cache_key is not None:
            key = extractor.cache_key, pixel_store(pixels.framing).folder.name, mirrored
            self._store = RowStore("features", key, np.float32, (sum(self.widths),))

    @property
    def is_cached(self) -> bool:
        return self._store is not None

    def mirrored(self) -> Features:
        """Those of the same images with left and right swapped."""
        return Features(self._extractor, self._pixels, self._group, mirrored=True)

    def of(self, rows: Rows, name: str) -> Floats:
        """An array of shape (rows, width). Computing it is reported as the job `name`."""
        features = np.empty((len(rows), sum(self.widths)), np.float32)
        for place, chunk in self.chunks(rows, name):
            features[place] = chunk
        return features

    def chunks(self, rows: Rows, name: str) -> Iterator[tuple[slice, Floats]]:
        """Each chunk's place among `rows`, and its features."""
        size = min(CHUNK_ROWS, max(_CHUNK_VALUES // sum(self.widths), 1))
        places = [slice(start, start + size) for start in range(0, len(rows), size)]
        chunks = (np.arange(place.start, min(place.stop, len(rows))) for place in places)
        shares = [chunk[self._group.share_of(len(chunk))] for chunk in chunks]
        cached = self._store and self._store.find(self._pixels.catalog.digests[rows])
        missing = cached.missing if cached else np.ones(len(rows), bool)

        with job(name, sum(int(missing[share].sum()) for share in shares)) as advance:
            for place, share in zip(places, shares, strict=True):
                if cached:
                    features, new = cached.take(share)
                else:
                    features = np.empty((len(share), sum(self.widths)), np.float32)
                    new = np.arange(len(share))
                self._fill(features, new, rows[share], advance)
                yield place, self._group.concatenate(features)

    def _fill(
        self, features: Floats, new: Rows, rows: Rows, advance: Callable[[int], None]
    ) -> None:
        if not len(new):
            return
        size = self._extractor.batch_size
        batches = forward_batches(self._compute, self._pixels, rows[new], size, advance)
        if self._store is None:
            features[new] = np.concatenate([outputs for _, outputs in batches])
            return

        with self._store.writing(len(new)) as writer:
            for done, outputs in batches:
                features[new[done]] = outputs
                for index in new[done]:
                    writer.add(self._pixels.catalog.digests[rows[index]], features[index])

    def _compute(self, pixels: NDArray[np.uint8]) -> Floats:
        return self._extractor(pixels[:, :, ::-1].copy() if self._mirrored else pixels)
