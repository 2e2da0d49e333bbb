"""Running the stages of a plan in turn, keeping the best model, and calibrating it."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from regraft.callbacks import stop_is_asked
from regraft.events import Note, emit
from regraft.inference.decisions import calibrate
from regraft.networks.classifier import Classifier
from regraft.recipe.schema import Probe, StageSettings, Train
from regraft.scoring.scores import Scores
from regraft.scoring.task import for_outputs
from regraft.training.checkpoints import Checkpoints
from regraft.training.context import Context
from regraft.training.probe_stage import ProbeStage
from regraft.training.stage import Stage
from regraft.training.train_stage import TrainStage

_STAGES: dict[type[StageSettings], type[Stage[Any]]] = {Probe: ProbeStage, Train: TrainStage}
_STOPPED = "A callback stopped the training."


@dataclass(frozen=True)
class Outcome:
    classifier: Classifier
    note: str  # which epoch was kept, in a sentence
    unseen: Scores | None  # from images that it was not fitted to; it is calibrated on these
    validation: Scores | None  # on the choice rows, before it learned from them or had thresholds
    teacher: Scores | None = None  # the last stage's, on the choice rows
    novelty: dict[int, float] = field(default_factory=dict)  # of some training rows, out of fold


def stage_for(settings: StageSettings) -> Stage[Any]:
    return _STAGES[type(settings)](settings)


def run_stages(start: Classifier, context: Context, checkpoints: Checkpoints) -> Outcome:
    """Each stage starts from the best model so far, and replaces it only by beating it."""
    stages, held = [stage_for(settings) for settings in context.plan.stages], None
    group = context.device.group
    kept, state = checkpoints.load(start)
    if state.step:
        emit(Note(f"Resuming from step {state.step}."))

    for index, stage in list(enumerate(stages))[state.stage :]:
        if not (index == state.stage and state.step):  # unless it is being resumed
            if index and (state.stopped_by_callback or group.any(stop_is_asked())):
                del stages[index:]
                break
            torch.manual_seed(context.plan.seed + index + 1)
            competes = index > 0 or (start.inherited_head and stage.settings.trains)
            baseline = context.validate(kept) if competes and stage.must_win else None
            state = state.entering(index, context.merit(baseline) if baseline else None)
        kept, held = stage.run(kept, state, context, checkpoints)

    validation = context.validate(kept)
    unseen = validation or held
    if state.kept_stage >= 0:
        kept, unseen = stages[state.kept_stage].finish(kept, unseen, context)
    note = stages[-1].describe_result(state)
    if state.stopped_by_callback or len(stages) < len(context.plan.stages):
        emit(Note(_STOPPED))
        note = f"{_STOPPED} {note}".strip()
    return Outcome(kept, note, unseen, validation, stages[-1].teachers_scores)


def calibrated(outcome: Outcome, context: Context) -> Outcome:
    """Build the calibration into the head, and give the model its decision rule."""
    classifier, unseen = outcome.classifier, outcome.unseen
    calibration = calibrate(unseen, context.plan, context.catalog)
    classifier.calibrate(calibration)
    if unseen is None:
        return outcome
    logits = for_outputs(calibration.apply(unseen.logits), classifier.spec.outputs)
    return replace(
        outcome, unseen=context.catalog.scores(unseen.rows, logits, task=calibration.task)
    )
