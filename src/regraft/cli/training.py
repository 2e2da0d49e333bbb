"""The commands that check data and make a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import regraft
from regraft.cli import options
from regraft.cli.options import option
from regraft.cli.output import print_json, show
from regraft.display.text import plain, quoted
from regraft.errors import InputError

if TYPE_CHECKING:
    from regraft.workflows.run import Run


def demo(out: options.Out = None, json: options.Json = False) -> None:
    """Train on a built-in sample of Fashion-MNIST."""
    print_run(regraft.demo(out=out), json, "regraft fit YOUR_PHOTOS/")


def fit(
    data: options.Data,
    out: options.Out = None,
    budget: options.Budget = None,
    max_megabytes: Annotated[
        float | None, option("--max-megabytes", "MB", "The largest backbone to choose.")
    ] = None,
    max_milliseconds: Annotated[
        float | None, option("--max-milliseconds", "MS", "The longest that an image may take.")
    ] = None,
    model: options.Backbone = None,
    size: options.Size = None,
    epochs: options.Epochs = None,
    recipe: options.Recipe = None,
    settings: options.Set = None,
    seed: options.Seed = None,
    metric: options.Metric = None,
    labels: options.Labels = None,
    group: options.Group = None,
    class_names: options.ClassNames = None,
    min_recall: Annotated[
        list[str] | None,
        option("--min-recall", "CLASS=SHARE", "Find at least this share of a class; repeatable."),
    ] = None,
    min_accuracy: Annotated[
        float | None,
        option(
            "--min-accuracy", "SHARE", 'Say "unsure" often enough to be this accurate otherwise.'
        ),
    ] = None,
    unsure_below: Annotated[
        float | None, option("--unsure-below", "P", 'Say "unsure" under this probability.')
    ] = None,
    start_from: Annotated[
        str | None, option("--from", "RUN_OR_WEIGHTS", "Build on an earlier run or a state dict.")
    ] = None,
    target: options.Target = None,
    device: options.Device = None,
    devices: Annotated[
        int | None, option("--devices", "N", "Share the work among so many GPUs or processes.")
    ] = None,
    resume: options.Resume = False,
    json: options.Json = False,
) -> None:
    """Train a classifier, score it on unseen images, and save it."""

    from regraft.workflows.launching import torchrun_place

    run = regraft.fit(
        data,
        out=out,
        recipe=recipe,
        budget=budget,
        max_megabytes=max_megabytes,
        max_milliseconds=max_milliseconds,
        metric=metric,
        model=model,
        size=size,
        epochs=epochs,
        seed=seed,
        labels=labels,
        group=group,
        class_names=class_names,
        min_recall=dict(map(_recall_need, min_recall)) if min_recall else None,
        min_accuracy=min_accuracy,
        unsure_below=unsure_below,
        start_from=start_from,
        target=target,
        settings=options.parsed(settings),
        device=device,
        devices=devices,
        resume=resume,
    )
    if torchrun_place().leads:
        print_run(run, json)


def inspect(
    data: options.Data,
    out: options.Out = None,
    recipe: options.Recipe = None,
    settings: options.Set = None,
    labels: options.Labels = None,
    group: options.Group = None,
    class_names: options.ClassNames = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Check data for unreadable files, duplicates, leaks and wrong labels."""
    from regraft.display.summary import checkup_summary

    checkup = regraft.inspect(
        data,
        out=out,
        recipe=recipe,
        labels=labels,
        group=group,
        class_names=class_names,
        settings=options.parsed(settings),
        device=device,
    )
    if json:
        print_json(checkup.model_dump())
    else:
        show(
            [
                *checkup_summary(checkup),
                plain(f"See the pictures: {Path(str(checkup.folder), 'report.html')}", "bold"),
            ]
        )


def _recall_need(text: str) -> tuple[str, float]:
    name, _, share = text.rpartition("=")
    try:
        return name, float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
    except ValueError:
        raise InputError(
            f'--min-recall takes CLASS=SHARE, such as defect=0.98, not "{text}".'
        ) from None


def print_run(run: "Run", json: bool, next_command: str | None = None) -> None:
    from regraft.display.summary import summary

    next_command = next_command or f"regraft predict {quoted(run.folder)} NEW_IMAGES/"

    if json:
        print_json({"run": str(run.folder), **run.metrics.model_dump()})
    else:
        show(
            [
                *summary(run.metrics, run.recipe.decisions),
                plain(f"Saved in {run.folder}. The report is {run.folder / 'report.html'}"),
                plain(f"Next: {next_command}", "bold"),
            ]
        )
