"""Turning a document into a Recipe, with errors that name the key and the remedy."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import ValidationError

from regraft.errors import InputError, did_you_mean
from regraft.recipe.schema import AnyStage, Recipe, Section

STAGE_KINDS: dict[str, type[Section]] = {stage().kind: stage for stage in get_args(AnyStage)}


def validated(document: Mapping[str, Any], where: str, called: str | None = None) -> Recipe:
    """An error starts with `where`, and names the key, or else what the user `called` it."""
    try:
        return Recipe.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{where}: {_explain(error.errors()[0], called)}") from None


def sections(
    section: type[Section] = Recipe, prefix: str = ""
) -> Iterator[tuple[str, type[Section]]]:
    """Each table of a recipe, with the prefix that its keys have in `--set`."""
    yield prefix, section
    for name, field in section.model_fields.items():
        for member in (field.annotation, *get_args(field.annotation)):
            if isinstance(member, type) and issubclass(member, Section):
                yield from sections(member, f"{prefix}{name}.")
    if section is Recipe:
        for kind, stage in STAGE_KINDS.items():
            yield from sections(stage, f"{kind}.")


def valid_keys() -> list[str]:
    return [prefix + name for prefix, section in sections() for name in section.model_fields]


def unknown_key(key: str) -> str:
    last = key.rpartition(".")[2].lower()
    namesakes = [valid for valid in valid_keys() if valid.rpartition(".")[2] == last]
    hint = did_you_mean(key, valid_keys()) or did_you_mean(f"train.{key}", valid_keys())
    if namesakes:
        hint = did_you_mean(key, namesakes) or f' (did you mean "{namesakes[0]}"?)'
    return f'there is no setting "{key}"{hint}. `regraft recipes --settings` lists them all.'


def _explain(problem: Mapping[str, Any], called: str | None) -> str:
    place = problem["loc"][2:] if problem["loc"][:1] == ("stages",) else problem["loc"]
    key = ".".join(str(part) for part in place)
    if problem["type"] == "extra_forbidden":
        return unknown_key(key)
    if problem["type"].startswith("union_tag"):
        kinds = " or ".join(f'kind = "{kind}"' for kind in STAGE_KINDS)
        return f"each of the [[stages]] needs {kinds}."

    while key and key not in valid_keys():  # drop list positions and the names of union members
        key = key.rpartition(".")[0]
    message = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], dict):
        return f"{message}."
    key = called or key or "stages"
    return f"{key} cannot be {problem['input']!r}: {message[0].lower()}{message[1:]}."
