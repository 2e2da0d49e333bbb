"""Which space a search covers: the user's, the recipe's own, or one around its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from regraft.errors import InputError
from regraft.flags import option
from regraft.recipe.files import read_toml
from regraft.recipe.overrides import Settings, overlap, with_overrides
from regraft.recipe.schema import Recipe, Train
from regraft.recipe.space import Space
from regraft.recipe.validation import validated
from regraft.storage import PathLike, read_text

# These decide the images, their splits or the ranking, or are for the search as a whole.
_FIXED = ("data", "seed", "metric", "start_from", "search", "plan_stages")
_LIMITS = ("budget", "max_megabytes", "max_milliseconds")


def space_for(recipe: Recipe, given: PathLike | Mapping[str, Any] | None, fixed: Settings) -> Space:
    """A setting that the user has `fixed` is not searched."""
    space = recipe.search or _around(recipe) if given is None else read_space(given)
    both = [key for key in space if any(overlap(recipe, key, other) for other in fixed)]
    if both and given is not None:
        raise InputError(f'"{both[0]}" is both in the space and set to one value. Drop one.')
    space = {key: dimension for key, dimension in space.items() if key not in both}
    if not space:
        raise InputError(
            f"There is nothing to search. Give {option('space')} a file with some keys."
        )

    for key, dimension in space.items():
        if key.partition(".")[0] in (*_FIXED, *_LIMITS):
            raise InputError(f'"{key}" cannot be searched: trials must share it to be comparable.')
        for value in dimension.extremes:
            with_overrides(recipe, {key: value})
    return space


def read_space(given: PathLike | Mapping[str, Any]) -> Space:
    """A file may have the keys alone, or be a recipe with a `[search]` table."""
    if isinstance(given, Mapping):
        return validated({"search": given}, "space").search
    document = read_toml(read_text(Path(given).expanduser()), given)
    return validated({"search": document.get("search", document)}, str(given)).search


def _around(recipe: Recipe) -> Space:
    stages = [stage for stage in recipe.stages if isinstance(stage, Train)]
    if not stages:
        return read_space(
            {
                "input.fit": ["stretch", "pad", "crop"],
                "input.interpolation": ["bilinear", "bicubic"],
            }
        )

    stage = stages[-1]
    rate = Train().lr if stage.lr == "find" else stage.lr
    space: dict[str, Any] = {
        "train.lr": {"log_uniform": [float(f"{float(rate) * f:.3g}") for f in (0.2, 8)]},
        "train.label_smoothing": sorted({0.0, 0.1, stage.label_smoothing}),
    }
    if stage.weight_decay:
        ends = [float(f"{stage.weight_decay * f:.3g}") for f in (0.1, 3)]
        space["train.weight_decay"] = {"log_uniform": ends}
    if stage.layer_decay < 1:
        space["train.layer_decay"] = {"uniform": [min(stage.layer_decay, 0.6), 1.0]}
    if stage.schedule == "constant":
        space["train.schedule"] = ["constant", "cosine"]
    return read_space(space)
