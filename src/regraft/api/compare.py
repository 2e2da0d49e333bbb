"""`compare`: several backbones on the same images and splits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from regraft import options
from regraft.api.export import export
from regraft.data.splits import with_test_fraction
from regraft.display.progress import showing_progress
from regraft.errors import InputError, RegraftError
from regraft.events import Note, emit
from regraft.flags import option, setting
from regraft.inference.batches import milliseconds
from regraft.inference.onnx_runtime import onnx_predictor
from regraft.options import Option, documented
from regraft.recipe.schema import Recipe
from regraft.report.comparison import Candidate, Comparison
from regraft.report.wording import headline_name
from regraft.runs import pipeline, run_folder, steps
from regraft.runs.reporting import Stopwatch
from regraft.runs.request import Request
from regraft.runs.run import Run
from regraft.runtime.openmp import spin_briefly
from regraft.scoring.metrics import MetricName, compute_metrics
from regraft.storage import PathLike, remove, write_json

USUAL_MODELS = (
    "mobilenetv3_large_100.ra_in1k",
    "resnet18.tv_in1k",
    "vit_small_patch14_dinov2.lvd142m",
)


@documented
def compare(
    data: options.Data,
    *,
    models: Annotated[
        Sequence[PathLike] | None,
        Option(
            "NAME",
            "The backbones. By default MobileNetV3, ResNet-18 and DINOv2-S.",
            from_list=list,
        ),
    ] = None,
    out: options.Out = None,
    recipe: options.Recipe = None,
    size: options.Size = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    metric: options.Metric = None,
    labels: options.Labels = None,
    group: options.Group = None,
    class_names: options.ClassNames = None,
    settings: options.Settings = None,
    device: options.Device = None,
    progress: bool = True,
) -> Comparison:
    """Compare backbones by accuracy, file size and latency.

    Each is fitted with the same options, exported and timed. Each gets an ordinary run folder
    inside `out` (by default `runs/NAME-compare-N`), beside `comparison.json` and `comparison.png`.

    >>> regraft.compare("photos/").models[0].milliseconds  # doctest: +SKIP
    9.1
    """
    request = Request.of(compare, locals())
    models = [models] if isinstance(models, str) else models or USUAL_MODELS
    with showing_progress(progress):
        return _compare(request, models)


def _compare(request: Request, models: Sequence[PathLike]) -> Comparison:
    """A backbone that fails is listed with the reason, and the others go on."""
    spin_briefly()
    recipes = _recipes(request, models)
    if request.out:
        run_folder.check_free(request.out)
    listing = steps.list_images(request.data, recipes[0])
    steps.inherit(recipes[0], listing)  # these refuse what would fail for every backbone
    steps.open_device(request.device, recipes[0])
    metric = recipes[0].metric

    candidates, failures, first = [], [], None
    with run_folder.new_folder(request.out, f"{listing.name}-compare") as folder:
        # The splits are made for the recipe that asks most of them.
        for recipe in sorted(recipes, key=lambda recipe: not recipe.trains):
            candidates.append(candidate := Candidate(name=Path(str(recipe.model.name)).name))
            out = run_folder.numbered_folder(candidate.name, folder)
            named = with_test_fraction(recipe, listing).changed(plan_stages=False)
            one = replace(request, data=listing, named=named, settings={}, out=out)
            try:
                _fit_and_time(candidate, replace(one, splits_from=first), metric)
            except RegraftError as error:
                candidate.error = str(error)
                failures.append(error)
                emit(Note(f"{candidate.name}: {error}"))
                with suppress(OSError):
                    out.rmdir()  # if it is empty
            first = first or (out if (out / run_folder.CATALOG).is_file() else None)

        comparison = Comparison.of(candidates, str(folder), metric)
        if any(candidate.run for candidate in candidates):
            _write(comparison, folder)
            return comparison

    if not (first or request.out):
        remove(folder)
    kind = InputError if isinstance(failures[0], InputError) else RegraftError
    raise kind(f"No model could be trained. {failures[0]}")


def _recipes(request: Request, models: Sequence[PathLike]) -> list[Recipe]:
    """Refuses a misspelt name before any is trained."""
    from regraft.networks.registry import find_model

    names = dict.fromkeys(find_model(str(model)).name for model in models)
    recipes = [
        replace(request, settings={**request.settings, "model.name": name}).recipe()
        for name in names
    ]
    if recipes[0].budget or recipes[0].start_from or "model.name" in request.settings:
        raise InputError(
            f"compare takes no budget, start_from or model.name. Name backbones with "
            f"{option('models')}, and shorten it with {option('size')} or "
            f"{setting('data.limit', 1000)}."
        )
    return recipes


def _fit_and_time(candidate: Candidate, request: Request, metric: MetricName | None) -> None:
    """Fills in `candidate` as it goes, so that a failed export does not lose the accuracy."""
    stopwatch = Stopwatch()
    folder, validation = pipeline.run(request)
    candidate.fit_seconds = round(stopwatch.seconds, 1)

    run = Run(folder)
    metrics = run.metrics
    candidate.run, candidate.size = str(folder), run.recipe.input.size
    candidate.metric, candidate.role = headline_name(metrics), metrics.role
    candidate.accuracy, candidate.interval = metrics.headline, metrics.headline_interval
    if validation:
        checked = compute_metrics(validation, metrics.classes)
        candidate.validation = getattr(checked, metric or "headline")

    path, samples = (
        Path(export(run, target="onnx", progress=False).path),
        run_folder.read_samples(folder),
    )
    candidate.megabytes = path.stat().st_size / 1e6
    candidate.milliseconds = milliseconds(onnx_predictor(path).compute, samples)


def _write(comparison: Comparison, folder: Path) -> None:
    from regraft.report.figures import comparison_figure

    if any(candidate.milliseconds for candidate in comparison.models):
        comparison_figure(comparison).save(folder / "comparison.png")
    write_json(folder / run_folder.COMPARISON, comparison.model_dump())
