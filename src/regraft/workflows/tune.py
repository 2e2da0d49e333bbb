"""`tune`: search settings on validation, and finish the best as an ordinary run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from pydantic_core import to_json

from regraft import clock
from regraft.data.listing import Listing, Split
from regraft.data.parallel import cores
from regraft.data.sources import Source
from regraft.data.splits import usual_choice_fraction
from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.events import Note, emit, listening
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import Settings, overridden
from regraft.recipe.schema import Recipe
from regraft.scoring.metrics import MetricName
from regraft.search.cluster import check_installed
from regraft.search.spaces import read_space, space_for
from regraft.search.trials import DIED, MOST_AT_ONCE, Method, Search, Trial
from regraft.storage import PathLike
from regraft.workflows import outputs
from regraft.workflows.conduct import begun
from regraft.workflows.prepare import (
    Prepared,
    check_unchanged,
    prepare,
    read_named,
    with_test_split,
)
from regraft.workflows.reporting import Stopwatch
from regraft.workflows.request import Request, data_settings, name_and_module
from regraft.workflows.run import Run
from regraft.workflows.searching import carry_out_trials, finish_best

if TYPE_CHECKING:
    from torch import nn

_TRIALS = 12
_TRIALS_IN_A_BUDGET = 5  # whole ones; as most are stopped early, more than twice as many begin
_FINISHING_SHARE = 0.1  # of a budget, for scoring the best and its report


@dataclass(frozen=True)
class Tuning:
    """What `regraft.tune` returns. `run` is the best trial's, scored once on held-out images."""

    run: Run
    best: Trial
    trials: list[Trial]


