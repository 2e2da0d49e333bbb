"""What a run remembers of the images that it and its ancestors saw, and of their splits."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.data.cache import Digests
from regraft.data.catalog import Catalog
from regraft.data.duplicates import crowded, label_codes
from regraft.data.listing import Classes, Split
from regraft.data.related.finding import Clues, infer_groups
from regraft.data.scan import Scan
from regraft.data.sketches import Sketches, close_pairs, nearly_equal
from regraft.images.appearance import WIDTH
from regraft.scoring.metrics import Skipped
from regraft.scoring.scores import Role
from regraft.scoring.task import Rows
from regraft.storage import atomic_write, reading_stored

Splits = NDArray[np.int8]

_COLUMNS = "digests", "sketches", "appearances", "taken", "labels", "splits"
_NO_LABEL = -1  # the code of an image that a teacher labelled


@dataclass(frozen=True)
class Seen:
    """Enough to know an image again without the file: as it was, re-saved, or by its group."""

    digests: Digests
    sketches: Sketches
    appearances: NDArray[np.float16]  # zeros where a run of format 1 kept none
    taken: NDArray[np.float64]
    labels: NDArray[np.int64]  # see `label_codes`
    splits: Splits
    groups: dict[str, int]
    complete: bool  # False if the weights began as ones that had seen unknown images
    chose_on_validation: bool  # whether it or an ancestor made choices on that split

    @classmethod
    def of(cls, scan: Scan, catalog: Catalog, lineage: Lineage, unlabelled: Scan | None) -> Seen:
        listing, earlier = catalog.listing, lineage.seen
        rows = np.flatnonzero(listing.splits)
        parts = [_columns(scan.records[rows], label_codes(listing)[rows], listing.splits[rows])]
        pairs = zip(listing.groups or (), listing.splits.tolist(), strict=False)
        groups = {group: split for group, split in pairs if group and split}

        if unlabelled:
            count = len(unlabelled.listing)
            labels, splits = np.full(count, _NO_LABEL), np.full(count, Split.TRAIN, np.int8)
            parts.append(_columns(unlabelled.records, labels, splits))
            named = filter(None, unlabelled.listing.groups or ())
            groups = dict.fromkeys(named, int(Split.TRAIN)) | groups
        if earlier:
            absent = ~np.isin(earlier.digests, np.concatenate([part[0] for part in parts]))
            parts.append([getattr(earlier, name)[absent] for name in _COLUMNS])
            groups = earlier.groups | groups
        by_name = dict(zip(_COLUMNS, map(np.concatenate, zip(*parts, strict=True)), strict=True))
        chose = catalog.chooses_on == Split.VALIDATION or lineage.chose_on_validation
        return cls(
            **by_name, groups=groups, complete=not lineage.unchecked, chose_on_validation=chose
        )

    @property
    def unlabelled(self) -> Digests:
        return self.digests[self.labels == _NO_LABEL]

    def splits_of(self, scan: Scan) -> Splits:
        """The split that each scanned image, or its group, was in; `NONE` for a new one.

        The scan's classes must be in the run's order. A look-alike with another label is new.
        """
        split_of = dict(zip(self.digests.tolist(), self.splits.tolist(), strict=True))
        splits = np.array([split_of.get(digest, 0) for digest in scan.digests.tolist()], np.int8)
        if len(rows := np.flatnonzero(splits == Split.NONE)):
            labels = label_codes(scan.listing)[rows]
            new, old = self._near_copies(scan.records["sketch"][rows], labels)
            splits[rows[new]] = self.splits[old]

        for row, group in enumerate(scan.listing.groups or ()):
            splits[row] = splits[row] or self.groups.get(group, 0)
        return splits

    def rows_to_score(self, scan: Scan, run: Path) -> tuple[Rows, Role, list[Skipped]]:
        """The rows that `run` knows least of, their role, and the images that are left out."""
        role_of = dict.fromkeys((Split.TRAIN, Split.CHOICE), Role.TRAINED_ON)
        if self.chose_on_validation:
            role_of[Split.VALIDATION] = Role.USED_FOR_CHOICES
        roles = [role_of.get(split, Role.HELD_OUT) for split in self.splits_of(scan).tolist()]

        best = next(
            role
            for role in (Role.HELD_OUT, Role.USED_FOR_CHOICES, Role.TRAINED_ON)
            if role in roles
        )
        left_out = [
            Skipped(path, f"it, a copy or its group was {role} in {run}")
            for path, role in zip(scan.listing.paths, roles, strict=True)
            if role != best
        ]
        rows = np.flatnonzero([role == best for role in roles])
        can_tell = self.complete and (scan.listing.groups or not self.groups)
        return rows, best if can_tell or best != Role.HELD_OUT else Role.UNCHECKED, left_out

    def shared_with(self, scan: Scan, catalog: Catalog, search: bool) -> NDArray[np.bool_]:
        """For each scanned image, whether it seems to show the same thing as a training image.

        The run's `catalog` says so for its own images. With `search`, the others are compared.
        """
        shared = np.isin(scan.digests, catalog.digests[catalog.shared])
        is_new = ~np.isin(scan.digests, catalog.digests)
        is_training = np.isin(self.splits, (Split.TRAIN, Split.CHOICE))
        old = np.flatnonzero(is_training & self.appearances.any(axis=1))
        if not (search and is_new.any() and len(old)):
            return shared

        new, listing = scan.records[is_new], scan.listing
        path_of = dict(zip(catalog.digests.tolist(), catalog.listing.paths, strict=True))
        paths = [path_of.get(digest, "") for digest in self.digests[old].tolist()]
        labels = np.concatenate([self.labels[old], label_codes(listing)[is_new]])
        clues = Clues(
            [*paths, *(listing.paths[row] for row in np.flatnonzero(is_new).tolist())],
            np.unique(labels, return_inverse=True)[1] * (not listing.multi_label),
            np.repeat(np.array([Split.TRAIN, Split.TEST], np.int8), [len(old), len(new)]),
            np.concatenate([self.appearances[old], new["appearance"]]),
            np.concatenate([self.sketches[old], new["sketch"]]),
            np.concatenate([self.taken[old], new["taken"]]),
        )
        groups = infer_groups(clues, np.arange(len(labels))).groups
        shared[is_new] = np.isin(groups[len(old) :], groups[: len(old)])
        return shared

    def save(self, path: Path) -> None:
        with atomic_write(path) as scratch, scratch.open("wb") as file:
            groups = np.frombuffer(json.dumps(self.groups).encode(), np.uint8)
            columns = {name: getattr(self, name) for name in _COLUMNS}
            columns |= {"complete": self.complete, "chose_on_validation": self.chose_on_validation}
            np.savez(file, **columns, groups=groups)

    @classmethod
    def load(cls, path: Path, catalog: Path) -> Seen:
        """`catalog` is the same run's, for what a run of format 1 did not keep here."""
        with reading_stored(path), np.load(path) as saved:
            groups = json.loads(saved["groups"].tobytes())
            columns = dict(saved)
            if "appearances" not in columns:
                columns["appearances"] = np.zeros((len(saved["splits"]), WIDTH), np.float16)
                columns["taken"] = np.full(len(saved["splits"]), np.nan)
                columns["chose_on_validation"] = (
                    Catalog.load(catalog).chooses_on == Split.VALIDATION
                )
            columns |= {name: bool(columns[name]) for name in ("complete", "chose_on_validation")}
            return cls(**columns | {"groups": groups})

    def _near_copies(
        self, sketches: Sketches, labels: NDArray[np.int64]
    ) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Indices among `sketches`, and of the old images that they are copies of."""
        both, first_new = np.concatenate([self.sketches, sketches]), len(self.sketches)
        pairs = close_pairs(both)
        a, b = pairs.T
        pairs = pairs[nearly_equal(both[a], both[b])]
        labels = np.concatenate([self.labels, labels])
        old, new = pairs[~crowded(pairs, labels)[pairs[:, 0]]].T
        agree = (labels[old] == labels[new]) | (labels[old] == _NO_LABEL)
        across = (old < first_new) & (new >= first_new) & agree
        return new[across] - first_new, old[across]


@dataclass(frozen=True)
class Lineage:
    """What a run takes over from the run that it starts from."""

    classes: Classes = Classes((), ())  # noqa: RUF009
    seen: Seen | None = None
    learned: bool = False  # the starting weights were fitted to that run's training images
    weights: Path | None = None  # the file that holds them
    catalog: Catalog | None = None  # that run's

    @property
    def unchecked(self) -> bool:
        """Whether the starting weights may have learned images that nobody kept a list of."""
        return self.learned and not (self.seen and self.seen.complete)

    @property
    def chose_on_validation(self) -> bool:
        return bool(self.seen and self.seen.chose_on_validation)

    def role_of(self, catalog: Catalog) -> Role:
        """That of the images that the run reports on, given what its ancestors did with them."""
        if self.unchecked:
            return Role.UNCHECKED
        if self.chose_on_validation and catalog.reports_on == Split.VALIDATION:
            return Role.USED_FOR_CHOICES
        return catalog.role


def _columns(
    records: NDArray[Any], labels: NDArray[np.int64], splits: Splits
) -> list[NDArray[Any]]:
    looks = (records[name] for name in ("digest", "sketch", "appearance", "taken"))
    return [*looks, labels, splits]
