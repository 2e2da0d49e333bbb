"""Knowledge: what the user has decided and what the head makes of it, at one moment."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from regraft.data.related.sharing import FEWEST_AT_RANDOM
from regraft.data.sources.cells import LabelSet
from regraft.data.sources.label_table import cell_of
from regraft.data.sources.oddities import stray_lists
from regraft.labelling.head import FOLDS, fit_logits
from regraft.labelling.label_file import Decision
from regraft.labelling.points import Points
from regraft.scoring.comparing import Names
from regraft.scoring.label_issues import LEARNABLE_FROM
from regraft.scoring.metrics import Interval, compute_metrics
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Mask, Rows, Task, indicators

_MOST_SCORED = 5000  # more would hardly narrow the interval


@dataclass(frozen=True)
class Estimate:
    """How often the head has every label right, on images that were drawn at random."""

    accuracy: float
    interval: Interval
    images: int


@dataclass(frozen=True)
class Groupings:
    """Images that seem to show one thing. Without labels, a class in the names looks like one."""

    by_all: Rows
    without_names: Rows


@dataclass(frozen=True)
class Knowledge:
    """The rows are in the random order of `image_id`. Each property is worked out on first use."""

    decisions: Sequence[Decision | None]
    points: Points
    unreadable: Mask
    groupings: Groupings | None  # once they are known
    copies: Sequence[Sequence[int]]

    @cached_property
    def sets(self) -> list[LabelSet]:
        return [decision.labels if decision else None for decision in self.decisions]

    @cached_property
    def counts(self) -> Counter[str]:
        counts = Counter[str]()
        for labels, images in Counter(self.sets).items():
            counts.update(dict.fromkeys(labels or (), images))
        return counts

    @cached_property
    def classes(self) -> Names:
        return tuple(sorted(self.counts))

    @cached_property
    def undecided(self) -> Mask:
        return np.array([decision is None for decision in self.decisions]) & ~self.unreadable

    @cached_property
    def labelled(self) -> Mask:
        return np.array([labels is not None for labels in self.sets])

    @cached_property
    def truth(self) -> Mask:
        """By image and class."""
        index = {labels: number for number, labels in enumerate(set(self.sets))}
        distinct = np.array([[name in (one or ()) for name in self.classes] for one in index], bool)
        return distinct[[index[labels] for labels in self.sets]]

    @cached_property
    def task(self) -> Task:
        """As `fit` will have it: a few images with several labels do not decide."""
        sets = [labels for labels in self.sets if labels is not None]
        has_lists = any(len(labels) != 1 for labels in sets) and not stray_lists(sets)
        return Task("multi-label" if has_lists else "single-label")

    @cached_property
    def learned(self) -> Rows:
        fits_task = self.task.multi_label | (self.truth.sum(axis=1) == 1)
        return np.flatnonzero(self.labelled & self.points.ready & fits_task)

    @cached_property
    def groups(self) -> Rows:
        """A group that holds most images of a class may be that class, and is taken apart."""
        if self.groupings is None:
            return np.arange(len(self.decisions))
        groups, images, count = self.groupings.by_all, len(self.decisions), len(self.classes)
        rows, labels = np.nonzero(self.truth)
        for finer in (self.groupings.without_names + images, np.arange(images) + 2 * images):
            pairs, sizes = np.unique(groups[rows] * count + labels, return_counts=True)
            too_large = pairs[sizes > self.truth.sum(axis=0)[pairs % count] / 2] // count
            groups = np.where(np.isin(groups, too_large), finer, groups)
        return groups

    @cached_property
    def folds(self) -> Rows:
        """Of the `learned` rows."""
        return self.groups[self.learned] % FOLDS

    @cached_property
    def logits(self) -> Floats | None:
        """None until there are two classes to tell apart. None is from a head that saw its row."""
        rows = self.learned
        if np.count_nonzero(self.truth[rows].any(axis=0)) < 2:
            return None
        return fit_logits(self.points.vectors, rows, self.truth[rows], self.folds, self.task)

    @cached_property
    def predicted(self) -> Mask:
        if self.logits is None:
            return np.zeros_like(self.truth)
        if self.task.multi_label:
            return self.logits > 0
        return indicators(self.logits.argmax(axis=1), len(self.classes))

    @cached_property
    def suggestions(self) -> list[LabelSet]:
        if self.logits is None:
            return [None] * len(self.decisions)

        @cache
        def named(row: bytes) -> Names:
            return tuple(name for name, has in zip(self.classes, row, strict=True) if has)

        pairs = zip(self.predicted, self.points.ready.tolist(), strict=True)
        return [named(row.tobytes()) if is_ready else None for row, is_ready in pairs]

    @cached_property
    def suggested_cells(self) -> list[str]:
        return list(map(cache(cell_of), self.suggestions))

    @cached_property
    def margins(self) -> Floats:
        """How far each image's logits are from another suggestion."""
        if self.logits is None:
            return np.zeros(len(self.decisions))
        if self.task.multi_label:
            return np.abs(self.logits).min(axis=1)
        second, first = np.partition(self.logits, -2, axis=1)[:, -2:].T
        return first - second

    @cached_property
    def doubts(self) -> Floats:
        """How strongly the head disagrees with each label, where 1 is its usual margin."""
        doubts, rows = np.zeros(len(self.decisions)), self.learned
        if self.logits is not None:
            logits, truth, folds = self.logits[rows], self.truth[rows], self.folds
            outside = np.array([truth[folds != fold].sum(axis=0) for fold in range(FOLDS)])
            is_learnable = (outside >= LEARNABLE_FROM)[folds]
            if self.task.multi_label:
                against = (np.where(truth, -logits, logits) * is_learnable).max(axis=1)
            else:
                against = (logits.max(axis=1) - logits[truth]) * is_learnable[truth]
            doubts[rows] = against / max(float(np.median(self.margins[rows])), 1e-6)
        return doubts

    @cached_property
    def at_random(self) -> int:
        """The rows before this one are all decided, and so are a fair sample."""
        return int(np.append(self.undecided, True).argmax())

    @cached_property
    def estimate(self) -> Estimate | None:
        rows = self.learned[self.learned < self.at_random][:_MOST_SCORED]
        if self.logits is None or self.groupings is None or len(rows) < FEWEST_AT_RANDOM:
            return None
        if not self.truth[rows].any():
            return None
        labels = self.truth[rows] if self.task.multi_label else self.truth[rows].argmax(axis=1)
        scores = Scores.of(self.task, Role.OUT_OF_FOLD, rows, labels, self.logits[rows])
        found = compute_metrics(scores, self.classes, groups=self.groups[rows])
        return Estimate(found.accuracy, found.accuracy_interval, found.images)
