"""The commands that use a finished model."""

import sys
from typing import Annotated, Literal

from typer import Argument, Exit, Option

import regraft
from regraft.cli import options
from regraft.cli.options import option
from regraft.cli.output import json_list, print_json, show
from regraft.display.progress import showing_progress


def evaluate(
    model: options.Model,
    data: options.Data,
    out: options.Out = None,
    labels: options.Labels = None,
    settings: options.Set = None,
    device: options.Device = None,
    precision: Annotated[
        Literal["fp32", "bf16", "fp16"], Option(help="bf16 is faster where the device has it.")
    ] = "fp32",
    json: options.Json = False,
) -> None:
    """Score a model on labelled images."""
    from regraft.display.summary import summary

    metrics = regraft.evaluate(
        model,
        data,
        out=out,
        labels=labels,
        settings=options.parsed(settings),
        device=device,
        precision=precision,
    )
    print_json(metrics.model_dump()) if json else show(summary(metrics))


def predict(
    model: options.Model,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images, or folders of them.")],
    csv: Annotated[str | None, option("--csv", "FILE", "Write the predictions as a table.")] = None,
    plot: Annotated[
        str | None, option("--plot", "FILE", "Draw the pictures with their percentages.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Add heat maps to the plot.")] = False,
    top: Annotated[int | None, option("--top", "K", "Give the K likeliest classes.")] = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Label new images."""
    from regraft.display.summary import prediction_line
    from regraft.workflows.predict import predictions

    failed = False
    with showing_progress(json or not sys.stdout.isatty()), json_list(json) as add:
        for result in predictions(model, paths, top, csv, plot, explain, device):
            add(result.as_json()) if json else show([prediction_line(result, top)])
            failed |= result.error is not None
    raise Exit(failed)
