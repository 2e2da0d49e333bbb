"""What a run remembers of the pictures that it and its ancestors saw, and of their splits."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.data.cache import Digests
from regraft.data.catalog import Catalog
from regraft.data.duplicates import crowded
from regraft.data.listing import Classes, Split
from regraft.data.scan import Scan
from regraft.data.sketches import Sketches, close_pairs, nearly_equal
from regraft.errors import InputError
from regraft.storage import whole

Splits = NDArray[np.int8]


@dataclass(frozen=True)
class Seen:
    """Enough to know a picture again without the file: as it was, re-saved, or by its group."""

    digests: Digests
    sketches: Sketches
    splits: Splits
    groups: dict[str, int]

    @classmethod
    def of(cls, scan: Scan, catalog: Catalog, earlier: "Seen | None") -> "Seen":
        listing = catalog.listing
        rows = np.flatnonzero(listing.splits)
        columns = scan.digests[rows], scan.records["sketch"][rows], listing.splits[rows]
        groups = {
            g: int(s) for g, s in zip(listing.groups or (), listing.splits, strict=False) if g and s
        }
        if earlier is None:
            return cls(*columns, groups)

        absent = ~np.isin(earlier.digests, columns[0])
        old: list[NDArray[Any]] = [earlier.digests, earlier.sketches, earlier.splits]
        digests, sketches, splits = (
            np.concatenate([a, b[absent]]) for a, b in zip(columns, old, strict=True)
        )
        return cls(digests, sketches, splits, earlier.groups | groups)

    def splits_of(self, scan: Scan) -> Splits:
        """The split that each scanned picture, or its group, was in; `NONE` for a new one."""
        split_of = dict(zip(self.digests.tolist(), self.splits.tolist(), strict=True))
        splits = np.array([split_of.get(digest, 0) for digest in scan.digests.tolist()], np.int8)
        if (splits == Split.NONE).any():
            new, old = self._near_copies(scan.records["sketch"][splits == Split.NONE])
            splits[np.flatnonzero(splits == Split.NONE)[new]] = self.splits[old]

        for row, group in enumerate(scan.listing.groups or ()):
            splits[row] = splits[row] or self.groups.get(group, 0)
        return splits

    def save(self, path: Path) -> None:
        with whole(path) as scratch, scratch.open("wb") as file:
            groups = np.frombuffer(json.dumps(self.groups).encode(), np.uint8)
            np.savez(
                file,
                digests=self.digests,
                sketches=self.sketches,
                splits=self.splits,
                groups=groups,
            )

    @classmethod
    def load(cls, path: Path) -> "Seen":
        try:
            with np.load(path) as saved:
                groups = json.loads(saved["groups"].tobytes())
                return cls(saved["digests"], saved["sketches"], saved["splits"], groups)
        except Exception as error:  # zip's, NumPy's or the system's
            raise InputError(f"Cannot read {path}: {error}.") from None

    def _near_copies(self, sketches: Sketches) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Indices among `sketches`, and of the old pictures that they are copies of."""
        both, first_new = np.concatenate([self.sketches, sketches]), len(self.sketches)
        pairs = close_pairs(both)
        pairs = pairs[nearly_equal(both[pairs[:, 0]], both[pairs[:, 1]])]
        old, new = pairs[~crowded(pairs, len(both))[pairs[:, 0]]].T
        across = (old < first_new) & (new >= first_new)
        return new[across] - first_new, old[across]


@dataclass(frozen=True)
class Lineage:
    """What a run takes over from the run that it starts from."""

    classes: Classes = Classes((), ())  # noqa: RUF009
    seen: Seen | None = None
    learned: bool = False  # the starting weights were fitted to that run's training images
