"""A model's last choices: the scaling of its probabilities, and its decision rule."""

from dataclasses import dataclass, replace

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.listing import Classes, Split, class_key
from regraft.errors import InputError, did_you_mean
from regraft.events import Note, emit
from regraft.flags import option
from regraft.inference.spec import ModelSpec
from regraft.recipe.schema import Decisions, Recipe
from regraft.scoring.calibration import fit_scaling
from regraft.scoring.scores import Scores
from regraft.scoring.task import Floats, Rows, Task, for_outputs, indicators, log_prior
from regraft.scoring.thresholds import for_accuracy, for_f1, for_recall


@dataclass(frozen=True)
class Calibration:
    """What turns a trained head into a deployed one."""

    temperature: float
    shift: Floats  # for each class
    task: Task

    def apply(self, logits: Floats) -> Floats:
        shifted = logits / self.temperature + for_outputs(self.shift, logits.shape[1])
        return shifted.astype(np.float32)


def balancing_offsets(recipe: Recipe, catalog: Catalog, rows: Rows, outputs: int) -> Floats:
    """What balancing takes out of the logits while a model learns from these rows.

    A probe subtracts them from its bias, and training adds them inside the loss (logit
    adjustment, arXiv 2007.07314). `calibrate` puts them back, and balances by class weights.
    """
    if not recipe.balance or catalog.task.multi_label:
        return np.zeros(outputs)
    return for_outputs(log_prior(catalog.labels[rows], len(catalog.classes)), outputs)


def calibrate(scores: Scores | None, recipe: Recipe, catalog: Catalog) -> Calibration:
    """From `scores` on images that the model was not fitted to, if there are any."""
    task, classes, rows = catalog.task, catalog.classes, catalog.training_rows
    prior = log_prior(catalog.labels[rows], len(classes))
    inside = prior - balancing_offsets(recipe, catalog, rows, len(classes))  # the logits already
    scores = scores if scores and len(scores.rows) else None

    temperature, strength = 1.0, 1.0
    if scores and recipe.calibrate:
        outputs = scores.logits.shape[1]
        evidence = scores.logits - for_outputs(inside, outputs)
        temperature, strength = fit_scaling(
            task, evidence, for_outputs(prior, outputs), scores.labels
        )
    thinning = np.log([catalog.listing.thinning.get(key, 1) for key in classes.keys])
    frequencies = strength * prior + thinning

    if recipe.balance and not task.multi_label and frequencies.any():
        task = replace(task, class_weights=tuple(np.exp(frequencies.max() - frequencies).tolist()))
    task = with_needs(task, recipe.decisions, classes)
    task = replace(task, unsure_below=recipe.decisions.unsure_below or 0.0)
    calibration = Calibration(temperature, frequencies - inside / temperature, task)
    if scores is None:
        return calibration
    scores = catalog.scores(scores.rows, calibration.apply(scores.logits), task=task)
    return replace(calibration, task=_with_thresholds(scores, classes))


def with_needs(task: Task, needs: Decisions, classes: Classes) -> Task:
    recalls = recall_needs(needs, classes)
    min_recall = tuple(map(recalls.get, range(len(classes)))) if recalls else ()
    return replace(task, min_recall=min_recall, min_accuracy=needs.min_accuracy)


def with_needs_for_new_classes(recipe: Recipe, classes: Classes, parent: ModelSpec) -> Recipe:
    """Without a need of its own, a new class would lose its images to the old thresholds."""
    needs, positions = recipe.decisions.min_recall, classes.positions_in(parent.class_list)
    if parent.task.multi_label or not (needs and parent.task.thresholds):
        return recipe
    has_need = Classes.of(map(class_key, needs)).positions_in(classes)
    new = [i for i, position in enumerate(positions) if position is None and i not in has_need]
    added = {classes.names[index]: min(needs.values()) for index in new}
    for name, recall in added.items():
        emit(
            Note(f'The new class "{name}" gets a minimum recall of {recall:g}, like the old ones.')
        )
    return recipe.changed(decisions=recipe.decisions.changed(min_recall=needs | added))


