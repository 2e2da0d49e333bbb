"""One trial of a search, as a Ray worker runs it."""

import os
from dataclasses import dataclass
from pathlib import Path

from regraft.data.catalog import Catalog
from regraft.recipe.files import as_toml
from regraft.recipe.overrides import overridden
from regraft.recipe.schema import Recipe
from regraft.search.trials import Trial
from regraft.storage import write_text
from regraft.workflows import outputs
from regraft.workflows.conduct import train
from regraft.workflows.prepare import Origin, set_up


def trial_folder(search_folder: Path, trial: Trial) -> Path:
    return search_folder / outputs.TRIALS / str(trial.number)


@dataclass(frozen=True)
class TrialRunner:
    """What the trials of a search have in common. They never read a held-out image."""

    recipe: Recipe
    catalog: Catalog
    origin: Origin
    device: str
    folder: Path
    working_folder: Path  # that relative paths start from; Ray gives a worker another

    def __call__(self, trial: Trial) -> None:
        from regraft.training.devices import choose_device

        os.chdir(self.working_folder)
        folder, recipe = trial_folder(self.folder, trial), overridden(self.recipe, trial.settings)
        space, start = set_up(recipe, self.catalog, choose_device(self.device), self.origin)
        write_text(folder / outputs.RECIPE, as_toml(space.recipe))

        outcome = train(start, space, folder, each_epoch=False)
        assert outcome.on_choice_rows
        if outcome.unseen:
            outputs.write_scores(folder / outputs.UNSEEN, outcome.unseen)
        trial.merit, trial.loss = space.merit(outcome.on_choice_rows), outcome.on_choice_rows.loss
        trial.kept = outcome.kept
