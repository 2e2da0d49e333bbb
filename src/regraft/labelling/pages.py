"""Which images to show next."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from regraft.data.sources.cells import LabelSet
from regraft.data.sources.label_table import cell_of
from regraft.labelling.knowledge import Knowledge
from regraft.labelling.points import unit_length
from regraft.scoring.task import Mask, Rows

Kind = Literal["group", "unsure", "confident", "check", "suspects", "conflicts", "similar", "class"]

PAGE = 40
_UNSURE_PAGE, _FEWEST_IN_A_GROUP = 20, 5
_FROM_GROUPS = 250  # labels, before anything else is offered
_EXPLORED = 2  # labelled images in a cluster
_CHECKS = {250: 40, 600: 80, 1200: 120, 2500: 200}  # from so many labels, so many at random
_WORTH_A_LOOK, _URGENT = 0.4, 1.0  # doubts
_READ_FOR_SUSPECTS = 1000


@dataclass(frozen=True)
class Page:
    kind: Kind
    rows: list[int]
    suggestions: list[LabelSet]  # by tile


@dataclass(frozen=True)
class Pages:
    """Each method gives a page, which may be empty."""

    known: Knowledge
    skipped: Mask

    def next(self, turn: int) -> Page:
        """`turn` counts the pages that the user has finished."""
        pages = (make() for make in self._by_use(turn))
        return next((page for page in pages if page.rows), Page("confident", [], []))

    def _by_use(self, turn: int) -> Iterator[Callable[[], Page]]:
        known = self.known
        labelled = int(known.labelled.sum())
        if known.counts and self._can_find_suspects:
            yield self.conflicts
            yield lambda: self.suspects(_WORTH_A_LOOK if self._came_labelled else _URGENT)
        if known.logits is None:
            yield self.group
            return
        if labelled < _FROM_GROUPS or turn % 6 == 0:
            yield lambda: self.group(only_unexplored=True)
        if any(labelled >= least and known.at_random < drawn for least, drawn in _CHECKS.items()):
            yield self.check
        yield self.unsure if turn % 4 == 3 else self.confident

    def group(self, only_unexplored: bool = False) -> Page:
        """The typical images of a large cluster that is far from all that has been labelled."""
        known, points = self.known, self.known.points
        count, rows = points.clusters.max() + 1, self._open
        sizes = np.bincount(points.clusters[rows], minlength=count)
        seen = np.bincount(points.clusters[known.learned], minlength=count)
        worth = sizes / (1.0 + seen) ** 2
        if only_unexplored:
            worth *= (seen < _EXPLORED) & (sizes >= _FEWEST_IN_A_GROUP)
        if len(known.learned):
            members = points.clusters[rows] == np.arange(count)[:, None]
            centres = unit_length(members @ points.vectors[rows])
            worth *= (1.001 - (points.vectors[known.learned[:2000]] @ centres.T).max(axis=0)) ** 2
        rows = rows[(points.clusters[rows] == worth.argmax()) & worth.any()]
        return self._page("group", rows[np.argsort(-points.centrality[rows])][:PAGE])

    def unsure(self) -> Page:
        rows = self._open if self.known.logits is not None else self._open[:0]
        rows = rows[np.argsort(self.known.margins[rows], kind="stable")[: 5 * _UNSURE_PAGE]]
        return self._by_suggestion("unsure", np.sort(rows)[:_UNSURE_PAGE])

    def confident(self) -> Page:
        """All with one suggestion: that which has the fewest labels for its number of images."""
        known, rows = self.known, self._open
        cells = np.array([known.suggested_cells[row] for row in rows.tolist()], str)
        waiting = Counter(filter(None, cells.tolist()))
        done = Counter({cell_of(labels): n for labels, n in Counter(known.sets).items()})
        best = max(waiting, key=lambda cell: waiting[cell] / (done[cell] + PAGE), default=None)
        rows = rows[cells == best]
        return self._page("confident", rows[np.argsort(-known.margins[rows])][:PAGE])

    def check(self) -> Page:
        """The next images in the random order, whether or not they have been read."""
        rows = np.flatnonzero(self.known.undecided)[:PAGE]
        return self._by_suggestion("check", rows[:0] if self.skipped[rows].all() else rows)

    def suspects(self, least: float = _WORTH_A_LOOK) -> Page:
        """But not those that the user has kept against the same suggestion."""
        known = self.known
        doubted = np.flatnonzero((known.doubts >= least) & ~self.skipped)
        doubted = doubted[~np.isin(doubted, [row for rows in self._disputed for row in rows])]
        rows = [
            row
            for row in doubted[np.argsort(-known.doubts[doubted])].tolist()
            if (one := known.decisions[row]) and one.suggested != known.suggested_cells[row]
        ]
        return self._page("suspects", np.array(rows[:_UNSURE_PAGE], np.intp))

    def conflicts(self) -> Page:
        """Copies with different labels, side by side. Each is suggested the label of another."""
        known, page = self.known, Page("conflicts", [], [])
        for rows in self._disputed:
            labels = list(dict.fromkeys(known.sets[row] for row in rows))
            if len(page.rows) < _UNSURE_PAGE and not self.skipped[rows].any():
                rivals = [labels[labels[0] == known.sets[row]] for row in rows]
                kept = [one and one.suggested for one in map(known.decisions.__getitem__, rows)]
                if kept != list(map(cell_of, rivals)):
                    page.rows.extend(rows)
                    page.suggestions.extend(rivals)
        return page

    def similar(self, row: int) -> Page:
        """An image, and the unlabelled ones nearest to it."""
        points = self.known.points
        rows = self._open[(self._open != row) & points.ready[row]]
        nearest = rows[np.argsort(-points.vectors[rows] @ points.vectors[row])]
        return self._page("similar", np.append(row, nearest[: PAGE - 1]))

    def of_class(self, name: str | None) -> Page:
        """The images that have a label, or for None those left out; the least typical first."""
        known = self.known
        if name not in known.classes:
            left_out = ~(known.labelled | known.undecided | known.unreadable) & (name is None)
            return self._page("class", np.flatnonzero(left_out & ~self.skipped)[:PAGE])
        column = known.classes.index(name)
        rows = np.flatnonzero(known.truth[:, column] & ~self.skipped & ~known.unreadable)
        if known.logits is not None:
            rows = rows[np.argsort(known.logits[rows, column], kind="stable")]
        return self._page("class", rows[:PAGE])

    @property
    def _open(self) -> Rows:
        return np.flatnonzero(self.known.undecided & self.known.points.ready & ~self.skipped)

    @property
    def _disputed(self) -> list[list[int]]:
        """The copies that have a page of their own."""
        sets = self.known.sets
        labelled = ([row for row in rows if sets[row] is not None] for rows in self.known.copies)
        return [rows for rows in labelled if len({sets[row] for row in rows}) > 1]

    @property
    def _came_labelled(self) -> bool:
        return not self.known.undecided.any()

    @property
    def _can_find_suspects(self) -> bool:
        ready = self.known.points.ready
        return bool((ready | self.known.unreadable).all() or ready.sum() >= _READ_FOR_SUSPECTS)

    def _by_suggestion(self, kind: Kind, rows: Rows) -> Page:
        cells = self.known.suggested_cells
        return self._page(kind, np.array(sorted(rows.tolist(), key=cells.__getitem__), np.intp))

    def _page(self, kind: Kind, rows: Rows) -> Page:
        return Page(kind, rows.tolist(), [self.known.suggestions[row] for row in rows.tolist()])
