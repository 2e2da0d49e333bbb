"""`fit`: labelled images to a trained, scored classifier in a run folder."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from regraft import options
from regraft.callbacks import calling, checked_callbacks
from regraft.display.progress import showing_progress
from regraft.events import Listener
from regraft.options import Option, documented
from regraft.runs import pipeline
from regraft.runs.request import Request
from regraft.runs.run import Run
from regraft.runtime.launch import launch, torchrun_place
from regraft.storage import PathLike
from regraft.tracking import checked_trackers, logging_to


@documented
def fit(
    data: options.Data,
    *,
    out: options.Out = None,
    budget: Annotated[
        float | str | None,
        Option("TIME", "How long to take, such as 30s or 10m.", "Or seconds.", key="budget"),
    ] = None,
    max_megabytes: Annotated[
        float | None,
        Option("MB", "The largest that the exported file may be.", key="max_megabytes"),
    ] = None,
    max_milliseconds: Annotated[
        float | None,
        Option("MS", "The longest that one prediction may take here.", key="max_milliseconds"),
    ] = None,
    unlabelled: Annotated[
        PathLike | None,
        Option(
            "DIR",
            "More images, which a large teacher labels for a small network.",
            key="data.unlabelled",
            to_setting=lambda path: str(Path(path).expanduser().absolute()),
        ),
    ] = None,
    recipe: options.Recipe = None,
    model: options.Backbone = None,
    size: options.Size = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    metric: options.Metric = None,
    labels: options.Labels = None,
    group: options.Group = None,
    class_names: options.ClassNames = None,
    min_recall: options.MinRecall = None,
    min_accuracy: options.MinAccuracy = None,
    unsure_below: options.UnsureBelow = None,
    unknown_rate: options.UnknownRate = None,
    start_from: options.StartFrom = None,
    target: options.Target = None,
    settings: options.Settings = None,
    device: options.Device = None,
    devices: Annotated[
        int | None, Option("N", "Share the work among N GPUs, or processes on the CPU.")
    ] = None,
    log: Annotated[
        str | Sequence[str] | None,
        Option("NAME", "Log the run to tensorboard or mlflow.", "Or a list.", from_list=list),
    ] = None,
    resume: options.Resume = False,
    callbacks: Iterable[Listener] | None = None,
    progress: bool = True,
) -> Run:
    """Train a classifier, score it on images that it has not seen, and save it.

    The run folder is `out`, or else the next free `runs/NAME-N`. Without a recipe, short trials
    choose the network, the head and whether to fine-tune. With `epochs`, it is a probe and then
    fine-tuning. Progress is shown on stderr, unless `progress` is False. Each of `callbacks` is
    called with every event of `regraft.events`, and may raise `regraft.StopTraining`.

    >>> run = regraft.fit("photos/")  # doctest: +SKIP
    >>> run.metrics.accuracy, run.predict("new.jpg")[0].label  # doctest: +SKIP
    (0.97, 'cat')
    """
    request = Request.of(fit, locals())
    listeners, trackers = checked_callbacks(callbacks), checked_trackers(log)
    if not torchrun_place().is_main:
        progress, listeners, trackers = False, [], []
    with showing_progress(progress), logging_to(trackers), calling(listeners):
        folder, _ = launch(partial(pipeline.run, request), devices, device)
    return Run(folder, request.module)
