"""The commands that deploy a model."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import RenderableType
from typer import Argument, Option

import regraft
from regraft.cli import options
from regraft.cli.options import option
from regraft.cli.output import print_json, show
from regraft.display.text import plain, quoted, table

if TYPE_CHECKING:
    from regraft.workflows.export import Export


def export(
    run: Annotated[str, Argument(metavar="RUN", help="A run folder.")],
    out: Annotated[
        str | None, option("--out", "PATH", "The file, or for hailo the folder, to make.")
    ] = None,
    target: options.Target = None,
    opset: Annotated[
        int | None, option("--opset", "N", "18 to 22 for onnx; 11 to 17 for hailo.")
    ] = None,
    int8: Annotated[
        bool, Option("--int8", help="Smaller and faster, at the cost of at most a point.")
    ] = False,
    data: Annotated[
        str | None, option("--data", "DATA", "The run's images, if they have moved.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Write a model for deployment, and check it against the run."""
    result = regraft.export(run, out=out, target=target, opset=opset, int8=int8, data=data)
    print_json(asdict(result)) if json else show(_describe(result))


def serve(
    model: options.Model,
    host: Annotated[
        str, Option(help="0.0.0.0 opens it to the network, without a password.")
    ] = "127.0.0.1",
    port: int = 8000,
    device: options.Device = None,
) -> None:
    """Answer predictions over HTTP, with a page to try it on."""
    regraft.serve(model, host=host, port=port, device=device)


def _describe(result: "Export") -> Iterator[RenderableType]:
    yield plain(f"Wrote {result.path}", "bold")
    form = "Before quantising, its" if result.int8 else "Its"
    yield plain(
        f"{form} probabilities are within {max(result.difference, 1e-7):.0e} of the run's on "
        f"{result.checked_images} real images."
    )
    if int8 := result.int8:
        rows = [
            (
                name,
                f"{figures.bytes / 1e6:.1f}",
                f"{figures.milliseconds:.1f}",
                f"{figures.score:.1%}",
            )
            for name, figures in (("fp32", int8.fp32), ("int8", int8.int8))
        ]
        yield table(("", "MB", "ms an image", f"On {int8.images:,} {int8.split} images"), rows)
        if int8.split == "out-of-fold":
            yield plain(
                "The int8 score is an estimate, from the images that also chose its layers."
            )

    if result.target == "state-dict":
        yield plain(
            f"It loads into {result.constructor}. Its classes and preprocessing are in "
            f"{result.path}.json"
        )
    elif result.target == "hailo":
        yield plain(
            f"Next: compile {Path(result.path, 'model.onnx')} with Hailo's Dataflow Compiler.",
            "bold",
        )
    else:
        yield plain(f"Next: regraft predict {quoted(result.path)} NEW_IMAGES/", "bold")
