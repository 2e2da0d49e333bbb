"""Distillation: what a teacher says about the images that a train stage learns from.

The student matches the teacher's logits (Kim et al., arXiv 2105.08919). Unlike its probabilities,
those say how alike the classes are even where the teacher is sure.
"""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from regraft.data.listing import Split
from regraft.data.pixels import Pixels
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.flags import setting
from regraft.inference.decisions import balancing_offsets
from regraft.networks.build import starting_backbone, starting_model, with_backbones_input
from regraft.networks.classifier import Classifier
from regraft.networks.registry import ModelEntry, find_model, patch_size
from regraft.probing.linear import LinearHead
from regraft.probing.probe import EXTRACTING, Prober
from regraft.recipe.plan import Plan
from regraft.recipe.schema import Head, Input, Model, Probe, Recipe, Teacher
from regraft.runtime.features import Features
from regraft.scoring.scores import Scores
from regraft.scoring.task import Floats, Labels, Rows, for_outputs
from regraft.training.context import Context

TEACHERS_PROBE = Probe(depth_weights=(0, 1), penalties=(0.02,))

_MOST_SOLVED, _RIDGE = 3000, 0.3  # images; a penalty, on features of unit mean square length
_LEAST_SIDE = 126  # a transformer needs so many pixels to be worth learning from
_JOB = "Asking the teacher"


@dataclass(frozen=True)
class Lessons:
    """For the rows of `train`, and then for the unlabelled images."""

    logits: Floats  # the teacher's, as many as the student has
    labels: Labels  # the true ones, and then the teacher's
    validation: Scores | None  # its own, on the rows that are set aside for choices


def teachers_network(teacher: Teacher) -> ModelEntry:
    entry = find_model(teacher.name)
    if not entry.has_weights:
        raise InputError(f"{setting('train.teacher.name', teacher.name)} has no published weights.")
    return entry


def teachers_recipe(student: Recipe, teacher: Teacher) -> Recipe:
    """A probe that sees the same part of each image."""
    entry, given = teachers_network(teacher), student.input
    sides, step = given.size or entry.size, patch_size(entry.architecture) or 1
    growth = max(_LEAST_SIDE / math.sqrt(math.prod(sides)), 1)
    height, width = (max(round(growth * side / step), 1) * step for side in sides)
    size = (teacher.size or (height, width)) if entry.takes_any_size else entry.size
    framed = Input(size=size, **given.model_dump(exclude={"size", "interpolation", "mean", "std"}))
    return student.changed(
        model=Model(name=entry.name).model_dump(),
        head=Head(),
        input=with_backbones_input(framed, entry).model_dump(),
        target="onnx",
        int8_features=True,
        stages=[TEACHERS_PROBE],
    )


def lessons_from(teacher: Teacher, outputs: int, context: Context) -> Lessons:
    """Its head is solved on the rows of `train` alone. Its features are cached, for resuming."""
    catalog, plan = context.catalog, Plan.of(teachers_recipe(context.plan, teacher))
    own = replace(Context.of(plan, catalog, context.device), unlabelled=context.unlabelled)
    with torch.random.fork_rng(devices=[]):
        backbone = starting_backbone(plan, None)
        model = starting_model(plan, backbone, catalog.classes, catalog.task, None)

    rows, features = catalog.rows(Split.TRAIN), own.features(model)
    head, _ = Prober(features, catalog, plan, TEACHERS_PROBE, own.device).solve(rows, None)
    head = own.device.group.broadcast(head)
    logits = np.concatenate([_logits(head, *source) for source in _sources(model, own)])
    offsets = balancing_offsets(plan, catalog, rows, len(catalog.classes))

    validation = None
    if len(choice := catalog.choice_rows):
        validation = catalog.scores(choice, _logits(head, features, choice))
    emit(Note(f"The teacher, {plan.describe_model()}, has labelled {len(logits):,} images."))
    guesses = catalog.task.decide(catalog.task.probabilities(logits[len(rows) :]))
    # As they were solved: calibration would make those of a teacher that never errs very large.
    solved = for_outputs((logits + offsets) * head.temperature, outputs).astype(np.float32)
    return Lessons(solved, np.concatenate([catalog.labels[rows], guesses]), validation)


@torch.no_grad()
def with_taught_head(student: Classifier, lessons: Lessons, context: Context) -> Classifier:
    """A linear head is solved by ridge regression: a short run would hardly move it."""
    settings, catalog = student.spec.architecture.head, context.catalog
    if settings.hidden or settings.kind == "patches":
        return student
    head, random = copy.deepcopy(student.head).cpu(), np.random.default_rng(context.plan.seed)
    is_chosen = random.permutation(len(lessons.logits)) < _MOST_SOLVED
    sources, parts = _sources(student, context), []
    starts = np.cumsum([len(rows) for _, rows in sources])[:-1]
    for (features, rows), chosen in zip(sources, np.split(is_chosen, starts), strict=True):
        parts.append(head.own_part(torch.from_numpy(features.of(rows[chosen], EXTRACTING))))

    rows, outputs = catalog.rows(Split.TRAIN), student.spec.outputs
    offsets = balancing_offsets(context.plan, catalog, rows, outputs)
    wanted = torch.from_numpy(lessons.logits[is_chosen] - offsets).float()
    values = (torch.cat(parts) - head.centre) * head.scale
    centred = values - values.mean(0)
    products = centred @ centred.T
    products.diagonal().add_(_RIDGE * products.diagonal().mean().clamp(min=1e-9))
    weight = torch.linalg.solve(products, wanted - wanted.mean(0)).T @ centred
    head.last.weight.copy_(weight)
    head.last.bias.copy_(wanted.mean(0) - weight @ values.mean(0))

    taught = Classifier(student.spec, student.backbone)
    taught.head = head
    return taught


def _sources(model: Classifier, context: Context) -> list[tuple[Features, Rows]]:
    """The model's features and their rows: of `train`, and of any unlabelled images."""
    sources = [(context.features(model), context.catalog.rows(Split.TRAIN))]
    if unlabelled := context.unlabelled:
        others = replace(context, pixels=Pixels(unlabelled, context.plan.framing))
        sources.append((others.features(model), unlabelled.rows(Split.TRAIN)))
    return sources


def _logits(head: LinearHead, features: Features, rows: Rows) -> Floats:
    return np.concatenate([head.logits(chunk) for _, chunk in features.chunks(rows, _JOB)])
