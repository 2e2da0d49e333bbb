"""Options. Each is declared once, as the annotation of a public function's parameter.

The declaration gives the keyword's type and documentation, the command-line flag and its help,
and the recipe key that it sets. Those that several functions share are here.
"""

import inspect
import os
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, get_args

from regraft.data.sources import Source
from regraft.errors import InputError
from regraft.flags import option
from regraft.recipe import overrides, schema, targets
from regraft.scoring.metrics import MetricName
from regraft.storage import PathLike

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, repr=False)
class Option:
    """A parameter that has none, such as `progress`, is for Python only."""

    metavar: str  # stands for the value in the command's help
    help: str
    python: str = ""  # what is added to `help` for the keyword
    key: str | None = None  # the recipe key that it sets
    to_setting: Callable[[Any], Any] | None = None  # from its value to that key's
    from_list: Callable[[list[str]], Any] | None = None  # for a repeatable flag: to its value

    def __repr__(self) -> str:
        return f"Option({self.metavar})"


def declared(verb: Callable[..., object]) -> Iterator[tuple[inspect.Parameter, Option]]:
    for parameter in inspect.signature(verb).parameters.values():
        for found in getattr(parameter.annotation, "__metadata__", ()):
            yield parameter, found


def documented[Verb: Callable[..., object]](verb: Verb) -> Verb:
    """Add each option's help to the function's docstring, before its example."""
    lines = (
        textwrap.fill(
            f"{parameter.name}: {found.help} {found.python}",
            width=96,
            initial_indent=" " * 4,
            subsequent_indent=" " * 8,
        )
        for parameter, found in declared(verb)
    )
    text, prompt, example = inspect.cleandoc(verb.__doc__ or "").partition(">>>")
    verb.__doc__ = "\n".join([text.rstrip(), "", "Args:", *lines, "", prompt + example])
    return verb


def recipe_settings(verb: Callable[..., object], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, by recipe key; and then `settings`, which win."""
    given: dict[str, Any] = {}
    for parameter, found in declared(verb):
        value = arguments[parameter.name]
        if not found.key or value is None or (isinstance(value, str) and not value):
            continue
        if found.key.startswith("data.") and not isinstance(value, str | os.PathLike):
            kind = type(value).__name__
            raise InputError(f"{option(parameter.name)} takes text, not a {kind}. {found.help}")
        value = found.to_setting(value) if found.to_setting else value
        settings = {found.key: value}
        if isinstance(value, Mapping) and found.from_list:  # these join any that the recipe has
            settings = {f"{found.key}.{name}": part for name, part in value.items()}
        overrides.with_overrides(_WITH_EVERY_KEY, settings, called=option(parameter.name))
        given |= settings
    return given | dict(arguments.get("settings") or {})


def _model_name(model: object) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else "custom"


def _recall_needs(texts: list[str]) -> dict[str, float]:
    needs = {}
    for text in texts:
        name, _, share = text.rpartition("=")
        try:
            needs[name] = float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
        except ValueError:
            raise InputError(
                f'--min-recall takes CLASS=SHARE, such as defect=0.98, not "{text}".'
            ) from None
    return needs


_WITH_EVERY_KEY = schema.Recipe(stages=(schema.Train(),))

Data = Annotated[
    Source,
    Option(
        "DATA",
        "Class folders, a label table or list, box annotations, Parquet or tar shards, or an "
        "archive; also at a URL such as s3://. Or cifar10, fashion-mnist, mnist or "
        "kaggle:owner/slug.",
        "Or a DataFrame; or `(images, labels)` or a torch or Hugging Face Dataset, alone or as "
        '`{"train": ..., "test": ...}`.',
    ),
]
Model = Annotated[
    PathLike, Option("MODEL", "A run folder, a model, .onnx or .tflite file, or an ImageNet model.")
]
Out = Annotated[PathLike | None, Option("DIR", "The folder to write to.")]
Resume = Annotated[
    bool, Option("", "Start the run in the output folder, or continue it if it has begun.")
]
Device = Annotated[
    str | None, Option("NAME", "cpu, cuda, cuda:1 or mps. By default the best that is there.")
]
Recipe = Annotated[
    PathLike | schema.Recipe | None,
    Option("NAME_OR_FILE", "A preset or a TOML file.", "Or a `Recipe`."),
]
Settings = Annotated[
    overrides.Settings | None,
    Option(
        "KEY=VALUE",
        "Change any recipe setting.",
        'For example `{"train.lr": 1e-3, "augment.mirror": True}`.',
        from_list=lambda texts: dict(map(overrides.parse_setting, texts)),
    ),
]
Backbone = Annotated[
    "PathLike | nn.Module | None",
    Option(
        "NAME",
        "The backbone: a timm name, a folder that timm saved, or vgg-a to vgg-e.",
        "Or your own `nn.Module`.",
        key="model.name",
        to_setting=_model_name,
    ),
]
Size = Annotated[
    int | str | tuple[int, int] | None,
    Option("SIZE", "224, or height by width: 128x384.", "Or `(128, 384)`.", key="input.size"),
]
Epochs = Annotated[int | None, Option("N", "Fine-tune for N epochs.", key="train.epochs")]
Seed = Annotated[
    int | None, Option("N", "Decides splits, starting weights, order and augmentation.", key="seed")
]
Metric = Annotated[
    MetricName | None,
    Option(
        "NAME",
        f"The metric that chooses the best epoch and stage: {', '.join(get_args(MetricName))}.",
        key="metric",
    ),
]
Labels = Annotated[
    str | None,
    Option(
        "REGEX_OR_COLUMN",
        "A table's label column, or a pattern that finds the label in a file's name.",
        key="data.labels",
        to_setting=str,
    ),
]
Group = Annotated[
    str | None,
    Option(
        "REGEX_OR_COLUMN",
        "A column, or a pattern on the path. Images with the same value stay in one split.",
        key="data.group",
    ),
]
ClassNames = Annotated[
    PathLike | None,
    Option(
        "FILE", "Readable names for the labels.", key="data.class_names", to_setting=os.path.abspath
    ),
]
StartFrom = Annotated[
    PathLike | None,
    Option(
        "RUN_OR_WEIGHTS",
        "A run folder, model file or state dict to build on.",
        key="start_from",
        to_setting=os.path.abspath,
    ),
]
MinRecall = Annotated[
    Mapping[str, float] | None,
    Option(
        "CLASS=SHARE",
        "Find at least this share of a class's images.",
        'For example `{"defect": 0.98}`.',
        key="decisions.min_recall",
        from_list=_recall_needs,
    ),
]
MinAccuracy = Annotated[
    float | None,
    Option(
        "SHARE",
        'Say "unsure" often enough for the other predictions to be this accurate.',
        key="decisions.min_accuracy",
    ),
]
UnsureBelow = Annotated[
    float | None, Option("P", 'Say "unsure" under this probability.', key="decisions.unsure_below")
]
UnknownRate = Annotated[
    float | None,
    Option(
        "SHARE",
        'The share of your own images that may be "unknown": 0.005 by default; 0 for no check.',
        key="decisions.unknown_rate",
    ),
]
Target = Annotated[
    targets.Target | None,
    Option(
        "NAME",
        f"Choose a model that can be exported as: {', '.join(targets.TARGETS)}.",
        key="target",
    ),
]
