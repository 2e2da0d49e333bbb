"""Catalog: the examples of a run, each with its content hash, group and split."""

import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from regraft.data.cache import Digests
from regraft.data.items import Item
from regraft.data.listing import Classes, Listing, Split
from regraft.data.scan import Scan
from regraft.data.shards import DIGEST
from regraft.errors import InputError
from regraft.flags import option
from regraft.scoring.metrics import Skipped
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Labels, Rows, Task
from regraft.storage import atomic_write, reading_stored

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Catalog:
    """A scanned and split Listing. Rows in `Split.NONE` take no part in the run.

    `chooses_on` is the split that epochs, stages and the temperature are chosen on, if any.
    `fingerprint` is that of the scan that it was made from.
    """

    listing: Listing
    digests: Digests
    groups: NDArray[np.intp]
    chooses_on: Split = Split.NONE
    fingerprint: str = ""

    @classmethod
    def unsplit(cls, scan: Scan, groups: NDArray[np.intp]) -> Catalog:
        """With every row in `train`, to cross-validate on data that may be unfit to train on."""
        listing = scan.listing
        listing = listing.relabelled(listing.classes.take(np.flatnonzero(listing.counts())))
        splits = np.full(len(listing), Split.TRAIN, np.int8)
        return cls(replace(listing, splits=splits), scan.digests, groups)

    @property
    def classes(self) -> Classes:
        return self.listing.classes

    @property
    def labels(self) -> Labels:
        return self.listing.labels

    @property
    def task(self) -> Task:
        return Task("multi-label" if self.listing.multi_label else "single-label")

    def rows(self, *splits: Split) -> Rows:
        return np.flatnonzero(np.isin(self.listing.splits, splits))

    @property
    def choice_rows(self) -> Rows:
        return self.rows(self.chooses_on) if self.chooses_on else self.rows()

    @property
    def reports_on(self) -> Split:
        """The split that the run's figures come from; `TRAIN` means out of fold."""
        held_out = (split for split in (Split.TEST, Split.VALIDATION) if len(self.rows(split)))
        return next(held_out, Split.TRAIN)

    @property
    def role(self) -> Role:
        if self.reports_on == Split.TRAIN:
            return Role.OUT_OF_FOLD
        return Role.USED_FOR_CHOICES if self.reports_on == self.chooses_on else Role.HELD_OUT

    @property
    def training_rows(self) -> Rows:
        """Those that the saved model may have learned from."""
        return self.rows(Split.TRAIN, Split.CHOICE)

    @property
    def shared(self) -> NDArray[np.bool_]:
        """For each row outside the training rows, whether its group has one of those."""
        shared = np.isin(self.groups, self.groups[self.training_rows])
        shared[self.training_rows] = False
        return shared

    def scores(
        self,
        rows: Rows,
        logits: Floats,
        role: Role = Role.USED_FOR_CHOICES,
        task: Task | None = None,
    ) -> Scores:
        """Logits beside these rows' labels, decided by a model's `task` or else by no threshold."""
        return Scores.of(task or self.task, role, rows, self.labels[rows], logits)

    def with_items(self, items: Sequence[Item]) -> Catalog:
        return replace(self, listing=replace(self.listing, items=items))

    def for_same_images(self, scan: Scan, run: Path) -> Catalog:
        """The stored Catalog of `run`, with the scan's paths and group names.

        Refuses data that has changed.
        """
        if scan.fingerprint == self.fingerprint:
            now = scan.listing
            listing = replace(self.listing, paths=now.paths, groups=now.groups, partly=now.partly)
            return replace(self, listing=replace(listing, thinning=now.thinning))

        old, new = set(self.digests.tolist()), set(scan.digests.tolist())
        change = f"{len(new - old)} new or changed images, {len(old - new)} gone"
        if old == new:
            change = "labels, splits, groups or order"
        raise InputError(
            f"The data has changed since {run} began ({change}), so it cannot be resumed. "
            f"Start a new run with another {option('out')}."
        )

    def describe(self) -> str:
        words = {Split.CHOICE: "set aside from train for choices"}
        counts = {split: len(self.rows(split)) for split in Split if split}
        parts = ", ".join(f"{n:,} {words.get(split, split)}" for split, n in counts.items() if n)
        left_out = sum(entry.path != self.listing.name for entry in self.listing.skipped)
        skipped = f"; files or folders left out: {left_out:,}" if left_out else ""
        return f"Data: {len(self.classes):,} classes; images: {parts}{skipped}."

    def save(self, path: Path) -> None:
        listing = self.listing
        document = {
            "format": FORMAT_VERSION,
            "name": listing.name,
            "source": listing.source,
            "class_keys": self.classes.keys,
            "class_names": self.classes.names,
            "multi_label": listing.multi_label,
            "chooses_on": str(self.chooses_on),
            "paths": list(listing.paths),
            "digests": self.digests.astype(str).tolist(),
            "labels": self.labels.astype(int).tolist(),
            "groups": self.groups.tolist(),
            "splits": np.array([str(split) for split in Split])[listing.splits].tolist(),
            "skipped": [(entry.path, entry.reason) for entry in listing.skipped],
            "fingerprint": self.fingerprint,
        }
        with atomic_write(path) as scratch:
            scratch.write_bytes(gzip.compress(json.dumps(document).encode(), 1, mtime=0))

    @classmethod
    def load(cls, path: Path) -> Catalog:
        """Read a saved Catalog. It describes the images, and does not give access to them."""
        with reading_stored(path):
            saved = json.loads(gzip.decompress(path.read_bytes()))
        if saved["format"] > FORMAT_VERSION:
            raise InputError(f"{path} is from a newer Regraft. Upgrade to open it.")

        split_of = {str(split): split for split in Split}
        listing = Listing(
            name=saved["name"],
            classes=Classes(tuple(saved["class_keys"]), tuple(saved["class_names"])),
            paths=saved["paths"],
            items=(),
            source=saved["source"],
            labels=np.array(saved["labels"], dtype=bool if saved["multi_label"] else np.intp),
            splits=np.array([split_of[name] for name in saved["splits"]], dtype=np.int8),
            skipped=tuple(Skipped(*entry) for entry in saved["skipped"]),
        )

        digests, groups = np.array(saved["digests"], DIGEST), np.array(saved["groups"], np.intp)
        return cls(listing, digests, groups, split_of[saved["chooses_on"]], saved["fingerprint"])
