"""The commands that check data and make a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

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
    _report(regraft.demo(out=out), json, "regraft fit YOUR_PHOTOS/")


def fit(
    data: options.Data,
    out: options.Out = None,
    budget: Annotated[
        str | None, option("--budget", "TIME", "How long to take, such as 30s or 10m.")
    ] = None,
    model: Annotated[
        str | None, option("--model", "NAME", "A backbone; see `regraft models`.")
    ] = None,
    size: Annotated[
        str | None, option("--size", "SIZE", "224, or height by width: 128x384.")
    ] = None,
    epochs: Annotated[int | None, option("--epochs", "N", "Fine-tune for so many epochs.")] = None,
    recipe: options.Recipe = None,
    settings: options.Set = None,
    seed: Annotated[
        int | None, option("--seed", "N", "Decides splits, order and augmentation.")
    ] = None,
    metric: Annotated[
        str | None,
        option(
            "--metric",
            "NAME",
            "accuracy, balanced_accuracy, macro_f1, mean_average_precision or loss.",
        ),
    ] = None,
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
    resume: Annotated[bool, Option("--resume", help="Start or continue the run in --out.")] = False,
    json: options.Json = False,
) -> None:
    """Train a classifier, score it on unseen images, and save it."""

    changes: dict[str, Any] = {"metric": metric} if metric else {}
    run = regraft.fit(
        data,
        out=out,
        recipe=recipe,
        budget=budget,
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
        settings=changes | options.parsed(settings),
        device=device,
        resume=resume,
    )
    _report(run, json, f"regraft predict {quoted(run.folder)} NEW_IMAGES/")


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


def _report(run: "Run", json: bool, next_command: str) -> None:
    from regraft.display.summary import summary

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
