"""A search: trials in the place of a run's training and calibrating."""

import math
import os
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from regraft import clock
from regraft.data.catalog import Catalog
from regraft.data.listing import Listing
from regraft.data.splits import with_choice_fraction, with_test_fraction
from regraft.errors import InputError, RegraftError
from regraft.events import LiveTable, Note, emit
from regraft.flags import names_flags, naming_flags, setting, usage
from regraft.parallel import cores
from regraft.recipe.files import as_toml, read_recipe
from regraft.recipe.overrides import setting_of, with_overrides
from regraft.recipe.plan import Plan
from regraft.recipe.schema import Recipe
from regraft.runs import run_folder, steps
from regraft.runs.run import Run
from regraft.search.ray_cluster import Cluster, ray_at
from regraft.search.study import MOST_AT_ONCE, Study, Trial, as_table, shown_merit
from regraft.storage import atomic_write, write_text

if TYPE_CHECKING:
    from torch import nn

    from regraft.runtime.devices import Device
    from regraft.training.context import Context
    from regraft.training.stages import Outcome

_TRIALS_IN_A_BUDGET = 5  # whole ones; as most are stopped early, more than twice as many begin
_FINISHING_SHARE = 0.1  # of a budget, for scoring the best and its report


@dataclass(frozen=True)
class Tuning:
    """What `regraft.tune` returns. `run` is the best trial's, scored once on held-out images."""

    run: Run
    best: Trial
    trials: list[Trial]


@dataclass(frozen=True)
class Search:
    """What `pipeline.run` is given to make its run a search."""

    study: Study
    cluster: Cluster
    seconds: float | None  # the whole budget
    began: float

    def suited(self, recipe: Recipe, listing: Listing, device: Device) -> Recipe:
        """With images to rank trials on, others to score the winner on, and a size that fits."""
        from regraft.planning.planner import make_draft

        if recipe.data.unlabelled:
            without = setting("data.unlabelled", "none")
            raise InputError(f"A search cannot use unlabelled images. Add {without}.")
        recipe = with_choice_fraction(with_test_fraction(recipe, listing), listing)
        recipe = recipe.changed(search={}, plan_stages=False, budget=None)
        if not self.seconds or recipe.input.size or recipe.model.name == "custom":
            return recipe

        sharing = 1 if device.accelerated else min(cores(), MOST_AT_ONCE)
        every_image = recipe.data.changed(limit=recipe.data.limit or len(listing))
        one = recipe.changed(budget=self.seconds / _TRIALS_IN_A_BUDGET / sharing, data=every_image)
        sized = make_draft(one, listing, device, clock.now()).plan
        return with_overrides(
            recipe, {"model.name": sized.model.name, "input.size": sized.input.size}
        )

    def run(
        self, context: Context, folder: Path, module: nn.Module | None, weights: Path | None
    ) -> tuple[Outcome, Context]:
        """Run the trials. Gives the best one's model, and its own Context."""
        deadline = self.began + (1 - _FINISHING_SHARE) * (self.seconds or math.inf)
        _run_trials(self.study, self.cluster, deadline, context, folder, module, weights)
        return _adopt_best(self.study, context, folder, module)


@dataclass(frozen=True)
class TrialRunner:
    """One trial, as a Ray worker runs it. It never reads a held-out image."""

    recipe: Recipe
    catalog: Catalog
    device: str
    module: nn.Module | None
    weights: Path | None
    search_folder: Path
    working_folder: Path  # that relative paths start from; Ray gives a worker another
    on_command_line: bool

    def __call__(self, trial: Trial) -> None:
        os.chdir(self.working_folder)
        folder, catalog = _trial_folder(self.search_folder, trial), self.catalog
        with naming_flags(self.on_command_line):
            recipe = with_overrides(self.recipe, trial.settings)
            device = steps.open_device(self.device, recipe)
            draft, backbone = steps.draft(recipe, catalog.listing, device, self.module, clock.now())
            model, context = steps.build_model(draft.plan, backbone, catalog, device, self.weights)
            write_text(folder / run_folder.RECIPE, as_toml(context.plan))

            outcome = steps.train(model, context, folder, each_epoch=False)
            outcome = steps.calibrate(outcome, context)
            steps.save(outcome, context, folder)

        assert outcome.validation
        if outcome.unseen:
            run_folder.write_scores(folder / run_folder.UNSEEN, outcome.unseen)
        trial.merit, trial.loss = context.merit(outcome.validation), outcome.validation.loss
        trial.kept = outcome.note


