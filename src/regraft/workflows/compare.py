"""`compare`: several backbones on the same images and splits."""

from collections.abc import Sequence
from pathlib import Path

from regraft.data.sources import Source
from regraft.display.progress import showing_progress
from regraft.errors import InputError, RegraftError
from regraft.events import Note, emit, listening
from regraft.inference.batches import milliseconds
from regraft.inference.runtime import onnx_predictor
from regraft.recipe.overrides import Settings
from regraft.recipe.schema import Recipe
from regraft.report.comparison import Candidate, Comparison
from regraft.report.wording import headline_name, interval
from regraft.scoring.metrics import measure
from regraft.storage import PathLike, write_json
from regraft.workflows import outputs
from regraft.workflows.conduct import carry_out
from regraft.workflows.export import export
from regraft.workflows.prepare import Prepared, prepare, read_named, with_test_split
from regraft.workflows.reporting import Stopwatch
from regraft.workflows.request import Request, data_settings, requested_recipe
from regraft.workflows.run import Run

USUAL_MODELS = (
    "mobilenetv3_large_100.ra_in1k",
    "resnet18.tv_in1k",
    "vit_small_patch14_dinov2.lvd142m",
)


def compare(
    data: Source,
    *,
    models: Sequence[PathLike] | None = None,
    out: PathLike | None = None,
    recipe: PathLike | Recipe | None = None,
    size: int | str | tuple[int, int] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    labels: str | None = None,
    group: str | None = None,
    class_names: PathLike | None = None,
    settings: Settings | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Comparison:
    """Fit, export and time each of `models`. The other options are as in `fit`, for them all.

    Each gets an ordinary run folder inside `out` (by default `runs/NAME-compare-N`), beside
    `comparison.json` and `comparison.png`. By default MobileNetV3, ResNet-18 and DINOv2-S.

    >>> regraft.compare("photos/").models[0].milliseconds  # doctest: +SKIP
    9.1
    """
    shortcuts = {"input.size": size, "train.epochs": epochs, "seed": seed}
    request = Request.of(
        recipe, shortcuts | data_settings(labels, group, class_names), settings, out
    )
    recipes = _recipes(request, [models] if isinstance(models, str) else models or USUAL_MODELS)
    if request.folder:
        outputs.check_free(request.folder)

    with showing_progress(progress):
        listing = read_named(data, recipes[0].data)
        # The splits are made for the recipe that asks most of them.
        recipes = sorted((with_test_split(r, listing) for r in recipes), key=lambda r: not r.trains)
        first = prepare(listing, recipes[0], device, None)
        folder = request.folder or outputs.numbered_folder(f"{listing.name}-compare")
        with outputs.claimed(folder):
            outputs.check_free(folder)
            candidates = [_candidate(first, recipe, folder) for recipe in recipes]
            comparison = Comparison.of(candidates, str(folder))
            _write(comparison, folder)
    return comparison


def _recipes(request: Request, models: Sequence[PathLike]) -> list[Recipe]:
    """Refuses a misspelt name before any is trained."""
    from regraft.networks.zoo import look_up

    names = dict.fromkeys(look_up(str(model)).name for model in models)
    recipes = [
        requested_recipe(request.named, {**request.settings, "model.name": name}) for name in names
    ]
    if recipes[0].budget or recipes[0].start_from or "model.name" in request.settings:
        raise InputError(
            "compare takes no budget, start_from or model.name. Name backbones with --model, and "
            "shorten it with --size or --set data.limit=N."
        )
    return recipes


def _candidate(first: Prepared, recipe: Recipe, parent: Path) -> Candidate:
    """A backbone that fails is listed with the reason, and the others go on."""
    name = Path(str(recipe.model.name)).name
    folder = outputs.numbered_folder(name, parent)
    candidate = Candidate(name=name)
    try:
        with listening(stopwatch := Stopwatch()):
            prepared = first if recipe is first.request else first.for_another(recipe)
            outcome = carry_out(prepared, folder, False, stopwatch)
        metrics, framing = Run(folder).metrics, prepared.space.pixels.framing
        checked = outcome.on_choice_rows or outcome.unseen
        candidate = Candidate(
            name=name,
            run=str(folder),
            size=(framing.height, framing.width),
            metric=headline_name(metrics),
            role=metrics.role,
            accuracy=metrics.headline,
            interval=interval(metrics),
            validation=measure(checked, metrics.classes).headline if checked else None,
            fit_seconds=round(stopwatch.seconds, 1),
        )
        path = Path(export(folder, target="onnx", progress=False).path)
        candidate.megabytes = path.stat().st_size / 1e6
        samples = outputs.read_samples(folder)
        candidate.milliseconds = milliseconds(onnx_predictor(path).compute, samples)
    except RegraftError as error:
        candidate.error = str(error)
        emit(Note(f"{name}: {error}"))
    return candidate


def _write(comparison: Comparison, folder: Path) -> None:
    from regraft.report.figures import comparison_figure

    if not any(candidate.run for candidate in comparison.models):
        raise RegraftError(f"No model could be trained. {comparison.models[0].error}")
    if any(candidate.milliseconds for candidate in comparison.models):
        comparison_figure(comparison).save(folder / "comparison.png")
    write_json(folder / outputs.COMPARISON, comparison.model_dump())
