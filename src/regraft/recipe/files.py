"""Recipes on disk, and the presets that ship with the package."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from regraft.errors import InputError, did_you_mean
from regraft.recipe.schema import Recipe
from regraft.recipe.validation import validated
from regraft.storage import PathLike, read_text

_PRESETS = Path(__file__).with_name("presets")


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def recipe_text(name_or_file: PathLike) -> str:
    """The TOML of a preset, a recipe file or a run folder."""
    if name_or_file in preset_names():
        return read_text(_PRESETS / f"{name_or_file}.toml")

    path = Path(name_or_file)
    path = path / "recipe.toml" if path.is_dir() else path
    if not path.is_file():
        raise InputError(
            f'There is no preset or recipe file "{name_or_file}"'
            f"{did_you_mean(str(name_or_file), preset_names())}. "
            f"The presets are {', '.join(preset_names())}."
        )
    return read_text(path)


def read_recipe(name_or_file: PathLike) -> Recipe:
    document = read_toml(recipe_text(name_or_file), name_or_file)
    if not document:
        raise InputError(f"{name_or_file} is empty. `regraft recipes NAME` prints one to edit.")
    return validated(document, where=str(name_or_file))


def read_toml(text: str, source: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{source} is not valid TOML: {error}.") from None


def as_document(recipe: Recipe) -> dict[str, Any]:
    """Plain lists and dictionaries. TOML has no null, so what is unset is left out."""
    return recipe.model_dump(mode="json", exclude_none=True)


def as_toml(recipe: Recipe) -> str:
    return tomli_w.dumps(as_document(recipe))
