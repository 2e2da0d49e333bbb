"""Prober: solving a head for the rows of a Catalog, with folds that keep each group whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from regraft.data.catalog import Catalog
from regraft.data.folds import stratified_group_split
from regraft.events import job
from regraft.inference.decisions import balancing_offsets, calibrate
from regraft.probing.linear import (
    NEVER_HELD,
    LinearHead,
    Problem,
    best_head,
    best_settings,
    calibrated,
    held_out_like,
    needs_every_fold,
    scorable,
)
from regraft.probing.streaming import MOST_VALUES, passes_for, streamed_head
from regraft.recipe.plan import Plan
from regraft.recipe.schema import Decisions, Probe
from regraft.runtime.devices import Device
from regraft.runtime.features import Features
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Labels, Rows, Task

QUICK_PROBE = Probe(depth_weights=(0, 1), penalties=(0.01,))  # depths matter most, penalties least

_HELD_SHARE, _MOST_HELD = 0.05, 5000  # of streamed rows, kept back for calibration
_MOSTLY_GROUPED, _PARTS = 0.6, 4  # groups per image; parts of each fold, then
EXTRACTING, SOLVING = "Extracting features", "Solving the head"


def folds_of(catalog: Catalog, rows: Rows, count: int, seed: int) -> Rows:
    shares = [1 / count] * count
    return stratified_group_split(catalog.labels[rows], catalog.groups[rows], shares, seed)


def held_folds(catalog: Catalog, rows: Rows, count: int, seed: int) -> Rows:
    """Those that are held out in turn: with enough rows, only the first."""
    folds = folds_of(catalog, rows, count, seed)
    if not needs_every_fold(len(rows), len(catalog.classes)):
        folds[folds > 0] = NEVER_HELD
    return folds


def with_check(rows: Rows, check_on: Rows) -> tuple[Rows, Rows]:
    """Both sets of rows, and folds that hold out only the second."""
    return np.concatenate([rows, check_on]), np.repeat([NEVER_HELD, 0], [len(rows), len(check_on)])


@dataclass(frozen=True)
class Prober:
    features: Features
    catalog: Catalog
    plan: Plan
    settings: Probe
    device: Device

    def solve(self, rows: Rows, check_on: Rows | None) -> tuple[LinearHead, Scores]:
        """The best head for `rows`, and its scores on what it learned from.

        Its settings are chosen by cross-validation, or else on the rows `check_on`.
        """
        if self.settings.views * len(rows) * sum(self.features.widths) > MOST_VALUES:
            return self._streamed(rows, check_on)

        problem, used = self._checked_problem(rows, check_on)
        mirrored = self._mirrored(used)
        with job(SOLVING, 1) as advance:
            head = self._best_head(problem, rows, mirrored)
            advance(1)
        logits = head.logits(problem.features[: len(rows)])
        fitted = self.catalog.scores(rows, logits, Role.TRAINED_ON)
        return replace(head, held_rows=used[head.held_rows]), fitted

    def cross_validated(self, rows: Rows) -> Iterator[Scores]:
        """Out-of-fold scores to check labels by, for as many rows at a time as memory holds."""
        count = math.ceil(len(rows) * sum(self.features.widths) / MOST_VALUES)
        parts = folds_of(self.catalog, rows, count, self.plan.seed)
        for part in (rows[parts == number] for number in range(count)):
            problem = self._problem(self.features.of(part, EXTRACTING), part)
            with job("Checking labels", 1) as advance:
                head = self._best_head(replace(problem, folds=self._folds(part)), part)
                advance(1)
            yield self.catalog.scores(part[head.held_rows], head.held_logits)

    def out_of_fold(self, rows: Rows, saved: Task) -> Scores:
        """Score each row with a head that was chosen and calibrated without that row's fold.

        The decision rule is the `saved` one, as that is what will be deployed.
        """
        unguarded = self.plan.changed(decisions=Decisions())
        catalog, folds, scores = self.catalog, self._folds(rows), []
        is_grouped = len(np.unique(catalog.groups[rows])) < _MOSTLY_GROUPED * len(rows)
        values, mirrored = self.features.of(rows, EXTRACTING), self._mirrored(rows)
        counted = scorable(catalog.labels[rows], folds, len(catalog.classes))

        with job("Scoring out of fold", len(np.unique(folds))) as advance:
            for fold in np.unique(folds):
                inner, outer = folds != fold, (folds == fold) & counted
                problem = self._problem(values[inner], rows[inner])
                others = None if mirrored is None else mirrored[inner]
                head = self._best_head(problem, rows[inner], others)

                scored, logits = np.flatnonzero(outer), head.logits(values[outer])
                if is_grouped:
                    scored, logits = self._in_smaller_parts(head, rows, ~inner, values, mirrored)

                held = catalog.scores(rows[inner][head.held_rows], head.held_logits)
                logits = calibrate(held, unguarded, catalog).apply(logits)
                scores.append(catalog.scores(rows[scored], logits, Role.OUT_OF_FOLD, saved))
                advance(1)
        return Scores.joined(scores)

    def _in_smaller_parts(
        self,
        head: LinearHead,
        rows: Rows,
        fold: NDArray[np.bool_],
        values: Floats,
        mirrored: Floats | None,
    ) -> tuple[Rows, Floats]:
        """Score a fold a part at a time, with the choices that `head` made without the whole fold.

        A head that lacks a fifth of few groups does clearly worse than the saved one will.
        """
        parts = np.full(len(rows), NEVER_HELD)
        parts[fold] = folds_of(self.catalog, rows[fold], _PARTS, self.plan.seed)
        problem = replace(self._problem(values, rows), folds=parts)
        offsets = balancing_offsets(self.plan, self.catalog, rows, problem.classes)
        return held_out_like(head, problem, offsets, mirrored)

    def at_random(self, rows: Rows) -> Scores | None:
        """What folds that ignore the groups would give, if the features fit in memory."""
        if len(rows) * sum(self.features.widths) > MOST_VALUES:
            return None
        ungrouped = replace(
            self, catalog=replace(self.catalog, groups=np.arange(len(self.catalog.groups)))
        )
        problem = ungrouped._problem(self.features.of(rows, EXTRACTING), rows)
        with job("Trying a random split", 1) as advance:
            head = self._best_head(problem, rows)
            advance(1)
        return self.catalog.scores(rows[head.held_rows], head.held_logits)

    def _streamed(self, rows: Rows, check_on: Rows | None) -> tuple[LinearHead, Scores]:
        """The same as `solve` in bounded memory, on one view. Its scores are those of a sample."""
        features, labels = self.features, self.catalog.labels
        random, held = np.random.default_rng(self.plan.seed), check_on
        if held is None:
            share = min(_HELD_SHARE, _MOST_HELD / len(rows))
            groups, shares = self.catalog.groups[rows], [1 - share, share]
            is_held = stratified_group_split(labels[rows], groups, shares, self.plan.seed) == 1
            rows, held = rows[~is_held], rows[is_held]

        some = np.sort(random.permutation(rows)[: MOST_VALUES // (2 * sum(features.widths))])
        sample, _ = self._checked_problem(some, check_on)
        settings = best_settings(sample, self.settings, self.plan.seed)

        def chunks() -> Iterator[tuple[Floats, Labels]]:
            with job(SOLVING, passes_for(len(rows)) * len(rows)) as advance:
                for _ in range(passes_for(len(rows))):
                    order = random.permutation(rows)
                    for place, values in features.chunks(order, EXTRACTING):
                        yield values, labels[order[place]]
                        advance(len(values))

        head = streamed_head(sample, *settings, chunks(), len(rows), self.device.where)
        held_logits = head.logits(features.of(held, "Validating"))
        head = replace(head, held_rows=held, held_logits=held_logits)
        offsets = balancing_offsets(self.plan, self.catalog, rows, sample.classes)
        head = calibrated(head, sample.task, labels[held], offsets)
        logits = head.logits(sample.features[: len(some)])
        return head, self.catalog.scores(some, logits, Role.TRAINED_ON)

    def _checked_problem(self, rows: Rows, check_on: Rows | None) -> tuple[Problem, Rows]:
        """To be cross-validated, or else checked on other rows. Also gives the rows that it has."""
        if check_on is None:
            return self._problem(self.features.of(rows, EXTRACTING), rows), rows
        used, folds = with_check(rows, check_on)
        problem = self._problem(self.features.of(used, EXTRACTING), used)
        return replace(problem, folds=folds, refit=False), used

    def _problem(self, values: Floats, rows: Rows) -> Problem:
        catalog, classes = self.catalog, len(self.catalog.classes)
        folds = held_folds(catalog, rows, self.settings.folds, self.plan.seed)
        labels = catalog.labels[rows]
        problem = Problem(values, self.features.widths, labels, catalog.task, classes, folds)
        return replace(problem, has_position=self.plan.head.kind == "position")

    def _best_head(
        self, problem: Problem, rows: Rows, mirrored: Floats | None = None
    ) -> LinearHead:
        offsets = balancing_offsets(self.plan, self.catalog, rows, problem.classes)
        return best_head(problem, self.settings, offsets, self.plan.seed, mirrored)

    def _folds(self, rows: Rows) -> Rows:
        return folds_of(self.catalog, rows, self.settings.folds, self.plan.seed)

    def _mirrored(self, rows: Rows) -> Floats | None:
        if self.settings.views == 1:
            return None
        return self.features.mirrored().of(rows, "Extracting mirrored features")