def _run_trials(
    study: Study,
    cluster: Cluster,
    deadline: float,
    context: Context,
    folder: Path,
    module: nn.Module | None,
    weights: Path | None,
) -> None:
    recipe: Recipe = context.plan
    if study.space.keys() & {"model.name", "input.channels"}:  # which these follow from
        asked = read_recipe(folder / run_folder.REQUEST)
        derived = "input.mean", "input.std", "input.interpolation"
        recipe = with_overrides(recipe, {key: setting_of(asked, key) for key in derived})
    own = {key: setting_of(recipe, key) for key in study.space}
    first = own if all(study.space[key].holds(value) for key, value in own.items()) else None

    with ray_at(cluster.address) as machines:
        from regraft.search.ray_tuner import Resources, StudySearcher, run_trials

        # Ray also counts a GPU that torch cannot use, and takes Apple's for one of NVIDIA's.
        may_have_cuda = context.device.where.type == "cuda" or cluster.address
        gpus = cluster.gpus if may_have_cuda or cluster.gpus is not None else 0
        each = Resources.of(machines, study.count, cluster.cpus, gpus)
        keys = ", ".join(study.space)
        emit(Note(f"Searching {keys}: {study.count} trials, {each.at_once} at a time."))
        device = "auto" if each.gpus else context.device.where.type.replace("cuda", "cpu")
        runner = TrialRunner(
            recipe, context.catalog, device, module, weights, folder, Path.cwd(), names_flags()
        )
        record = partial(_record, study, folder, context.plan.metric)
        searcher = StudySearcher(study, first, recipe.seed, record)
        try:
            run_trials(study, searcher, runner, each, deadline)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Stopped. To go on, run it again with {usage(out=folder, resume=True)}."
            ) from None

    cut_short = [trial for trial in study.trials if trial.status == "running"]
    for trial in cut_short:
        trial.status = "stopped"
    study.save(folder / run_folder.SEARCH)
    if clock.now() > deadline and (cut_short or len(study.trials) < study.count):
        emit(Note(f"The budget is spent, after {len(study.trials)} of {study.count} trials."))


def _record(study: Study, folder: Path, metric: str, trial: Trial) -> None:
    """Save and show the study. Of the trials that have ended, only the best keeps its files."""
    study.save(folder / run_folder.SEARCH)
    emit(LiveTable(*as_table(study.trials, metric)))
    if trial.status == "running":
        return

    settings = ", ".join(map("=".join, zip(trial.settings, trial.shown_settings, strict=True)))
    outcome = trial.error or f"{metric.replace('_', ' ')} {shown_merit(trial.merit, metric)}"
    emit(Note(f"Trial {trial.number} {trial.status} ({settings}): {outcome}"))
    for ended in study.trials:
        if ended.status != "running" and ended is not study.best:
            shutil.rmtree(_trial_folder(folder, ended), ignore_errors=True)


def _adopt_best(
    study: Study, context: Context, folder: Path, module: nn.Module | None
) -> tuple[Outcome, Context]:
    """Load the best trial's model, and make its history and plan those of the run."""
    from regraft.networks.modelfile import load_classifier
    from regraft.training.context import Context
    from regraft.training.stages import Outcome

    if (best := study.best) is None:
        errors = [trial.error for trial in study.trials if trial.error]
        raise RegraftError(f"No trial finished. {errors[0] if errors else ''}".strip())
    source, catalog = _trial_folder(folder, best), context.catalog
    for name in (run_folder.HISTORY, run_folder.RECIPE):
        with atomic_write(folder / name) as scratch:
            shutil.copyfile(source / name, scratch)

    unseen = run_folder.read_unseen(source, catalog.task)
    outcome = Outcome(load_classifier(source / run_folder.MODEL, module), best.kept, unseen, None)
    return outcome, Context.of(Plan.of(read_recipe(folder)), catalog, context.device)


def _trial_folder(search_folder: Path, trial: Trial) -> Path:
    return search_folder / run_folder.TRIALS / str(trial.number)
