"""The trials of a prepared search, and making a run of the best."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from regraft import clock
from regraft.errors import RegraftError
from regraft.events import Board, Note, emit
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import overridden, setting_of
from regraft.scoring.scores import Role
from regraft.search.cluster import ray_at
from regraft.search.trials import Search, Trial, as_table, shown_merit
from regraft.storage import remove, whole
from regraft.workflows import outputs
from regraft.workflows.conduct import finish
from regraft.workflows.prepare import Prepared
from regraft.workflows.reporting import Stopwatch
from regraft.workflows.trial import TrialRunner, trial_folder


def carry_out_trials(
    search: Search,
    prepared: Prepared,
    folder: Path,
    deadline: float,
    address: str | None,
    cpus: float | None,
    gpus: float | None,
) -> None:
    recipe, device = prepared.space.recipe, prepared.space.device.where.type
    if search.space.keys() & {"model.name", "input.channels"}:  # which these follow from
        derived = "input.mean", "input.std", "input.interpolation"
        recipe = overridden(recipe, {key: setting_of(prepared.request, key) for key in derived})
    own = {key: setting_of(recipe, key) for key in search.space}
    first = own if all(search.space[key].holds(value) for key, value in own.items()) else None

    with ray_at(address) as there:
        from regraft.search.suggesting import Suggesting
        from regraft.search.tuner import Resources, run_trials

        each = Resources.of(there, search.count, cpus, gpus)
        keys = ", ".join(search.space)
        emit(Note(f"Searching {keys}: {search.count} trials, {each.at_once} at a time."))
        device = "cuda" if each.gpus else device.replace("cuda", "cpu")
        runner = TrialRunner(
            recipe, prepared.space.catalog, prepared.origin, device, folder, Path.cwd()
        )
        record = partial(_record, search, folder, str(recipe.metric))
        searcher = Suggesting(search, first, recipe.seed, record)
        try:
            run_trials(search, searcher, runner, each, deadline)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Stopped. To go on, repeat the command with --out {folder} --resume."
            ) from None

    cut_short = [trial for trial in search.trials if trial.status == "running"]
    for trial in cut_short:
        trial.status = "stopped"
    search.save(folder / outputs.SEARCH)
    if clock.now() > deadline and (cut_short or len(search.trials) < search.count):
        emit(Note(f"The budget is spent, after {len(search.trials)} of {search.count} trials."))


def _record(search: Search, folder: Path, metric: str, trial: Trial) -> None:
    """Save and show the search. Of the trials that have ended, only the best keeps its files."""
    search.save(folder / outputs.SEARCH)
    emit(Board(*as_table(search.trials, metric)))
    if trial.status == "running":
        return

    settings = ", ".join(map("=".join, zip(trial.settings, trial.shown_settings, strict=True)))
    outcome = trial.error or f"{metric.replace('_', ' ')} {shown_merit(trial.merit, metric)}"
    emit(Note(f"Trial {trial.number} {trial.status} ({settings}): {outcome}"))
    for ended in search.trials:
        if ended.status != "running" and ended is not search.best:
            shutil.rmtree(trial_folder(folder, ended), ignore_errors=True)


def finish_best(search: Search, prepared: Prepared, folder: Path, stopwatch: Stopwatch) -> None:
    from regraft.networks.modelfile import load_classifier
    from regraft.training.stages import Outcome
    from regraft.training.workspace import Workspace

    if (best := search.best) is None:
        errors = [trial.error for trial in search.trials if trial.error]
        raise RegraftError(f"No trial finished. {errors[0] if errors else ''}".strip())
    source, catalog = trial_folder(folder, best), prepared.space.catalog
    for name in (outputs.MODEL, outputs.HISTORY, outputs.RECIPE):
        with whole(folder / name) as scratch:
            shutil.copyfile(source / name, scratch)

    recipe, unseen = read_recipe(folder), None
    if (source / outputs.UNSEEN).is_file():
        unseen = outputs.read_scores(source / outputs.UNSEEN, catalog.task, Role.USED_FOR_CHOICES)
    device = replace(prepared.space.device, precision=recipe.precision or "fp32")
    outcome = Outcome(
        load_classifier(folder / outputs.MODEL, prepared.origin.module), best.kept, unseen, None
    )
    prepared = replace(prepared, space=Workspace.of(recipe, catalog, device))
    finish(prepared, outcome, folder, stopwatch, search.trials)
    remove(folder / outputs.TRIALS)
