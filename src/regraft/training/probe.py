"""The probe stage: one frozen pass, and a solved head."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from regraft.data.dealing import deal
from regraft.events import Epoch, Note, emit, job
from regraft.networks.classifier import Classifier
from regraft.recipe.schema import Probe
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Labels, Rows
from regraft.team import team
from regraft.training.decisions import settle
from regraft.training.features import Features
from regraft.training.linear import (
    NEVER_HELD,
    LinearHead,
    Problem,
    best_head,
    best_settings,
    calibrated,
    scorable,
)
from regraft.training.streaming import MOST_VALUES, passes_for, streamed_head
from regraft.training.workspace import Workspace

_ONE_FOLD_ROWS, _ONE_FOLD_LOGITS = 10_000, 2_000_000  # from here, one fold serves as well as five
_HELD_SHARE, _MOST_HELD = 0.05, 5000  # of streamed rows, kept back for calibration
_EXTRACTING, _SOLVING = "Extracting features", "Solving the head"


def probe(
    classifier: Classifier, stage: Probe, rows: Rows, space: Workspace, index: int | None
) -> tuple[Classifier, Scores | None]:
    """Solve a head on `rows`. Returns the classifier with it, and scores to make choices on.

    Those are out of fold, unless the backbone has been trained on these rows: its features would
    flatter every head, so the choice rows serve instead.
    """
    features, tuned = space.features(classifier), classifier.spec.architecture.tuned
    fits = stage.views * len(rows) * sum(features.widths) <= MOST_VALUES
    solve = _in_memory if fits else _streamed
    head, fitted = solve(features, stage, rows, space, space.catalog.choice_rows if tuned else None)
    head = team().leaders(head)

    held = space.scores(head.held_logits, head.held_rows, Role.USED_FOR_CHOICES)
    result, choice = _with_head(classifier, head), space.catalog.choice_rows
    if index is not None:  # solving again on more rows is no stage of the history
        # On the rows that later epochs are judged on, if there are any, so that curves compare.
        shown = held
        if len(choice) and not tuned:
            shown = space.score(result, choice, Role.USED_FOR_CHOICES, "Validating")
        checked = (shown.loss, shown.accuracy) if len(shown.rows) else ()
        emit(Epoch(index, 0, fitted.loss, fitted.accuracy, *checked))
    earlier = f"earlier depths at weight {head.depth_weight:g}"
    depths = earlier if head.depth_weight else "final features"
    emit(Note(f"Probe on {len(rows):,} images: {depths}, penalty {head.penalty:g}."))
    return result, held if len(held.rows) else None


def cross_validated(classifier: Classifier, rows: Rows, space: Workspace) -> Iterator[Scores]:
    """Out-of-fold scores to check labels by, for as many rows at a time as memory holds."""
    features, stage = space.features(classifier), Probe()
    count = math.ceil(len(rows) * sum(features.widths) / MOST_VALUES)
    parts = _dealt(rows, [1 / count] * count, space)
    for part in (rows[parts == number] for number in range(count)):
        problem = _problem(features.of(part, _EXTRACTING), features, part, stage, space)
        with job("Checking labels", 1) as advance:
            head = _solve(replace(problem, folds=_folds(part, stage, space)), stage, part, space)
            advance(1)
        yield space.scores(head.held_logits, part[head.held_rows], Role.USED_FOR_CHOICES)


def out_of_fold(classifier: Classifier, stage: Probe, rows: Rows, space: Workspace) -> Scores:
    """Score each row with a head whose every choice was made without that row's fold."""
    features, folds = space.features(classifier), _folds(rows, stage, space)
    values, mirrored = features.of(rows, _EXTRACTING), _mirrored(features, stage, rows)
    counted = scorable(space.catalog.labels[rows], folds, len(space.catalog.classes))

    def score_folds() -> Iterator[Scores]:
        with job("Scoring out of fold", len(np.unique(folds))) as advance:
            for fold in np.unique(folds):
                inner, outer = rows[folds != fold], (folds == fold) & counted
                problem = _problem(values[folds != fold], features, inner, stage, space)
                others = None if mirrored is None else mirrored[folds != fold]
                head = _solve(problem, stage, inner, space, others)
                held = space.scores(head.held_logits, inner[head.held_rows], Role.USED_FOR_CHOICES)
                temperature, task = settle(held, space.recipe, space.catalog)
                logits = head.logits(values[outer]) / temperature
                labels = space.catalog.labels[rows[outer]]
                yield Scores.of(task, Role.OUT_OF_FOLD, rows[outer], labels, logits)
                advance(1)

    return Scores.joined(classifier.spec.task, list(score_folds()))


