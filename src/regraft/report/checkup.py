"""Checkup: what is in a data set, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np
from pydantic import BaseModel, ConfigDict

from regraft.data.catalog import Catalog
from regraft.data.duplicates import Duplicates, row_sets
from regraft.data.listing import Split
from regraft.data.scan import Scan
from regraft.scoring.label_issues import label_issues
from regraft.scoring.metrics import Skipped
from regraft.scoring.scores import Scores
from regraft.scoring.task import class_counts

STRONG_DOUBT = 0.9


@dataclass(frozen=True)
class Suspect:
    """For multi-label data one name is None: there is a label to take away, or one to add."""

    path: str
    label: str | None
    suggested: str | None
    confidence: float


@dataclass(frozen=True)
class Sizes:
    """The smallest, median and largest of each, in pixels."""

    width: tuple[int, int, int]
    height: tuple[int, int, int]


class Checkup(BaseModel):
    """What `regraft.inspect` returns. Splits are those that the data came with."""

    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...]
    images: int
    counts: dict[str, dict[str, int]]  # by split, then class
    sizes: Sizes
    modes: dict[str, int]  # by Pillow's name
    skipped: tuple[Skipped, ...]
    duplicates: list[list[str]]  # the paths of each picture that occurs more than once
    leaks: list[list[str]]  # those of them, and the groups, that are in several splits
    conflicts: list[list[str]]  # those of them that have different labels
    suspect_labels: list[Suspect]  # most suspect first
    folder: str | None = None  # where its page and pictures are

    @property
    def strong_suspects(self) -> int:
        return sum(suspect.confidence >= STRONG_DOUBT for suspect in self.suspect_labels)


def check_up(
    scan: Scan, duplicates: Duplicates, catalog: Catalog, unseen: Iterable[Scores]
) -> Checkup:
    """`unseen` has scores from a model that was not fitted to their rows."""
    paths, names, labels = catalog.listing.paths, catalog.classes.names, catalog.labels
    given = scan.listing.splits
    splits = np.maximum(given, Split.TRAIN) if given.any() else given
    copies = row_sets(duplicates.copies)
    leaks = [rows for rows in row_sets(duplicates.groups) if len(set(splits[rows].tolist())) > 1]
    conflicts = [rows for rows in copies if len(np.unique(labels[rows], axis=0)) > 1]

    def name(index: int | None) -> str | None:
        return None if index is None else names[index]

    def counts_in(split: int) -> dict[str, int]:
        counts = class_counts(labels[splits == split], len(names))
        return dict(zip(names, counts.tolist(), strict=True))

    def spread(side: str) -> tuple[int, int, int]:
        least, median, most = np.percentile(scan.records[side], [0, 50, 100]).tolist()
        return int(least), int(median), int(most)

    return Checkup(
        classes=names,
        images=len(paths),
        counts={str(Split(s)) if s else "all": counts_in(s) for s in np.unique(splits).tolist()},
        sizes=Sizes(spread("width"), spread("height")),
        modes=dict(Counter(scan.records["mode"].astype(str).tolist()).most_common()),
        skipped=scan.listing.skipped,
        duplicates=[[paths[row] for row in rows] for rows in copies],
        leaks=[[paths[row] for row in rows] for rows in leaks],
        conflicts=[[paths[row] for row in rows] for rows in conflicts],
        suspect_labels=[
            Suspect(paths[d.row], name(d.label), name(d.suggested), d.confidence)
            for d in sorted(chain(*map(label_issues, unseen)), key=lambda doubt: -doubt.confidence)
        ],
    )
