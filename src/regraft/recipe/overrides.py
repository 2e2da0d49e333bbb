"""Changing a recipe by dotted keys, as `--set key=value` does."""

import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from regraft.errors import InputError
from regraft.recipe.files import as_document
from regraft.recipe.schema import Recipe
from regraft.recipe.validation import STAGE_KINDS, sections, unknown_key, valid_keys, validated

Settings = Mapping[str, Any]

_UNSET = ("auto", "none")
_TABLES_BY_NAME = "train.rates", "decisions.min_recall", "search"  # whose names may have dots


def parse_setting(text: str) -> tuple[str, Any]:
    """Read `key=value`. The value is TOML, or else text; `[a, b]` needs no quotes."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise InputError(f'--set takes key=value, such as train.lr=0.001, but got "{text}".')
    return key, _parse_value(value)


def with_overrides(recipe: Recipe, settings: Settings, called: str | None = None) -> Recipe:
    """Apply `settings`. `train.` and `probe.` address the last such stage, `stages.0.` the first.

    A value of None, `"auto"` or `"none"` returns a key to its default. `called` is the name
    that an error gives the setting, if not its key.
    """
    document = as_document(recipe)
    for key, value in settings.items():
        table, name = _locate(document, key)
        if value is None or (isinstance(value, str) and value.lower() in _UNSET):
            table.pop(name, None)
        else:
            table[name] = value
    return validated(document, "Bad setting", called)


def setting_of(recipe: Recipe, key: str) -> Any:
    """The value at a key as `with_overrides` takes it, or None if it is unset."""
    table, name = _locate(as_document(recipe), key)
    return table.get(name)


def overlap(recipe: Recipe, key: str, other: str) -> bool:
    """Whether two spellings, such as `train.lr` and `stages.1.lr`, are one setting."""
    document = as_document(recipe)
    (table, name), (other_table, other_name) = (_locate(document, one) for one in (key, other))
    return table is other_table and name == other_name


def differences(asked: Recipe, first: Recipe, planned: Recipe) -> list[str]:
    """The keys that `asked` fixes otherwise than both a run's `first` request and its plan."""
    known = flattened(first), flattened(planned)
    return [
        key for key, value in flattened(asked).items() if all(k.get(key) != value for k in known)
    ]


def flattened(recipe: Recipe) -> dict[str, Any]:
    """Each setting that has a value, by its dotted key."""
    return dict(_leaves(as_document(recipe)))


def _parse_value(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except RecursionError:
        raise InputError("--set has a value that is nested too deeply.") from None
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [_parse_value(part.strip()) for part in text[1:-1].split(",")]
        return text


def _locate(document: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The table that holds `key`, and its name there."""
    first, *rest = key.split(".")
    stages = document["stages"]
    if first == "stages" and len(rest) > 1:
        if not rest[0].isdecimal() or int(rest[0]) >= len(stages):
            raise InputError(f'"{key}": the stages of this recipe are 0 to {len(stages) - 1}.')
        table, path = stages[int(rest[0])], rest[1:]
        full_key = ".".join([table["kind"], *path])
    elif first in STAGE_KINDS and rest:
        matching = [stage for stage in stages if stage["kind"] == first]
        if not matching:
            raise InputError(f'"{key}" sets a {first} stage, and this recipe has none.')
        table, path, full_key = matching[-1], rest, key
    else:
        table, path, full_key = document, [first, *rest], key

    for by_name in _TABLES_BY_NAME:
        if full_key.startswith(f"{by_name}."):
            name = full_key.removeprefix(f"{by_name}.")
            path, full_key = [*path[: -name.count(".") - 1], name], by_name
    if full_key not in valid_keys():
        raise InputError(f"Bad setting: {unknown_key(full_key)}")

    if full_key == "stages" or f"{full_key}." in dict(sections()):
        raise InputError(f'Bad setting: "{key}" is a table of settings. Set one of its keys.')

    for name in path[:-1]:
        table = table.setdefault(name, {})
        if not isinstance(table, dict):
            raise InputError(
                f'Bad setting: "{name}" was given a single value, and "{key}" a part of it.'
            )
    return table, path[-1]


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if key == "stages":
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, f"{key}.{name}".lstrip("."))
    else:
        yield key, value
