"""Scoring a finished model on labelled images, alone or against another."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.exposure import note_lost_detail
from regraft.data.listing import Listing
from regraft.data.pixels import Pixels
from regraft.data.related.relating import find_related
from regraft.data.related.sharing import fair_metrics
from regraft.data.scan import Scan, scan
from regraft.data.sources import Source, read_source
from regraft.errors import InputError
from regraft.inference.batches import batch_size, forward, logits_and_novelty
from regraft.inference.decisions import with_needs
from regraft.inference.predictor import Predictor
from regraft.inference.spec import ModelSpec
from regraft.recipe.files import read_recipe
from regraft.recipe.schema import Data
from regraft.runs import run_folder
from regraft.scoring.comparing import Names, compare
from regraft.scoring.metrics import Metrics, Skipped
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Labels, Mask, Rows, indicators
from regraft.storage import PathLike


@dataclass(frozen=True)
class Evaluation:
    """`spec` has the model's classes, and then those of the data that it lacks."""

    spec: ModelSpec
    scan: Scan
    pixels: Pixels
    scores: Scores
    metrics: Metrics

    @property
    def paths(self) -> list[str]:
        return [self.pixels.catalog.listing.paths[row] for row in self.scores.rows.tolist()]


def run_of(model: PathLike) -> Path | None:
    return (path := run_folder.model_file(model)) and run_folder.run_of(path)


def images_to_score(data: Source, reading: Data, runs: list[Path | None]) -> tuple[Listing, str]:
    """With a run's own kind of groups, where this data has them. Also names the split."""
    for run in filter(None, runs if not reading.group else []):
        if group := read_recipe(run).data.group:
            with suppress(InputError):
                return read_source(data, reading.changed(group=group)).most_held_out()
    return read_source(data, reading).most_held_out()


def evaluation(
    predictor: Predictor, run: Path | None, listing: Listing, split: str, reading: Data
) -> Evaluation:
    spec, task = predictor.spec, predictor.spec.task
    if run and spec.format == 1:  # its needs are only in its recipe
        task = with_needs(task, read_recipe(run).decisions, spec.class_list)

    scanned = scan(listing.for_model(spec.class_list, task.multi_label), spec.framing)
    note_lost_detail(scanned)
    related = find_related(scanned, reading.changed(near_duplicates=False))
    rows, role, seen, shared = _unseen(scanned, run, reading.guess_groups)
    catalog = Catalog(scanned.listing, scanned.digests, related.groups)
    pixels = Pixels(catalog, spec.framing)
    outputs = forward(predictor.compute, pixels, rows, batch_size(spec.framing), "Scoring")

    logits, novelty = logits_and_novelty(outputs)
    classes = catalog.classes
    if lacks := classes.names[len(spec.classes) :]:
        task, logits = task.with_classes_it_lacks(len(lacks), logits)
        spec = spec.model_copy(update={"classes": classes.names, "class_keys": classes.keys})
    scores = replace(catalog.scores(rows, logits, role, task), novelty=novelty)
    relations = related.summary(related.groups)
    scores, metrics = fair_metrics(scores, shared, relations, catalog, split, seen)
    lacks = tuple(name for name in lacks if metrics.per_class[name].support)
    metrics = metrics.model_copy(update={"lacks": lacks})
    return Evaluation(spec, scanned, pixels, scores, metrics)


def compared(ours: Evaluation, theirs: Evaluation, name: str) -> Evaluation:
    """`ours`, on the images that both were scored on and neither learned from."""
    roles = ours.scores.role, theirs.scores.role
    place = {path: index for index, path in enumerate(theirs.paths)}
    is_common = np.array([path in place for path in ours.paths])
    if Role.TRAINED_ON in roles or not is_common.any():
        raise InputError(
            "One model or the other has learned from each of these images, so the two cannot be "
            "compared on them. Give new labelled images."
        )

    why = {entry.path: entry.reason for entry in theirs.metrics.skipped}
    skipped = [Skipped(p, why.get(p, f"{name} lacks it")) for p in ours.paths if p not in place]
    weakest = next(r for r in (Role.UNCHECKED, Role.USED_FOR_CHOICES, Role.HELD_OUT) if r in roles)
    ours = _narrowed(ours, replace(ours.scores.take(is_common), role=weakest), skipped)
    scores, other = ours.scores, theirs.scores.take(np.array([place[p] for p in ours.paths]))

    names, catalog = ours.spec.classes, ours.pixels.catalog
    positions = theirs.spec.class_list.positions_in(ours.spec.class_list)
    spelled = {
        own: own if position is None else names[position]
        for own, position in zip(theirs.spec.classes, positions, strict=True)
    }
    against = compare(
        name,
        ours.paths,
        _named(scores.labels, names),
        _named(scores.decisions, names),
        _named(other.decisions, tuple(spelled.values())),
        catalog.groups[scores.rows],
        tuple(spelled[lacking] for lacking in theirs.metrics.lacks),
    )
    return replace(ours, metrics=ours.metrics.model_copy(update={"against": against}))


def _narrowed(whole: Evaluation, scores: Scores, skipped: list[Skipped]) -> Evaluation:
    before, catalog = whole.metrics, whole.pixels.catalog
    assert before.related
    none = np.zeros(len(scores.rows), bool)
    metrics = fair_metrics(scores, none, before.related, catalog, before.split)[1]
    kept = {"related": before.related, "skipped": (*before.skipped, *skipped)}
    lacks = tuple(name for name in before.lacks if metrics.per_class[name].support)
    return replace(whole, scores=scores, metrics=metrics.model_copy(update=kept | {"lacks": lacks}))


def _named(labels: Labels, classes: Names) -> list[Names]:
    rows = indicators(labels, len(classes))
    return [tuple(sorted(classes[index] for index in row.nonzero()[0])) for row in rows]


def _unseen(
    scanned: Scan, run: Path | None, search: bool
) -> tuple[Rows, Role, list[Skipped], Mask]:
    """The rows to score, their role, those left out, and which have relatives in training."""
    rows = np.arange(len(scanned.listing))
    if not run:
        return rows, Role.UNCHECKED, [], np.zeros(len(rows), bool)

    seen = run_folder.read_seen(run)
    rows, role, left_out = seen.rows_to_score(scanned, run)
    if role == Role.TRAINED_ON:
        return rows, role, left_out, np.zeros(len(rows), bool)
    shared = seen.shared_with(scanned, Catalog.load(run / run_folder.CATALOG), search)
    return rows, role, left_out, shared[rows]
