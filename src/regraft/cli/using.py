"""The commands that use a finished model."""

from typing import Annotated, Literal

from typer import Argument, Exit, Option

import regraft
from regraft.cli import options
from regraft.cli.options import option
from regraft.cli.output import print_json, show


def evaluate(
    model: options.Model,
    data: options.Data,
    out: options.Out = None,
    device: options.Device = None,
    precision: Annotated[
        Literal["fp32", "bf16", "fp16"], Option(help="bf16 is faster where the device has it.")
    ] = "fp32",
    json: options.Json = False,
) -> None:
    """Score a model on labelled images."""
    from regraft.display.summary import summary

    metrics = regraft.evaluate(model, data, out=out, device=device, precision=precision)
    print_json(metrics.model_dump()) if json else show(summary(metrics))


def predict(
    model: options.Model,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images, or folders of them.")],
    csv: Annotated[str | None, option("--csv", "FILE", "Write the predictions as a table.")] = None,
    top: Annotated[int | None, option("--top", "K", "Give the K likeliest classes.")] = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Label new images."""
    from regraft.display.summary import prediction_line

    results = regraft.predict(model, paths, top=top, csv=csv, device=device)
    if json:
        print_json([result.as_json() for result in results])
    else:
        show(prediction_line(result, top) for result in results)
    raise Exit(any(result.error for result in results))
