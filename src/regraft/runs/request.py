"""Request: what the user asked for. The planner has yet to make its open choices."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from regraft.data.sources import Source
from regraft.errors import InputError
from regraft.flags import option, usage
from regraft.options import recipe_settings
from regraft.recipe import policy
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import Settings
from regraft.recipe.schema import Recipe
from regraft.runs.parent import Parent
from regraft.runs.run_folder import CATALOG, RECIPE, REQUEST, SEARCH, check_free, is_finished
from regraft.storage import PathLike

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Request:
    data: Source
    named: PathLike | Recipe | None  # the recipe, if the user gave one
    settings: Settings  # the options and `settings`, by recipe key
    out: Path | None
    resume: bool
    device: str | None
    module: nn.Module | None  # the user's own network
    splits_from: Path | None = None  # a run on the same images, whose splits this one shares

    @classmethod
    def of(cls, verb: Callable[..., object], arguments: Mapping[str, Any]) -> Request:
        """From the arguments that a public function was called with."""
        out, model, resume = arguments.get("out"), arguments.get("model"), arguments.get("resume")
        if resume and out is None:
            raise InputError(f"{option('resume')} needs {option('out')}, to say which run.")
        return cls(
            data=arguments["data"],
            named=arguments.get("recipe"),
            settings=recipe_settings(verb, arguments),
            out=None if out is None else Path(out).expanduser(),
            resume=bool(resume),
            device=arguments.get("device"),
            module=None if isinstance(model, str | os.PathLike) else model,
        )

    def resolve(self, searching: bool = False) -> tuple[Recipe, Path | None]:
        """The recipe to plan; or else the plan of the run to resume, and its folder."""
        if self.resume and self.out and (self.out / CATALOG).is_file():
            return self._resumed_recipe(self.out, searching), self.out
        if self.out:
            check_free(self.out, can_build_on=True)
        return self.recipe(trains=searching), None

    def recipe(self, trains: bool = False) -> Recipe:
        """The named recipe, or else the one that suits the settings, with those applied."""
        if self.named is not None:
            recipe = policy.named_recipe(self.named, self.settings)
        elif parent := self.settings.get("start_from"):
            recipe = policy.continued_recipe(Parent.at(parent).network, self.settings, trains)
        else:
            return policy.default_recipe(self.settings, trains)

        if recipe.start_from and not recipe.model.name:
            return policy.on_network_of(Parent.at(recipe.start_from).network, recipe)
        return recipe

    def _resumed_recipe(self, folder: Path, searching: bool) -> Recipe:
        if (folder / SEARCH).is_file() != searching:
            other = "fit" if searching else "tune"
            raise InputError(f"{folder} was begun by `regraft {other}`. Resume it with that.")

        stored = read_recipe(folder / RECIPE), read_recipe(folder / REQUEST)
        plan, changed = policy.resumed_recipe(*stored, self.named, self.settings)
        if changed:
            advice = usage(start_from=folder) if is_finished(folder) else f"another {option('out')}"
            raise InputError(
                f"{folder} was started with other settings ({', '.join(changed[:5])}), and "
                f"{option('resume')} continues a run as it was. For new ones, use {advice}."
            )
        return plan
