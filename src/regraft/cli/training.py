"""The commands that make a model."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import regraft
from regraft.cli import options
from regraft.cli.options import option
from regraft.cli.output import print_json, show
from regraft.display.text import plain, quoted

if TYPE_CHECKING:
    from regraft.workflows.run import Run


def demo(out: options.Out = None, json: options.Json = False) -> None:
    """Train on a built-in sample of Fashion-MNIST."""
    _report(regraft.demo(out=out), json, "regraft fit YOUR_PHOTOS/")


def fit(
    data: options.Data,
    out: options.Out = None,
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
    class_names: options.ClassNames = None,
    start_from: Annotated[
        str | None, option("--from", "RUN_OR_WEIGHTS", "Build on an earlier run or a state dict.")
    ] = None,
    device: options.Device = None,
    resume: Annotated[bool, Option("--resume", help="Start or continue the run in --out.")] = False,
    json: options.Json = False,
) -> None:
    """Train a classifier, score it on unseen images, and save it."""
    from regraft.recipe.overrides import parse_setting

    changes: dict[str, Any] = {"metric": metric} if metric else {}
    run = regraft.fit(
        data,
        out=out,
        recipe=recipe,
        model=model,
        size=size,
        epochs=epochs,
        seed=seed,
        class_names=class_names,
        start_from=start_from,
        settings=changes | dict(map(parse_setting, settings or ())),
        device=device,
        resume=resume,
    )
    _report(run, json, f"regraft predict {quoted(run.folder)} NEW_IMAGES/")


def _report(run: "Run", json: bool, next_command: str) -> None:
    from regraft.display.summary import summary

    if json:
        print_json({"run": str(run.folder), **run.metrics.model_dump()})
    else:
        show(
            [
                *summary(run.metrics),
                plain(f"Saved in {run.folder}"),
                plain(f"Next: {next_command}", "bold"),
            ]
        )