def _in_memory(
    features: Features, stage: Probe, rows: Rows, space: Workspace, check_on: Rows | None
) -> tuple[LinearHead, Scores]:
    """The head, whose held rows are the Catalog's, and its scores on what it learned from."""
    problem, used = _checked_problem(features, stage, rows, space, check_on)
    mirrored = _mirrored(features, stage, used)
    with job(_SOLVING, 1) as advance:
        head = _solve(problem, stage, rows, space, mirrored)
        advance(1)
    fitted = space.scores(head.logits(problem.features[: len(rows)]), rows, Role.TRAINED_ON)
    return replace(head, held_rows=used[head.held_rows]), fitted


def _streamed(
    features: Features, stage: Probe, rows: Rows, space: Workspace, check_on: Rows | None
) -> tuple[LinearHead, Scores]:
    """The same in bounded memory, on one view. Its scores are those of a sample."""
    labels, random = space.catalog.labels, np.random.default_rng(space.recipe.seed)
    held = check_on
    if held is None:
        share = min(_HELD_SHARE, _MOST_HELD / len(rows))
        is_held = _dealt(rows, [1 - share, share], space) == 1
        rows, held = rows[~is_held], rows[is_held]

    some = np.sort(random.permutation(rows)[: MOST_VALUES // (2 * sum(features.widths))])
    sample, _ = _checked_problem(features, stage, some, space, check_on)
    settings = best_settings(sample, stage, space.recipe.seed)

    def chunks() -> Iterator[tuple[Floats, Labels]]:
        with job(_SOLVING, passes_for(len(rows)) * len(rows)) as advance:
            for _ in range(passes_for(len(rows))):
                order = random.permutation(rows)
                for place, values in features.chunks(order, _EXTRACTING):
                    yield values, labels[order[place]]
                    advance(len(values))

    head = streamed_head(sample, *settings, chunks(), len(rows), space.device.where)
    head = replace(head, held_rows=held, held_logits=head.logits(features.of(held, "Validating")))
    offsets = space.frequency_offsets(rows, sample.classes)
    head = calibrated(head, sample.task, labels[held], offsets)
    return head, space.scores(head.logits(sample.features[: len(some)]), some, Role.TRAINED_ON)


def _checked_problem(
    features: Features, stage: Probe, rows: Rows, space: Workspace, check_on: Rows | None
) -> tuple[Problem, Rows]:
    """To be cross-validated, or else checked on other rows. Also gives the rows that it has."""
    used = rows if check_on is None else np.concatenate([rows, check_on])
    problem = _problem(features.of(used, _EXTRACTING), features, used, stage, space)
    if check_on is not None:
        folds = np.repeat([NEVER_HELD, 0], [len(rows), len(check_on)])
        problem = replace(problem, folds=folds, refit=False)
    return problem, used


def _problem(
    values: Floats, features: Features, rows: Rows, stage: Probe, space: Workspace
) -> Problem:
    catalog, folds = space.catalog, _folds(rows, stage, space)
    classes = len(catalog.classes)
    if len(rows) >= min(_ONE_FOLD_ROWS, _ONE_FOLD_LOGITS / classes):
        folds[folds > 0] = NEVER_HELD
    return Problem(values, features.widths, catalog.labels[rows], catalog.task, classes, folds)


def _folds(rows: Rows, stage: Probe, space: Workspace) -> Rows:
    return _dealt(rows, [1 / stage.folds] * stage.folds, space)


def _dealt(rows: Rows, shares: list[float], space: Workspace) -> Rows:
    return deal(space.catalog.labels[rows], space.catalog.groups[rows], shares, space.recipe.seed)


def _mirrored(features: Features, stage: Probe, rows: Rows) -> Floats | None:
    return features.mirrored().of(rows, "Extracting mirrored features") if stage.views > 1 else None


def _solve(
    problem: Problem, stage: Probe, rows: Rows, space: Workspace, mirrored: Floats | None = None
) -> LinearHead:
    offsets = space.frequency_offsets(rows, problem.classes)
    return best_head(problem, stage, offsets, space.recipe.seed, mirrored)


def _with_head(classifier: Classifier, head: LinearHead) -> Classifier:
    taps = classifier.readable_taps if head.depth_weight else ()
    result = Classifier(classifier.spec.with_architecture(taps=taps), classifier.backbone)
    weight, bias = head.weight, head.bias
    if result.spec.outputs == 1:
        weight, bias = torch.diff(weight, dim=0), torch.diff(bias)
    state = {"centre": head.centre, "scale": head.scale, "last.weight": weight, "last.bias": bias}
    result.head.load_state_dict(state)
    return result
