"""`recipes`: the presets."""

from dataclasses import dataclass
from typing import Annotated

from regraft.options import Option, documented
from regraft.recipe.files import preset_names, read_recipe, recipe_text
from regraft.storage import PathLike


@dataclass(frozen=True)
class RecipeInfo:
    name: str
    description: str
    toml: str


@documented
def recipes(
    name: Annotated[PathLike | None, Option("[NAME]", "A preset, recipe file or run.")] = None,
) -> list[RecipeInfo]:
    """List the presets, or give one recipe as TOML to edit."""
    names = preset_names() if name is None else [name]
    return [RecipeInfo(str(n), read_recipe(n).description, recipe_text(n)) for n in names]
