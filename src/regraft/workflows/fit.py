"""`fit`: labelled images to a trained, scored classifier in a run folder."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.data.sources import Source
from regraft.display.progress import showing_progress
from regraft.events import Note, emit, listening
from regraft.recipe.overrides import Settings
from regraft.recipe.schema import Recipe, Target
from regraft.scoring.metrics import MetricName
from regraft.storage import PathLike
from regraft.team import team
from regraft.workflows import outputs
from regraft.workflows.conduct import carry_out
from regraft.workflows.launching import together, torchrun_place
from regraft.workflows.prepare import check_unchanged, prepare
from regraft.workflows.reporting import Stopwatch
from regraft.workflows.request import Request, data_settings, name_and_module
from regraft.workflows.run import Run

if TYPE_CHECKING:
    from torch import nn


def fit(
    data: Source,
    *,
    out: PathLike | None = None,
    budget: float | str | None = None,
    max_megabytes: float | None = None,
    max_milliseconds: float | None = None,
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
    devices: int | None = None,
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
        max_megabytes: The largest backbone to choose, as fp32 weights.
        max_milliseconds: The longest that one image may take on this machine's CPU.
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
        devices: How many GPUs, or processes on the CPU, share the work.
        resume: Start the run in `out`, continue it, or just return it if it has finished.
        progress: Whether to show progress on stderr.

    >>> run = regraft.fit("photos/")  # doctest: +SKIP
    >>> run.metrics.accuracy, run.predict("new.jpg")[0].label  # doctest: +SKIP
    (0.97, 'cat')
    """
    name, module = name_and_module(model)
    shortcuts = {
        "model.name": name,
        "input.size": size,
        "train.epochs": epochs,
        "seed": seed,
        "budget": budget,
        "max_megabytes": max_megabytes,
        "max_milliseconds": max_milliseconds,
        "metric": metric,
        "target": target,
        **{f"decisions.min_recall.{name}": share for name, share in (min_recall or {}).items()},
        "decisions.min_accuracy": min_accuracy,
        "decisions.unsure_below": unsure_below,
        **data_settings(labels, group, class_names),
        "start_from": start_from and os.path.abspath(start_from),
    }
    request = Request.of(recipe, shortcuts, settings, out, resume)
    with showing_progress(progress and torchrun_place().leads):
        folder = together(partial(_fit, data, request, device, module), devices, device)
    return Run(folder, module)


def _fit(data: Source, request: Request, device: str | None, module: "nn.Module | None") -> Path:
    """What every process of the run does."""
    with listening(stopwatch := Stopwatch()):
        recipe, begun_in = team().by_leader(partial(request.resolved, searching=False))
        if begun_in and team().leaders(outputs.is_finished(begun_in)):
            check_unchanged(data, recipe, begun_in)
            emit(Note(f"{begun_in} has finished already."))
            return begun_in

        prepared = prepare(data, recipe, device, module, begun_in)
        name = prepared.space.catalog.listing.name
        folder = request.folder or team().by_leader(lambda: outputs.numbered_folder(name))
        carry_out(prepared, folder, begun_in is not None, stopwatch)
    return folder
