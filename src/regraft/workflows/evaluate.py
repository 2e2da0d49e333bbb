"""`evaluate`: how good a finished model is on labelled images."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.lineage import Seen
from regraft.data.listing import Listing, Split
from regraft.data.pixels import Pixels
from regraft.data.scan import Scan, scan
from regraft.data.sources import Source, read_source
from regraft.data.sources.patterns import grouped_by_pattern
from regraft.display.progress import showing_progress
from regraft.errors import InputError, did_you_mean
from regraft.events import listening
from regraft.inference.batches import batch_size, forward
from regraft.inference.spec import ModelSpec
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import Settings, overridden
from regraft.recipe.schema import Precision, Recipe
from regraft.report.page import Report
from regraft.report.pictures import Album
from regraft.scoring.metrics import Metrics, Skipped, measure
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Rows, indicators
from regraft.storage import PathLike
from regraft.workflows import outputs
from regraft.workflows.load import load, model_file
from regraft.workflows.reporting import Stopwatch, write_report
from regraft.workflows.request import data_settings

if TYPE_CHECKING:
    from torch import nn


def evaluate(
    model: PathLike,
    data: Source,
    *,
    out: PathLike | None = None,
    labels: str | None = None,
    settings: Settings | None = None,
    device: str | None = None,
    precision: Precision = "fp32",
    module: "nn.Module | None" = None,
    progress: bool = True,
) -> Metrics:
    """Score a model on the test split of `data`, or else its validation split, or else all of it.

    `model` is a run folder, a model file or the name of an ImageNet model. Classes are matched by
    name. Images that the run learned from are left out and listed, unless there are no others.
    With `out`, the report, `metrics.json` and `predictions.csv` are written there. `labels` and
    the `data.` keys of `settings` say how to read `data`, as in `fit`.

    >>> regraft.evaluate("runs/photos-1", "new-photos/").accuracy  # doctest: +SKIP
    0.95
    """
    if out is not None:
        outputs.check_free(Path(out))

    if others := [key for key in settings or () if not key.startswith("data.")]:
        raise InputError(
            f'evaluate takes only settings that start with "data.", not "{others[0]}".'
        )
    reading = overridden(Recipe(), {**data_settings(labels, None, None), **(settings or {})}).data

    with showing_progress(progress), listening(stopwatch := Stopwatch()):
        listing, split = _most_held_out(read_source(data, reading))
        predictor = load(model, device=device, precision=precision, module=module)
        spec = predictor.spec

        scanned = scan(_in_classes_of(spec, listing), spec.framing)
        rows, role, seen = _unseen(scanned, model)
        catalog = Catalog(scanned.listing, scanned.digests, np.arange(len(scanned.listing)))
        pixels = Pixels(catalog, spec.framing)
        logits = forward(predictor.compute, pixels, rows, batch_size(spec.framing), "Scoring")

    scores = Scores.of(spec.task, role, rows, catalog.labels[rows], logits)
    metrics = measure(scores, spec.classes, split, (*catalog.listing.skipped, *seen))
    if out is not None:
        with outputs.claimed(Path(out)) as folder:
            outputs.check_free(folder)
            title = f"{Path(model).name} on {listing.name}"
            album, facts = Album(catalog, pixels), stopwatch.facts()
            write_report(
                folder, Report(title, album, metrics, scores, predictor.explain, facts=facts)
            )
            outputs.write_results(folder, spec, catalog.listing, scores, metrics)
    return metrics


def _most_held_out(listing: Listing) -> tuple[Listing, str]:
    split = Split(listing.splits.max())
    if split <= Split.TRAIN:
        return listing, "all"
    return listing.take(np.flatnonzero(listing.splits == split)), str(split)


def _in_classes_of(spec: ModelSpec, listing: Listing) -> Listing:
    positions = listing.classes.positions_in(spec.class_list)
    for name, position, count in zip(
        listing.classes.names, positions, listing.counts(), strict=True
    ):
        if count and position is None:
            hint = did_you_mean(name, (*spec.classes, *spec.class_keys))
            raise InputError(
                f'The data has a class that the model lacks: "{name}"{hint}. Rename it, leave it '
                "out, or train a model that has it."
            )
    listing = listing.relabelled(spec.class_list)
    if listing.multi_label and not spec.task.multi_label:
        raise InputError("The data has several labels an image, and the model gives only one.")
    if spec.task.multi_label:
        return replace(listing, labels=indicators(listing.labels, len(spec.classes)))
    return listing


def _unseen(scanned: Scan, model: PathLike) -> tuple[Rows, Role, list[Skipped]]:
    """The rows of the most trustworthy kind that there are, their role, and those left out."""
    listing, path = scanned.listing, model_file(model)
    if not len(listing):
        raise InputError(
            f"No image can be read. {listing.skipped[0].path}: {listing.skipped[0].reason}."
        )
    run = path and outputs.run_of(path)
    if not run:
        return np.arange(len(listing)), Role.UNCHECKED, []

    trained = Catalog.load(run / outputs.CATALOG)
    role_of = {trained.chooses_on: Role.USED_FOR_CHOICES, Split.NONE: Role.HELD_OUT}
    role_of |= dict.fromkeys((Split.TRAIN, Split.CHOICE), Role.TRAINED_ON)
    if pattern := read_recipe(run).data.group:
        with suppress(InputError):  # it may be a column, or fit none of these names
            scanned = replace(
                scanned, listing=listing if listing.groups else grouped_by_pattern(listing, pattern)
            )
    splits = Seen.load(run / outputs.SEEN).splits_of(scanned)
    roles = [role_of.get(split, Role.HELD_OUT) for split in splits.tolist()]

    best = next(r for r in (Role.HELD_OUT, Role.USED_FOR_CHOICES, Role.TRAINED_ON) if r in roles)
    seen = [
        Skipped(p, f"it, a copy or its group was {r} in {run}")
        for p, r in zip(listing.paths, roles, strict=True)
        if r != best
    ]
    return np.flatnonzero([role == best for role in roles]), best, seen
