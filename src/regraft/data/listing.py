"""Listing: what every source gives, before any image has been read."""

import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from regraft.data.items import Item, LazyItems, files
from regraft.errors import InputError, did_you_mean
from regraft.scoring.metrics import Skipped
from regraft.scoring.task import Labels, Rows, class_counts, indicators

MOST_CLASSES, MOST_IMAGES = 10_000, 20_000_000


class Split(IntEnum):
    """Where an image is found in two splits, the later of these keeps it."""

    NONE = 0
    TRAIN = 1
    CHOICE = 2  # the part of `train` that is set aside to choose epochs and stages on
    VALIDATION = 3
    TEST = 4

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Classes:
    """The one ordered list of classes: the labels as the data spells them, and names to show."""

    keys: tuple[str, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, keys: Iterable[str]) -> Classes:
        keys = tuple(keys)
        return cls(keys, keys)

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, indices: Sequence[int] | Rows) -> Classes:
        return Classes(*(tuple(column[i] for i in indices) for column in (self.keys, self.names)))

    def positions_in(self, other: Classes) -> list[int | None]:
        """The index that each of these classes has in `other`, by key or else by name."""
        index = {text: i for column in (other.names, other.keys) for i, text in enumerate(column)}
        return [index.get(k, index.get(n)) for k, n in zip(self.keys, self.names, strict=True)]


@dataclass(frozen=True)
class PartlyLabelled:
    """The user chose which images to label, and so may have chosen easy or hard ones."""

    unlabelled: int
    at_random: frozenset[str]  # the paths of labelled images that are a fair sample of all


@dataclass(frozen=True)
class Listing:
    """Columns with one entry an example. `paths` name the examples to the user."""

    name: str
    classes: Classes
    paths: Sequence[str]
    items: Sequence[Item]
    labels: Labels
    splits: NDArray[np.int8]
    groups: Sequence[str] | None = None
    skipped: tuple[Skipped, ...] = ()
    source: str | None = None  # the DATA that lists it again; None for images in memory
    columns: Mapping[str, Rows] = field(default_factory=dict)  # a table's others, as `codes_of`
    # By class key: how many times commoner the class was before `data.limit` left images out.
    thinning: Mapping[str, float] = field(default_factory=dict)
    partly: PartlyLabelled | None = None

    @classmethod
    def unlabelled(cls, name: str, paths: Sequence[str]) -> Listing:
        """Files. Each has the first of two classes, as a network cannot be built with fewer."""
        labels, splits = np.zeros(len(paths), np.intp), np.zeros(len(paths), np.int8)
        return cls(name, Classes.of("01"), paths, files(paths), labels, splits)

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    def counts(self, rows: Rows | slice = slice(None)) -> NDArray[np.intp]:
        return class_counts(self.labels[rows], len(self.classes))

    def take(self, rows: Rows, skipped: Iterable[Skipped] = ()) -> Listing:
        """Only these rows, with `skipped` added to the account of what was left out."""
        return replace(
            self,
            paths=[self.paths[row] for row in rows],
            items=LazyItems(self.items.__getitem__, rows),
            labels=self.labels[rows],
            splits=self.splits[rows],
            groups=self.groups and [self.groups[row] for row in rows],
            skipped=(*self.skipped, *skipped),
            columns={name: codes[rows] for name, codes in self.columns.items()},
        )

    def relabelled(self, classes: Classes) -> Listing:
        """The same examples, indexed by `classes`, which must hold every class that has any."""
        positions = np.array([-1 if p is None else p for p in self.classes.positions_in(classes)])
        if not self.multi_label:
            return replace(self, classes=classes, labels=positions[self.labels])

        labels = np.zeros((len(self), len(classes)), dtype=bool)
        labels[:, positions[positions >= 0]] = self.labels[:, positions >= 0]
        return replace(self, classes=classes, labels=labels)

    def most_held_out(self) -> tuple[Listing, str]:
        """The test split, or else the validation split, or else everything; and its name."""
        split = Split(int(self.splits.max()))
        if split <= Split.TRAIN:
            return self, "all"
        return self.take(np.flatnonzero(self.splits == split)), str(split)

    def for_model(self, classes: Classes, multi_label: bool) -> Listing:
        """Labelled as a model with these classes predicts. Any that it lacks come after those."""
        known = np.array([position is not None for position in self.classes.positions_in(classes)])
        present = self.counts() > 0
        lacking = self.classes.take(np.flatnonzero(present & ~known))
        spelled = {_stem(name): name for name in (*classes.keys, *classes.names)}
        for name in lacking.names:
            if (meant := spelled.get(_stem(name))) and meant not in self.classes.names:
                raise InputError(
                    f'The model lacks the class "{name}" (did you mean "{meant}"?). Rename it.'
                )
        if lacking and not (present & known).any():
            hint = did_you_mean(lacking.names[0], (*classes.names, *classes.keys))
            raise InputError(
                f'The model lacks every class of the data, such as "{lacking.names[0]}"{hint}. '
                f'Its own have names such as "{classes.names[0]}".'
            )
        if self.multi_label and not multi_label:
            raise InputError("The data has several labels per image, and the model gives only one.")

        classes = Classes(classes.keys + lacking.keys, classes.names + lacking.names)
        listing = self.relabelled(classes)
        if multi_label:
            return replace(listing, labels=indicators(listing.labels, len(classes)))
        return listing


def _stem(name: str) -> str:
    return name.casefold().replace("_", " ").removesuffix("s")


def index_labels(labels: Sequence[str]) -> tuple[Classes, Labels]:
    """Classes in sorted order, as torchvision has them, and each label's index among them."""
    cleaned = {label: class_key(label) for label in set(labels)}
    if len(cleaned) > MOST_CLASSES:
        raise InputError(
            f"There are {len(cleaned):,} different labels, and the limit is {MOST_CLASSES:,} "
            f'classes. Are those such as "{labels[0]}" the right ones?'
        )
    index = {key: i for i, key in enumerate(sorted(set(cleaned.values())))}
    return Classes.of(index), np.array([index[cleaned[label]] for label in labels], dtype=np.intp)


def index_any(sets: Sequence[Sequence[str]]) -> tuple[Classes, Labels]:
    """The same for each image's labels: a boolean matrix, if any has other than one."""
    classes, columns = index_labels([label for labels in sets for label in labels])
    if all(len(labels) == 1 for labels in sets):
        return classes, columns
    matrix = np.zeros((len(sets), len(classes)), dtype=bool)
    matrix[np.repeat(np.arange(len(sets)), [len(labels) for labels in sets]), columns] = True
    return classes, matrix


def codes_of(values: Iterable[Hashable]) -> Rows:
    """A number for each different value, and -1 for an empty one."""
    known: dict[Hashable, int] = {}
    return np.fromiter((known.setdefault(v, len(known)) if v else -1 for v in values), np.intp)


def class_key(label: str) -> str:
    """One spelling for text that looks the same: macOS stores accents and Hangul decomposed."""
    printable = label.encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", printable).strip()
