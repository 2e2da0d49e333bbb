"""Checkup: what is in a data set, and what is wrong with it."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from pydantic import BaseModel, ConfigDict

from regraft.data.catalog import Catalog
from regraft.data.duplicates import row_sets
from regraft.data.listing import Split
from regraft.data.related.relating import Related
from regraft.data.scan import Scan
from regraft.report.quality import PoorImage
from regraft.scoring.label_issues import label_issues
from regraft.scoring.metrics import Relations, Skipped
from regraft.scoring.scores import Scores
from regraft.scoring.task import class_counts

STRONG_DOUBT, _MOST_UNUSUAL = 0.9, 12
_ALIKE_BY_CHANCE, _FEW = 0.25, 5  # of held-out images; up to here, only certain leaks are listed


@dataclass(frozen=True)
class Suspect:
    """For multi-label data one name is None: there is a label to take away, or one to add."""

    path: str
    label: str | None
    suggested: str | None
    confidence: float


@dataclass(frozen=True)
class Unusual:
    """An image, and its novelty beside the others."""

    path: str
    novelty: float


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
    duplicates: list[list[str]]  # the paths of each image that occurs more than once
    leaks: list[list[str]]  # those of them, and the groups, that are in several splits
    conflicts: list[list[str]]  # those of them that have different labels
    suspect_labels: list[Suspect]  # most suspect first
    groups: list[list[str]] = []  # the paths that are kept together
    related: Relations | None = None
    groups_per_class: dict[str, int] = {}  # an image that is alone counts as one
    collapsing: tuple[str, ...] = ()  # the classes whose images nearly all seem to show one thing
    unusual: list[Unusual] = []  # the few that are least like the others, the most unusual first
    poor_images: list[PoorImage] = []  # only `inspect` looks for these
    folder: str | None = None  # where its page and images are

    @property
    def strong_suspects(self) -> int:
        """How many labels are very likely wrong."""
        return sum(suspect.confidence >= STRONG_DOUBT for suspect in self.suspect_labels)


def check_up(
    scan: Scan,
    related: Related,
    catalog: Catalog,
    unseen: Iterable[Scores],
    novelty: Mapping[int, float],
) -> Checkup:
    """`unseen` and `novelty`, which is by row, are from models that were not fitted to the rows."""
    paths, names, labels = catalog.listing.paths, catalog.classes.names, catalog.labels
    given = scan.listing.splits
    splits = np.maximum(given, Split.TRAIN) if given.any() else given
    copies, groups = row_sets(related.copies), catalog.groups
    held_out = splits > Split.TRAIN
    shared = int(np.count_nonzero(held_out & np.isin(groups, groups[~held_out])))
    by_chance = max(_ALIKE_BY_CHANCE * np.count_nonzero(held_out), _FEW)
    leaking = groups if shared > by_chance else related.certain
    leaks = [rows for rows in row_sets(leaking) if len(set(splits[rows].tolist())) > 1]
    rows, columns = np.nonzero(labels) if labels.ndim == 2 else (np.arange(len(labels)), labels)
    per_class = np.bincount(
        np.unique(groups[rows] * len(names) + columns) % len(names), minlength=len(names)
    )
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
        groups=[[paths[row] for row in rows] for rows in row_sets(groups)],
        related=replace(related.summary(groups), shared=shared),
        groups_per_class=dict(zip(names, per_class.tolist(), strict=True)),
        collapsing=related.collapsing,
        unusual=[
            Unusual(paths[row], novelty[row])
            for row in heapq.nlargest(_MOST_UNUSUAL, novelty, key=novelty.__getitem__)
        ],
    )
