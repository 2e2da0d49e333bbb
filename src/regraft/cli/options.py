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
