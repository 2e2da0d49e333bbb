"""`evaluate`: how good a finished model is on labelled images."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.duplicates import find_duplicates
from regraft.data.lineage import Seen
from regraft.data.listing import Listing, Split
from regraft.data.pixels import Pixels
from regraft.data.scan import Scan, scan
from regraft.data.sources import Source, read_source
from regraft.display.progress import showing_progress
from regraft.errors import InputError, did_you_mean
from regraft.events import listening
from regraft.inference.batches import batch_size, forward
from regraft.inference.spec import ModelSpec
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import Settings, overridden
from regraft.recipe.schema import Data, Precision, Recipe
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
        run = (path := model_file(model)) and outputs.run_of(path)
        listing, split = _most_held_out(_read_with_groups(data, reading, run))
        predictor = load(model, device=device, precision=precision, module=module)
        spec = predictor.spec

        scanned = scan(_in_classes_of(spec, listing), spec.framing)
        rows, role, seen = _unseen(scanned, run)
        catalog = Catalog(
            scanned.listing, scanned.digests, find_duplicates(scanned, near=False).groups
        )
        pixels = Pixels(catalog, spec.framing)
        logits = forward(predictor.compute, pixels, rows, batch_size(spec.framing), "Scoring")

    scores = Scores.of(spec.task, role, rows, catalog.labels[rows], logits)
    skipped = *catalog.listing.skipped, *seen
    metrics = measure(scores, spec.classes, split, skipped, catalog.groups[rows])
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


def _read_with_groups(data: Source, reading: Data, run: Path | None) -> Listing:
    """With the run's own kind of groups, where this data has them."""
    if run and not reading.group and (group := read_recipe(run).data.group):
        with suppress(InputError):
            return read_source(data, reading.changed(group=group))
    return read_source(data, reading)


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


def _unseen(scanned: Scan, run: Path | None) -> tuple[Rows, Role, list[Skipped]]:
    """The rows of the most trustworthy kind that there are, their role, and those left out."""
    listing = scanned.listing
    if not len(listing):
        raise InputError(
            f"No image can be read. {listing.skipped[0].path}: {listing.skipped[0].reason}."
        )
    if not run:
        return np.arange(len(listing)), Role.UNCHECKED, []

    trained = Catalog.load(run / outputs.CATALOG)
    role_of = {trained.chooses_on: Role.USED_FOR_CHOICES, Split.NONE: Role.HELD_OUT}
    role_of |= dict.fromkeys((Split.TRAIN, Split.CHOICE), Role.TRAINED_ON)
    seen = Seen.load(run / outputs.SEEN)
    roles = [role_of.get(split, Role.HELD_OUT) for split in seen.splits_of(scanned).tolist()]

    best = next(r for r in (Role.HELD_OUT, Role.USED_FOR_CHOICES, Role.TRAINED_ON) if r in roles)
    left_out = [
        Skipped(path, f"it, a copy or its group was {role} in {run}")
        for path, role in zip(listing.paths, roles, strict=True)
        if role != best
    ]
    rows = np.flatnonzero([role == best for role in roles])
    can_tell = seen.complete and (listing.groups or not seen.groups)
    return rows, best if can_tell or best != Role.HELD_OUT else Role.UNCHECKED, left_out
