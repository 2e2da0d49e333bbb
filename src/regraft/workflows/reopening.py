"""Getting back at the images of a finished run, to calibrate and check an export on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.listing import Split
from regraft.data.pixels import Pixels
from regraft.data.scan import pixel_store, scan
from regraft.data.sources import Source, read_source
from regraft.errors import InputError
from regraft.images.framing import Framing
from regraft.recipe.files import read_recipe
from regraft.scoring.task import Rows
from regraft.workflows.outputs import CATALOG


@dataclass(frozen=True)
class RunImages:
    """The rows of a run's Catalog, of which those that are `present` can still be read."""

    run: Path
    pixels: Pixels
    present: Rows

    @classmethod
    def of(cls, run: Path, framing: Framing, data: Source | None) -> "RunImages":
        """From the cache if it has them all; else from `data` or the run's own, by content."""
        catalog = Catalog.load(run / CATALOG)
        if data is None and not pixel_store(framing).find(catalog.digests).missing.any():
            return cls(run, Pixels(catalog, framing), np.arange(len(catalog.digests)))

        advice = f"This export needs the training images of {run}. Say where they are with --data."
        try:
            source = catalog.listing.source if data is None else data
            scanned = scan(read_source(source, read_recipe(run).data), framing)
        except InputError as error:
            raise InputError(advice if data is None else f"{error}") from None

        item_of = dict(zip(scanned.digests.tolist(), scanned.listing.items, strict=True))
        items = [item_of.get(digest, "") for digest in catalog.digests.tolist()]
        present = np.flatnonzero([digest in item_of for digest in catalog.digests.tolist()])
        if np.isin(catalog.rows(Split.TRAIN), present).mean() < 0.5:
            raise InputError(advice)
        return cls(run, Pixels(catalog.with_items(items), framing), present)

    def sample(self, rows: Rows, most: int) -> Rows:
        """Up to so many of these rows that are present, at random but the same each time."""
        return np.random.default_rng(0).permutation(np.intersect1d(rows, self.present))[:most]
