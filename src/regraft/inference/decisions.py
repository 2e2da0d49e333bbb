"""Choosing a model's decision rule: its temperature and its thresholds."""

from dataclasses import replace

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.listing import Classes, Split, class_key
from regraft.errors import InputError, did_you_mean
from regraft.events import Note, emit
from regraft.flags import option
from regraft.recipe.schema import Decisions, Recipe
from regraft.scoring.calibration import fit_temperature
from regraft.scoring.scores import Scores
from regraft.scoring.task import Floats, Rows, Task, indicators
from regraft.scoring.thresholds import for_accuracy, for_f1, for_recall


def calibrate(scores: Scores | None, recipe: Recipe, catalog: Catalog) -> tuple[float, Task]:
    """The temperature and the Task to deploy, from images that the model was not fitted to."""
    task, classes, needs = catalog.task, catalog.classes, recipe.decisions
    if scores is None or not len(scores.rows):
        return 1.0, replace(task, unsure_below=needs.unsure_below or 0.0)

    temperature = fit_temperature(task, scores.logits, scores.labels) if recipe.calibrate else 1.0
    probabilities = task.probabilities(scores.logits / temperature)
    truth = indicators(scores.labels, len(classes))
    thresholds: list[float | None] = [None] * len(classes)
    if task.multi_label:
        thresholds = [*for_f1(truth, probabilities)]
    for index, recall in recall_needs(needs, classes).items():
        if not truth[:, index].any():
            raise InputError(
                f'No image of "{classes.names[index]}" is free to choose its threshold on. Add '
                "more different pictures or groups of it."
            )
        needed = for_recall(probabilities[truth[:, index], index], recall)
        thresholds[index] = min(needed, thresholds[index] or 1.0)

    unsure_below = needs.unsure_below or 0.0
    if needs.min_accuracy:
        right = probabilities.argmax(axis=1) == scores.labels
        enough = for_accuracy(probabilities.max(axis=1), right, needs.min_accuracy)
        unsure_below = max(unsure_below, enough)
    has_any = any(threshold is not None for threshold in thresholds)
    return temperature, Task(task.kind, tuple(thresholds) if has_any else (), unsure_below)


def balancing_offsets(recipe: Recipe, catalog: Catalog, rows: Rows, outputs: int) -> Floats:
    """What balancing takes out of the logits of a model that learns from these rows."""
    if not recipe.balance:
        return np.zeros(outputs)
    return catalog.task.frequency_offsets(catalog.labels[rows], outputs)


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


def check_decisions(needs: Decisions, catalog: Catalog, trains: bool) -> None:
    """Refuse, before training, the needs that no threshold could be chosen for."""
    recall_option, accuracy_option = option("min_recall"), option("min_accuracy")
    if catalog.task.multi_label and (needs.unsure_below or needs.min_accuracy):
        raise InputError(f'A multi-label model has no "unsure" answer. Use {recall_option}.')
    if needs.min_recall and needs.min_accuracy:
        raise InputError(
            f"{recall_option} forces answers that {accuracy_option} would hold back, so both "
            f"cannot be promised. Use one, or {recall_option} with {option('unsure_below')}."
        )
    if needs.need_images and trains and not len(catalog.choice_rows):
        raise InputError(
            "Thresholds need images to be chosen on. Raise data.choice_fraction above 0."
        )

    rows = catalog.choice_rows if len(catalog.choice_rows) else catalog.rows(Split.TRAIN)
    labels = catalog.labels[rows]
    for index, recall in recall_needs(needs, catalog.classes).items():
        has_it = labels[:, index] if catalog.task.multi_label else labels == index
        count = len(set(catalog.groups[rows[has_it]].tolist()))
        if (count + 1) * (1 - recall) < 1 - 1e-9:
            where = " set aside by data.choice_fraction" if len(catalog.choice_rows) else ""
            few = f'The {count} different pictures or groups of "{catalog.classes.names[index]}"'
            emit(Note(f"{few}{where} are too few to promise a recall of {recall:g}."))
