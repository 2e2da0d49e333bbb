"""`fit`: labelled images to a trained, scored classifier in a run folder."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.data.sources import Source
from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.events import Note, emit, listening
from regraft.recipe.files import as_toml, read_recipe, recipe_text
from regraft.recipe.overrides import Settings, overridden
from regraft.recipe.schema import Recipe, Target
from regraft.report.checkup import check_up
from regraft.report.page import Report
from regraft.report.pictures import Album
from regraft.scoring.metrics import MetricName, measure
from regraft.storage import PathLike, write_json, write_text
from regraft.workflows import outputs
from regraft.workflows.prepare import Prepared, check_unchanged, prepare
from regraft.workflows.reporting import Stopwatch, facts_of, write_report
from regraft.workflows.request import data_settings, requested_recipe, resumed_recipe
from regraft.workflows.run import Run

if TYPE_CHECKING:
    from torch import nn


def fit(
    data: Source,
    *,
    out: PathLike | None = None,
    budget: float | str | None = None,
    recipe: PathLike | Recipe | None = None,
    model: "PathLike | nn.Module | None" = None,
    size: int | str | tuple[int, int] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    metric: MetricName | None = None,
    labels: str | None = None,
    group: str | None = None,
    class_names: PathLike | None = None,
    min_recall: Mapping[str, float] | None = None,
    min_accuracy: float | None = None,
    unsure_below: float | None = None,
    start_from: PathLike | None = None,
    target: Target | None = None,
    settings: Settings | None = None,
    device: str | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Run:
    """Train a classifier, score it on images that it has not seen, and save it.

    Args:
        data: A folder of class folders, a label table, an archive, `cifar10`, `fashion-mnist`,
            `mnist` or `kaggle:owner/slug`; a DataFrame; `(pictures, labels)` or a torch Dataset,
            alone or as `{"train": ..., "test": ...}`.
        out: The run folder. By default the next free `runs/NAME-N`.
        budget: The time to spend, but for downloads: seconds, `"90s"` or `"5m"`.
        recipe: A preset's name, a TOML file or a `Recipe`. By default a probe.
        model: A timm name, a folder that timm saved, `vgg-a` to `vgg-e`, or your own module.
        size: `224`, `"128x384"` or `(128, 384)`, height first.
        epochs: Of the last train stage. Without a recipe, this adds one after the probe.
        seed: Decides splits, starting weights, order and augmentation.
        metric: What epochs and stages are chosen by.
        labels: A table's label column, or a pattern that finds the label in a file's name.
        group: A column, or a pattern on the path, whose images must stay in one split.
        class_names: A file of readable names for the labels.
        min_recall: By class, the share of its images that must be found: `{"defect": 0.98}`.
        min_accuracy: Answer "unsure" as often as it takes to be right this often otherwise.
        unsure_below: Answer "unsure" under this probability.
        start_from: A run folder, model file or state dict to build on.
        target: `hailo` or `state-dict`, to keep to what can be exported so.
        settings: Any recipe keys, as in `{"train.lr": 1e-3, "augment.mirror": True}`.
        device: `"cpu"`, `"cuda"`, `"cuda:1"` or `"mps"`. By default the best that is there.
        resume: Start the run in `out`, continue it, or just return it if it has finished.
        progress: Whether to show progress on stderr.

    >>> run = regraft.fit("photos/")  # doctest: +SKIP
    >>> run.metrics.accuracy, run.predict("new.jpg")[0].label  # doctest: +SKIP
    (0.97, 'cat')
    """
    if model is None or isinstance(model, str | os.PathLike):
        name, module = model and os.fspath(model), None
    else:
        name, module = "custom", model
    shortcuts = {
        "model.name": name,
        "input.size": size,
        "train.epochs": epochs,
        "seed": seed,
        "budget": budget,
        "metric": metric,
        "target": target,
        "decisions.min_recall": min_recall and dict(min_recall),
        "decisions.min_accuracy": min_accuracy,
        "decisions.unsure_below": unsure_below,
        **data_settings(labels, group, class_names),
        "start_from": start_from and os.path.abspath(start_from),
    }
    settings = {**{k: v for k, v in shortcuts.items() if v is not None}, **(settings or {})}
    folder = None if out is None else Path(out).expanduser()
    if resume and folder is None:
        raise InputError("--resume needs --out, to say which run.")

    with showing_progress(progress), listening(stopwatch := Stopwatch()):
        resuming = bool(resume and folder and (folder / outputs.CATALOG).is_file())
        if resuming and folder:
            asked = resumed_recipe(folder, recipe, settings)
            check_unchanged(data, asked, folder)
            if outputs.is_finished(folder):
                emit(Note(f"{folder} has finished already."))
                return Run(folder, module)
        else:
            if folder:
                outputs.check_free(
                    folder, f"Choose another --out, or build on it with --from {folder}."
                )
            asked = requested_recipe(recipe, settings)

        prepared = prepare(data, asked, device, module)
        folder = folder or outputs.numbered_folder(prepared.space.catalog.listing.name)
        _carry_out(prepared, folder, resuming, module, stopwatch)
    return Run(folder, module)


def _carry_out(
    prepared: Prepared,
    folder: Path,
    resuming: bool,
    module: "nn.Module | None",
    stopwatch: Stopwatch,
) -> None:
    from regraft.networks.modelfile import load_classifier, save_classifier
    from regraft.training.checkpoints import Checkpoints
    from regraft.training.preview import explain
    from regraft.training.stages import final_scores, run_stages

    space, catalog = prepared.space, prepared.space.catalog
    with outputs.claimed(folder), listening(outputs.History(folder)):
        if not resuming:
            outputs.check_free(folder)  # again, now that no other run can begin here
            write_text(folder / outputs.RECIPE, as_toml(space.recipe))
            write_text(folder / outputs.REQUEST, as_toml(prepared.request))
            prepared.seen.save(folder / outputs.SEEN)
            catalog.save(folder / outputs.CATALOG)

        checkpoints = Checkpoints(folder / outputs.CHECKPOINTS)
        outcome = run_stages(prepared.start, space, checkpoints, partial(_record_rate, folder))
        save_classifier(outcome.classifier, folder / outputs.MODEL)

        reloaded = load_classifier(folder / outputs.MODEL, module)
        scores = final_scores(reloaded, space)
        metrics = measure(
            scores, catalog.classes.names, str(catalog.reports_on), catalog.listing.skipped
        )
        checkup = check_up(
            prepared.survey.scan, prepared.survey.duplicates, catalog, outcome.unseen
        )
        report = Report(
            folder.resolve().name,
            Album(catalog, space.pixels),
            metrics,
            scores,
            partial(explain, reloaded, space.device),
            checkup,
            outputs.read_history(folder),
            kept=outcome.kept,
            needs=space.recipe.decisions,
            recipe=recipe_text(folder),
            facts=facts_of(space) | stopwatch.facts(),
        )
        write_report(folder, report)
        outputs.write_for_exports(folder, space.pixels, outcome.unseen)
        write_json(folder / outputs.CHECKUP, checkup.model_dump())
        outputs.write_results(folder, reloaded.spec, catalog.listing, scores, metrics)
        checkpoints.path.unlink(missing_ok=True)


def _record_rate(folder: Path, stage: int, rate: float, curve: list[tuple[float, float]]) -> None:
    emit(Note(f"Learning rate: {rate:g}, from the range test in {folder / 'rate-test.csv'}."))
    write_text(
        folder / "rate-test.csv", "rate,loss\n" + "".join(f"{r:.3g},{x:.5g}\n" for r, x in curve)
    )
    recipe = overridden(read_recipe(folder), {f"stages.{stage}.lr": rate})
    write_text(folder / outputs.RECIPE, as_toml(recipe))