def tune(
    data: Source,
    *,
    out: PathLike | None = None,
    recipe: PathLike | Recipe | None = None,
    space: PathLike | Mapping[str, Any] | None = None,
    trials: int | None = None,
    budget: float | str | None = None,
    method: Method | None = None,
    model: "PathLike | nn.Module | None" = None,
    size: int | str | tuple[int, int] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    metric: MetricName | None = None,
    labels: str | None = None,
    group: str | None = None,
    class_names: PathLike | None = None,
    settings: Settings | None = None,
    device: str | None = None,
    address: str | None = None,
    cpus_per_trial: float | None = None,
    gpus_per_trial: float | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Tuning:
    """Search settings with Ray Tune. Needs the `search` extra. Other options are as in `fit`.

    Args:
        recipe: What the trials vary. By default `finetune`.
        space: A TOML file or a mapping, from recipe key to a list of choices or to `uniform`,
            `log_uniform` or `integer` with two ends. By default the recipe's own, or one around it.
        trials: How many to run; 12 by default.
        budget: No trial goes on past this time, once one has finished.
        method: `hyperopt`, the default, or `random`.
        address: A Ray cluster to join. Its machines must see DATA and `out` at the same paths.
        cpus_per_trial: By default, an equal share for up to eight trials at once.
        gpus_per_trial: By default one, if there are any. Fractions share a GPU.

    >>> space = {"train.lr": {"log_uniform": [1e-5, 1e-3]}, "train.batch_size": [16, 32]}
    >>> regraft.tune("photos/", space=space).best.settings  # doctest: +SKIP
    {'train.lr': 0.000132, 'train.batch_size': 16}
    """
    began, (name, module) = clock.now(), name_and_module(model)
    shortcuts = {"model.name": name, "input.size": size, "train.epochs": epochs, "seed": seed}
    shortcuts |= {"metric": metric, **data_settings(labels, group, class_names)}
    request = Request.of(recipe, shortcuts, settings, out, resume)
    asked, begun_in = request.resolved(searching=True)
    seconds = overridden(asked, {"budget": budget or asked.budget}).budget
    search = _search(asked, request, begun_in, space, trials, method)
    check_installed()
    if ":" in (device or ""):
        raise InputError(
            "Ray gives trials their GPUs. To choose among them, set CUDA_VISIBLE_DEVICES."
        )

    with showing_progress(progress), listening(stopwatch := Stopwatch()):
        if begun_in and outputs.is_finished(begun_in):
            check_unchanged(data, asked, begun_in)
            emit(Note(f"{begun_in} has finished already."))
            return _tuning(begun_in, module)

        prepared = _prepare(data, asked, seconds, device, module, begun_in)
        folder = request.folder or outputs.numbered_folder(
            f"{prepared.space.catalog.listing.name}-tune"
        )
        with begun(prepared, folder, search, resuming=begun_in is not None):
            deadline = began + (1 - _FINISHING_SHARE) * seconds if seconds else math.inf
            gpus = 0 if device in ("cpu", "mps") else gpus_per_trial
            carry_out_trials(search, prepared, folder, deadline, address, cpus_per_trial, gpus)
            finish_best(search, prepared, folder, stopwatch)
    return _tuning(folder, module)


def _search(
    recipe: Recipe,
    request: Request,
    begun_in: Path | None,
    space: PathLike | Mapping[str, Any] | None,
    count: int | None,
    method: Method | None,
) -> Search:
    if (count is not None and count < 1) or method not in (None, *get_args(Method)):
        raise InputError("--trials takes a number from 1 up, and --method is hyperopt or random.")
    if not begun_in:
        searched = space_for(recipe, space, request.settings)
        return Search(space=searched, method=method or "hyperopt", count=count or _TRIALS)

    search = Search.load(begun_in / outputs.SEARCH)
    is_other_space = space is not None and to_json(read_space(space)) != to_json(search.space)
    if is_other_space or method not in (None, search.method):
        raise InputError(
            f"{begun_in} was started with another space or method. Choose another --out."
        )
    if outputs.is_finished(begun_in) and (count or 0) > search.count:
        raise InputError(
            f"{begun_in} has finished and been scored, so it takes no more trials. Choose another "
            "--out."
        )
    search.count = count or search.count
    for trial in search.trials:
        if trial.error == DIED:  # no fault of its settings
            trial.status, trial.error = "running", None
    return search


def _prepare(
    data: Source,
    recipe: Recipe,
    seconds: float | None,
    device: str | None,
    module: "nn.Module | None",
    begun_in: Path | None,
) -> Prepared:
    if begun_in:
        prepared = prepare(data, recipe, device, module, begun_in)
        return replace(prepared, request=read_recipe(begun_in / outputs.REQUEST))

    listing = read_named(data, recipe.data)
    planned = _with_splits(recipe, listing).changed(budget=None)
    if seconds and not (module or recipe.input.size):
        planned = _sized_for(seconds, planned, listing, device)
    prepared = prepare(listing, planned, device, module)
    if not len(prepared.space.catalog.choice_rows):
        raise InputError(
            f"{listing.name} has too few images or groups to set some aside to rank trials on."
        )
    return replace(prepared, request=recipe)


def _with_splits(recipe: Recipe, listing: Listing) -> Recipe:
    """Trials need images to be ranked on, and the winner others to be scored on."""
    data = with_test_split(recipe, listing).data
    training = min(int((listing.splits <= Split.TRAIN).sum()), data.limit or len(listing))
    data = data.changed(choice_fraction=data.choice_fraction or usual_choice_fraction(training))
    return recipe.changed(data=data, search={}, plan_stages=False)


def _sized_for(seconds: float, recipe: Recipe, listing: Listing, device: str | None) -> Recipe:
    """With the budget of one trial, as if it had the whole device. It leaves no image out."""
    from regraft.training.devices import choose_device

    sharing = 1 if choose_device(device).accelerated else min(cores(), MOST_AT_ONCE)
    data = recipe.data.changed(limit=recipe.data.limit or len(listing))
    return recipe.changed(budget=seconds / _TRIALS_IN_A_BUDGET / sharing, data=data)


def _tuning(folder: Path, module: "nn.Module | None") -> Tuning:
    search = Search.load(folder / outputs.SEARCH)
    assert search.best
    return Tuning(Run(folder, module), search.best, search.trials)
