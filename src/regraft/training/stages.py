"""Carrying out the stages of a recipe in turn, keeping the best model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from regraft.data.listing import Split
from regraft.events import Note, emit
from regraft.networks.classifier import Classifier
from regraft.recipe.schema import Probe, Train
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats
from regraft.training.checkpoints import Checkpoints, Position
from regraft.training.decisions import settle
from regraft.training.loop import Training
from regraft.training.probe import out_of_fold, probe
from regraft.training.rate_finder import find_rate
from regraft.training.workspace import Workspace

# Told a stage's index, the rate found for it and the test's curve, before the rate is used.
RateRecorder = Callable[[int, float, list[tuple[float, float]]], None]


@dataclass(frozen=True)
class Start:
    """The model before the first stage. A `fitted` one is a rival that stages must beat."""

    classifier: Classifier
    fitted: bool = False


@dataclass(frozen=True)
class Outcome:
    classifier: Classifier
    kept: str  # which epoch that is, in a sentence
    unseen: Scores | None  # on the images that its last choices were made on
    on_choice_rows: Scores | None  # before it learned from them or had thresholds


def run_stages(
    start: Start, space: Workspace, checkpoints: Checkpoints, record_rate: RateRecorder
) -> Outcome:
    """Give the finished classifier: the best on the choice rows, with its temperature and Task."""
    stages, checkpoint = space.recipe.stages, checkpoints.load(start.classifier)
    kept = checkpoint.kept if checkpoint else start.classifier
    position = checkpoint.position if checkpoint else Position()
    held = None
    if checkpoint:
        emit(Note(f"Resuming from step {position.step}."))

    for index in range(position.stage, len(stages)):
        stage = stages[index]
        resume_from = checkpoint if checkpoint and index == checkpoint.position.stage else None
        if not resume_from:
            torch.manual_seed(space.recipe.seed + index + 1)
            has_rival = index > 0 or (start.fitted and isinstance(stage, Train))
            rival_merit = _merit(kept, space) if has_rival else None
            position = position.entering(index, rival_merit)

        if isinstance(stage, Probe):
            probed, scores = probe(kept, stage, space.catalog.rows(Split.TRAIN), space, index)
            if position.rival_merit is None or (_merit(probed, space) or 0) > position.rival_merit:
                kept, held, position.kept_stage = probed, scores, index
            continue

        if stage.lr == "find":
            rate, curve = find_rate(kept, stage, index, space)
            record_rate(index, rate, curve)
            stage = stage.changed(lr=rate)
        Training(kept, stage, position, space, checkpoints).run(resume_from)
        emit(Note(_what_is_kept(position, stage)))

    return _finished(kept, position, held, space)


def final_scores(classifier: Classifier, space: Workspace) -> Scores:
    """What the run reports: its most held-out split, or else every image out of fold."""
    catalog, last = space.catalog, space.recipe.stages[-1]
    rows = catalog.rows(catalog.reports_on)
    if catalog.role == Role.OUT_OF_FOLD and isinstance(last, Probe):
        return out_of_fold(classifier, last, rows, space)
    return space.score(classifier, rows, catalog.role, f"Scoring {catalog.reports_on}")


def _merit(classifier: Classifier, space: Workspace) -> float | None:
    scores = _choice_scores(classifier, space)
    return space.merit(scores) if scores else None


def _choice_scores(classifier: Classifier, space: Workspace) -> Scores | None:
    rows = space.catalog.choice_rows
    return space.score(classifier, rows, Role.USED_FOR_CHOICES, "Validating") if len(rows) else None


def _what_is_kept(position: Position, stage: Train) -> str:
    if position.kept_stage != position.stage:
        rival = "stage before it" if position.kept_stage >= 0 else "model that it started from"
        return f"Training did not beat the {rival}, so that is kept."
    if position.best is not None and stage.keep == "best":
        return (
            f"Epoch {position.kept_epoch} is kept, as the best on the images set aside for choices."
        )
    unchosen = ": no images are set aside to choose another on" if stage.keep == "best" else ""
    return f"The last epoch is kept{unchosen}."


def _finished(
    kept: Classifier, position: Position, held: Scores | None, space: Workspace
) -> Outcome:
    catalog, stages = space.catalog, space.recipe.stages
    winner = stages[position.kept_stage] if position.kept_stage >= 0 else None
    checked = _choice_scores(kept, space)
    is_plain_probe = isinstance(winner, Probe) and not kept.spec.architecture.tuned
    if isinstance(winner, Probe) and is_plain_probe and catalog.chooses_on == Split.CHOICE:
        # The rows that were set aside have done their job, and a probe needs none.
        kept, held = probe(kept, winner, catalog.rows(Split.TRAIN, Split.CHOICE), space, None)
    elif checked or not isinstance(winner, Probe):
        held = checked

    temperature, task = settle(held, space.recipe, catalog)
    kept.head.cool(temperature)
    kept.spec = kept.spec.model_copy(update={"task": task})
    sentence = _what_is_kept(position, stages[-1]) if isinstance(stages[-1], Train) else ""
    unseen = held and replace(held, logits=_as_outputs(held.logits, kept) / temperature)
    return Outcome(kept, sentence, unseen, checked)


def _as_outputs(logits: Floats, classifier: Classifier) -> Floats:
    """A probe solves for two logits even where the head keeps only their difference."""
    return np.diff(logits) if logits.shape[1] > classifier.spec.outputs else logits
