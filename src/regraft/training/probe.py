"""The probe stage: one frozen pass, and a solved head."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from regraft.data.dealing import deal
from regraft.events import Epoch, Note, emit, job
from regraft.networks.classifier import Classifier
from regraft.recipe.schema import Probe
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, Rows
from regraft.training.decisions import settle
from regraft.training.linear import NEVER_HELD, LinearHead, Problem, best_head, scorable
from regraft.training.workspace import Workspace

_ONE_FOLD_FROM = 20_000  # rows; one fold of them calibrates as well as five


def probe(
    classifier: Classifier, stage: Probe, rows: Rows, space: Workspace, index: int | None
) -> tuple[Classifier, Scores | None]:
    """Solve a head on `rows`. Returns the classifier with it, and scores to make choices on.

    Those are out of fold, unless the backbone has been trained on these rows: its features would
    flatter every head, so the choice rows serve instead.
    """
    features = space.features(classifier, rows, "Extracting features")
    with job("Solving the head", 1) as advance:
        problem, scored_rows = _problem(classifier, features, rows, stage, space), rows
        if classifier.spec.architecture.tuned:
            problem, scored_rows = _on_choice_rows(problem, classifier, rows, space)
        head = _solve(problem, stage, rows, space)
        advance(1)

    fitted = _scores(head.logits(features), rows, Role.TRAINED_ON, space)
    held = _scores(head.held_logits, scored_rows[head.held_rows], Role.USED_FOR_CHOICES, space)
    checked = (held.loss, held.accuracy) if len(held.rows) else ()
    if index is not None:  # solving again on more rows is no stage of the history
        emit(Epoch(index, 0, fitted.loss, fitted.accuracy, *checked))
    depths = (
        f"earlier depths at weight {head.depth_weight:g}" if head.depth_weight else "final features"
    )
    emit(Note(f"Probe on {len(rows):,} images: {depths}, penalty {head.penalty:g}."))
    return _with_head(classifier, head), held if checked else None


def cross_validated(classifier: Classifier, rows: Rows, space: Workspace) -> Scores:
    """Out-of-fold scores of a probe on all of these rows, to check their labels by."""
    features, stage = space.features(classifier, rows, "Extracting features"), Probe()
    with job("Checking labels", 1) as advance:
        problem = _problem(classifier, features, rows, stage, space)
        head = _solve(replace(problem, folds=_folds(rows, stage, space)), stage, rows, space)
        advance(1)
    return _scores(head.held_logits, rows[head.held_rows], Role.USED_FOR_CHOICES, space)


def out_of_fold(classifier: Classifier, stage: Probe, rows: Rows, space: Workspace) -> Scores:
    """Score each row with a head whose every choice was made without that row's fold."""
    features = space.features(classifier, rows, "Extracting features")
    folds = _folds(rows, stage, space)
    counted = scorable(space.catalog.labels[rows], folds, len(space.catalog.classes))

    def score_folds() -> Iterator[Scores]:
        with job("Scoring out of fold", len(np.unique(folds))) as advance:
            for fold in np.unique(folds):
                inner, outer = folds != fold, (folds == fold) & counted
                problem = _problem(classifier, features[inner], rows[inner], stage, space)
                head = _solve(problem, stage, rows[inner], space)
                held = _scores(
                    head.held_logits, rows[inner][head.held_rows], Role.USED_FOR_CHOICES, space
                )
                temperature, task = settle(held, space.recipe, space.catalog)
                logits = head.logits(features[outer]) / temperature
                labels = space.catalog.labels[rows[outer]]
                yield Scores.of(task, Role.OUT_OF_FOLD, rows[outer], labels, logits)
                advance(1)

    return Scores.joined(classifier.spec.task, list(score_folds()))


def _folds(rows: Rows, stage: Probe, space: Workspace) -> Rows:
    catalog, shares = space.catalog, [1 / stage.folds] * stage.folds
    return deal(catalog.labels[rows], catalog.groups[rows], shares, space.recipe.seed)


def _problem(
    classifier: Classifier, features: Floats, rows: Rows, stage: Probe, space: Workspace
) -> Problem:
    folds = _folds(rows, stage, space)
    if len(rows) >= _ONE_FOLD_FROM:
        folds[folds > 0] = NEVER_HELD
    catalog, widths = space.catalog, classifier.backbone.widths(classifier.readable_taps)
    return Problem(
        features, widths, catalog.labels[rows], catalog.task, len(catalog.classes), folds
    )


def _on_choice_rows(
    problem: Problem, classifier: Classifier, rows: Rows, space: Workspace
) -> tuple[Problem, Rows]:
    choice = space.catalog.choice_rows
    extra = [space.features(classifier, choice, "Validating")] if len(choice) else []
    both = np.concatenate([rows, choice])
    return replace(
        problem,
        features=np.concatenate([problem.features, *extra]),
        labels=space.catalog.labels[both],
        folds=np.repeat([NEVER_HELD, 0], [len(rows), len(choice)]),
        refit=False,
    ), both


def _solve(problem: Problem, stage: Probe, rows: Rows, space: Workspace) -> LinearHead:
    return best_head(
        problem, stage, space.frequency_offsets(rows, problem.classes), space.recipe.seed
    )


def _scores(logits: Floats, rows: Rows, role: Role, space: Workspace) -> Scores:
    return Scores.of(space.catalog.task, role, rows, space.catalog.labels[rows], logits)


def _with_head(classifier: Classifier, head: LinearHead) -> Classifier:
    taps = classifier.readable_taps if head.depth_weight else ()
    result = Classifier(classifier.spec.with_architecture(taps=taps), classifier.backbone)
    weight, bias = head.weight, head.bias
    if result.spec.outputs == 1:
        weight, bias = torch.diff(weight, dim=0), torch.diff(bias)
    state = {"centre": head.centre, "scale": head.scale, "last.weight": weight, "last.bias": bias}
    result.head.load_state_dict(state)
    return result
