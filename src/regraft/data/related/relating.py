"""Related: the groups of a scan, from what is certain and from what is inferred."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from regraft.data.duplicates import connected, find_duplicates
from regraft.data.listing import Split
from regraft.data.related.finding import Clues, Inferred, infer_groups
from regraft.data.related.merging import chain
from regraft.data.related.names import column_keys
from regraft.data.related.similarity import FEWEST
from regraft.data.scan import Scan
from regraft.events import Note, emit, job
from regraft.flags import usage
from regraft.recipe.schema import Data
from regraft.scoring.metrics import Relations
from regraft.scoring.task import Rows


@dataclass(frozen=True)
class Related:
    """Each array has a number for each row, which it shares with the others of its set."""

    copies: Rows
    certain: Rows  # copies, and the user's own groups
    groups: Rows  # those, and whatever else seems to show one thing
    searched: bool  # whether anything but the certain ones was looked for
    evidence: tuple[str, ...]  # what the groups were found by, the most telling first
    collapsing: tuple[str, ...]  # the classes whose images nearly all seem to show one thing

    def summary(self, groups: Rows) -> Relations:
        """`groups` are these, or those that a resumed run has stored."""
        sizes = np.bincount(groups)
        sizes = sizes[sizes > 1]
        return Relations(self.searched, int(sizes.sum()), len(sizes), self.evidence)


def find_related(scan: Scan, settings: Data) -> Related:
    listing, duplicates = scan.listing, find_duplicates(scan, settings.near_duplicates)
    certain, evidence = duplicates.groups, []
    if listing.groups:
        evidence.append("named groups")
    if duplicates.copies.max() + 1 < len(listing):
        evidence.append("copies")
    if not settings.guess_groups:
        return Related(duplicates.copies, certain, certain, False, tuple(evidence), ())

    with job("Finding related images", 1) as advance:
        inferred = _split_by_split(clues_of(scan), certain)
        advance(1)
    for name, key in zip(listing.columns, column_keys(listing.columns), strict=True):
        if (
            key.trusted
            and key.evidence not in inferred.merges
            and _divides(inferred.groups, key.codes)
        ):
            unused = f'The column "{name}" has too few values to group by'
            emit(Note(f"{unused}. To keep its images together anyway, add {usage(group=name)}."))

    evidence += [name for name, _ in inferred.merges.most_common()]
    searched = len(listing) >= FEWEST
    collapsing = () if listing.multi_label else sorted(inferred.collapsing)
    names = tuple(listing.classes.names[index] for index in collapsing)
    return Related(duplicates.copies, certain, inferred.groups, searched, tuple(evidence), names)


def _split_by_split(clues: Clues, certain: Rows) -> Inferred:
    """The training images alone, and then with each held-out split in turn.

    A later split only joins the groups that there are, and never changes them. So a test image
    has no part in the folds that the model is chosen on.
    """
    splits, groups, found = np.maximum(clues.splits, Split.TRAIN), np.full(len(certain), -1), []
    for split in np.unique(splits):
        rows = np.flatnonzero(splits <= split)
        old = groups[rows] >= 0
        links = np.concatenate([chain(groups[rows]), chain(certain[rows])])
        found.append(infer_groups(clues.take(rows), connected(links, len(rows))))

        joined = found[-1].groups
        numbers = groups.max() + 1 + np.arange(joined.max() + 1)
        np.minimum.at(numbers, joined[old], groups[rows[old]])
        groups[rows[~old]] = numbers[joined[~old]]
    merges = sum((one.merges for one in found), Counter[str]())
    return Inferred(np.unique(groups, return_inverse=True)[1], merges, found[0].collapsing)


def clues_of(scan: Scan) -> Clues:
    listing, records = scan.listing, scan.records
    classes = np.zeros(len(listing), np.intp) if listing.multi_label else listing.labels
    looks = records["appearance"], records["sketch"], records["taken"]
    return Clues(listing.paths, classes, listing.splits, *looks, listing.columns)


def _divides(groups: Rows, codes: Rows) -> bool:
    """Whether some images with the same code are in different groups."""
    pairs = np.unique(np.column_stack([codes, groups])[codes >= 0], axis=0)
    return len(np.unique(pairs[:, 0])) < len(pairs)
