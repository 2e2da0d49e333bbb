"""Arguments and options that several commands share."""

from typing import Annotated, Any, Literal

from typer import Argument, Option


def parsed(settings: list[str] | None) -> dict[str, Any]:
    from regraft.recipe.overrides import parse_setting

    return dict(map(parse_setting, settings or ()))


def option(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help, show_default=False)


Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="Class folders, a label table, an archive, cifar10, fashion-mnist, mnist or "
        "kaggle:owner/slug.",
    ),
]
Model = Annotated[
    str,
    Argument(
        metavar="MODEL", help="A run folder, a model file, an ONNX file or an ImageNet model."
    ),
]
Name = Annotated[
    str | None, Argument(metavar="[NAME]", help="The one to show.", show_default=False)
]
Out = Annotated[str | None, option("--out", "DIR", "The folder to write to.")]
Recipe = Annotated[str | None, option("--recipe", "NAME_OR_FILE", "A preset or a TOML file.")]
Set = Annotated[
    list[str] | None, option("--set", "KEY=VALUE", "Change any recipe setting; repeatable.")
]
Budget = Annotated[str | None, option("--budget", "TIME", "How long to take, such as 30s or 10m.")]
Backbone = Annotated[str | None, option("--model", "NAME", "A backbone; see `regraft models`.")]
Size = Annotated[str | None, option("--size", "SIZE", "224, or height by width: 128x384.")]
Epochs = Annotated[int | None, option("--epochs", "N", "Fine-tune for so many epochs.")]
Seed = Annotated[int | None, option("--seed", "N", "Decides splits, order and augmentation.")]
Metric = Annotated[
    Literal["accuracy", "balanced_accuracy", "macro_f1", "mean_average_precision", "loss"] | None,
    option(
        "--metric", "NAME", "accuracy, balanced_accuracy, macro_f1, mean_average_precision or loss."
    ),
]
Resume = Annotated[bool, Option("--resume", help="Start or continue the run in --out.")]
Labels = Annotated[
    str | None,
    option("--labels", "REGEX_OR_COLUMN", "Where labels are, if not in folders or a usual column."),
]
Group = Annotated[
    str | None, option("--group", "REGEX_OR_COLUMN", "What must stay on one side of a split.")
]
ClassNames = Annotated[
    str | None, option("--class-names", "FILE", "Readable names for the labels.")
]
Device = Annotated[str | None, option("--device", "NAME", "cpu, cuda, cuda:1 or mps.")]
Target = Annotated[
    Literal["onnx", "hailo", "state-dict"] | None,
    Option("--target", help="What the model is exported as.", show_default=False),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
