"""`export`: a trained model in the form that is deployed, checked against the original."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.items import LazyItems
from regraft.data.listing import Split
from regraft.data.pixels import Pixels
from regraft.data.scan import pixel_store, scan
from regraft.data.sources import Source, read_source
from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.exporting.exporter import Export, ExportJob, RunImages, exporter_for
from regraft.flags import option, usage
from regraft.images.framing import Framing
from regraft.options import Option, documented
from regraft.recipe.files import read_recipe
from regraft.recipe.targets import TARGETS, Target
from regraft.runs import run_folder
from regraft.runs.loading import open_classifier
from regraft.runs.run_folder import CATALOG, SCORES, read_scores
from regraft.scoring.task import Rows
from regraft.storage import PathLike, sweep

if TYPE_CHECKING:
    from torch import nn

_OPSETS = "; ".join(
    f"{rules.opsets[0]} to {rules.opsets[-1]} for {name}"
    for name, rules in TARGETS.items()
    if rules.opsets
)


@documented
def export(
    run: Annotated[PathLike, Option("RUN", "A run folder, or a model file in one.")],
    *,
    out: Annotated[
        PathLike | None,
        Option("PATH", "The file, or for hailo the folder, to make. By default in the run folder."),
    ] = None,
    target: Annotated[
        Target | None,
        Option("NAME", f"{', '.join(TARGETS)}. By default the file's ending, or the run, decides."),
    ] = None,
    opset: Annotated[int | None, Option("N", f"{_OPSETS}.")] = None,
    int8: Annotated[
        bool, Option("", "Use 8-bit numbers. The file is smaller, and loses at most a point.")
    ] = False,
    data: Annotated[Source | None, Option("DATA", "The run's images, if they have moved.")] = None,
    module: "nn.Module | None" = None,
    progress: bool = True,
) -> Export:
    """Write a model for deployment, and check it against the run.

    If the two disagree, nothing is written. `module` is as in `load`.

    >>> regraft.export("runs/photos-1", out="model.onnx").difference  # doctest: +SKIP
    2e-06
    """
    weights = run_folder.model_file(run)
    folder = weights and run_folder.run_of(weights)
    if not folder or not (folder / run_folder.SAMPLES).is_file():
        raise InputError(
            f"{run} is not a finished run folder. An export is checked on the run's own images."
        )
    if not (target := target or _target_of(out)):
        target = read_recipe(folder).target
        target = "onnx" if int8 and not TARGETS[target].has_int8 else target
    if target not in TARGETS:
        raise InputError(f'There is no target "{target}". The targets are {", ".join(TARGETS)}.')
    usual_name = TARGETS[target].file_name.replace(".", "-int8." if int8 else ".")
    path = Path(out).expanduser() if out else folder / usual_name
    _check_request(path, target, opset, int8)
    sweep(path)

    with showing_progress(progress):
        classifier, samples = open_classifier(run, module), run_folder.read_samples(folder)
        needs_images = int8 or TARGETS[target].needs_images
        images = _run_images(folder, classifier.spec.framing, data) if needs_images else None
        emit(Note(f"Exporting {classifier.backbone.name} for {target}."))
        job = ExportJob(classifier, samples, path, opset, int8, images)
        written = exporter_for(target).write(job)

    is_usual = path.resolve() == (folder / run_folder.ONNX).resolve() and not int8
    if is_usual and weights == folder / run_folder.MODEL and module is None:
        run_folder.record_exact_export(folder)
    return written


def _target_of(out: PathLike | None) -> Target | None:
    suffix = Path(out or "").suffix.lower()
    return next((name for name, rules in TARGETS.items() if suffix in rules.suffixes), None)


def _check_request(path: Path, target: Target, opset: int | None, int8: bool) -> None:
    rules, out = TARGETS[target], option("out")
    if int8 and not rules.has_int8:
        able = " or ".join(name for name, other in TARGETS.items() if other.has_int8)
        raise InputError(f"{option('int8')} is only for {option('target')} {able}.")
    if opset is not None and opset not in rules.opsets:
        raise InputError(f"{option('opset')} is {_OPSETS}.")
    if rules.suffixes and path.suffix.lower() not in rules.suffixes:
        raise InputError(f"For {usage(target=target)}, {out} names a {rules.suffixes[0]} file.")
    for taken in (path, *(Path(f"{path}{ending}") for ending in rules.also_writes)):
        if taken.exists():
            raise InputError(f"{taken} exists already. Delete it, or choose another {out}.")


def _run_images(run: Path, framing: Framing, data: Source | None) -> RunImages:
    """From the cache if it has them all; else from `data` or the run's own, by content."""
    catalog = Catalog.load(run / CATALOG)
    present = np.arange(len(catalog.digests))
    if data is not None or pixel_store(framing).find(catalog.digests).missing.any():
        catalog, present = _with_items_found(catalog, run, framing, data)

    reported = read_scores(run / SCORES, catalog.task, catalog.role)
    return RunImages(
        Pixels(catalog, framing), present, run_folder.read_unseen(run, catalog.task), reported
    )


def _with_items_found(
    catalog: Catalog, run: Path, framing: Framing, data: Source | None
) -> tuple[Catalog, Rows]:
    advice = f"This export needs the training images of {run}. Say where they are with "
    advice += f"{option('data')}."
    try:
        source = catalog.listing.source if data is None else data
        scanned = scan(read_source(source, read_recipe(run).data), framing)
    except InputError as error:
        raise InputError(advice if data is None else f"{error}") from None

    row_of = {digest: row for row, digest in enumerate(scanned.digests.tolist())}
    rows = np.array([row_of.get(digest, -1) for digest in catalog.digests.tolist()])
    if (rows[catalog.rows(Split.TRAIN)] >= 0).mean() < 0.5:
        raise InputError(advice)
    items = LazyItems(scanned.listing.items.__getitem__, rows)  # absent rows are never read
    return catalog.with_items(items), np.flatnonzero(rows >= 0)