def _with_thresholds(scores: Scores, classes: Classes) -> Task:
    task, probabilities = scores.task, scores.probabilities
    truth = indicators(scores.labels, len(classes))
    # A likelier class with a need of its own must never lose to a less likely one.
    highest = [max(0.5, task.unsure_below)] * len(classes)
    thresholds: list[float | None] = [None] * len(classes)
    if task.multi_label:
        thresholds = [*(highest := for_f1(truth, probabilities))]

    for index, recall in enumerate(task.min_recall):
        if recall is None:
            continue
        if not truth[:, index].any():
            raise _nothing_to_choose_on(classes.names[index])
        needed = for_recall(probabilities[truth[:, index], index], recall)
        thresholds[index] = min(needed, highest[index])

    if task.min_accuracy:
        best = task.without_thresholds.decide(probabilities)
        confidences = probabilities[np.arange(len(best)), best]
        enough = for_accuracy(confidences, best == scores.labels, task.min_accuracy)
        task = replace(task, unsure_below=max(task.unsure_below, enough))
    has_any = any(threshold is not None for threshold in thresholds)
    return replace(task, thresholds=tuple(thresholds) if has_any else ())


def _nothing_to_choose_on(name: str) -> InputError:
    return InputError(
        f'No image of "{name}" is free to choose its threshold on. Add more different images or '
        "groups of it."
    )


def recall_needs(needs: Decisions, classes: Classes) -> dict[int, float]:
    """`min_recall` by class index."""
    wanted = Classes.of(map(class_key, needs.min_recall))
    indices = {}
    for name, index, recall in zip(
        wanted.names, wanted.positions_in(classes), needs.min_recall.values(), strict=True
    ):
        if index is None:
            raise InputError(
                f"{option('min_recall')} names no class: "
                f'"{name}"{did_you_mean(name, classes.names)}.'
            )
        indices[index] = recall
    return indices


def check_decisions(needs: Decisions, catalog: Catalog) -> None:
    """Refuse, before any trial, the needs that no model of these classes could meet."""
    recall_needs(needs, catalog.classes)
    recall_option, accuracy_option = option("min_recall"), option("min_accuracy")
    if catalog.task.multi_label and (needs.unsure_below or needs.min_accuracy):
        raise InputError(f'A multi-label model never says "unsure". Use {recall_option}.')
    if needs.min_recall and needs.min_accuracy:
        raise InputError(
            f"{recall_option} forces predictions that {accuracy_option} would hold back, so both "
            f"cannot be promised. Use one, or {recall_option} with {option('unsure_below')}."
        )


def check_images_for_needs(needs: Decisions, catalog: Catalog, trains: bool) -> None:
    """Refuse, before training, the needs that no threshold could be chosen for."""
    if needs.need_images and trains and not len(catalog.choice_rows):
        raise InputError(
            "Thresholds need images to be chosen on. Raise data.choice_fraction above 0."
        )

    rows = catalog.choice_rows if len(catalog.choice_rows) else catalog.rows(Split.TRAIN)
    labels = catalog.labels[rows]
    for index, recall in recall_needs(needs, catalog.classes).items():
        has_it = labels[:, index] if catalog.task.multi_label else labels == index
        count = len(set(catalog.groups[rows[has_it]].tolist()))
        if not count:
            raise _nothing_to_choose_on(catalog.classes.names[index])
        if (count + 1) * (1 - recall) < 1 - 1e-9:
            where = " set aside by data.choice_fraction" if len(catalog.choice_rows) else ""
            few = f'The {count} different images or groups of "{catalog.classes.names[index]}"'
            emit(Note(f"{few}{where} are too few to promise a recall of {recall:g}."))
