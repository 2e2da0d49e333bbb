"""`tune`: search settings on validation, and finish the best as an ordinary run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic_core import to_json

from regraft import clock, options
from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.flags import option
from regraft.options import Option, documented
from regraft.recipe.overrides import with_overrides
from regraft.runs import pipeline, run_folder
from regraft.runs.request import Request
from regraft.runs.run import Run
from regraft.runs.tuning import Search, Tuning
from regraft.search.ray_cluster import Cluster, check_installed
from regraft.search.space import read_space, space_for
from regraft.search.study import Method, Study
from regraft.storage import PathLike, remove

_TRIALS = 12


@documented
def tune(
    data: options.Data,
    *,
    out: options.Out = None,
    recipe: options.Recipe = None,
    space: Annotated[
        PathLike | Mapping[str, Any] | None,
        Option(
            "FILE",
            "The settings to search, as TOML. By default the recipe's own, or some around it.",
            "Or a mapping from recipe key to a list of choices, or to `uniform`, `log_uniform` or "
            "`integer` with two ends.",
        ),
    ] = None,
    trials: Annotated[int | None, Option("N", f"How many to run; {_TRIALS} by default.")] = None,
    budget: Annotated[
        float | str | None,
        Option("TIME", "Stop after this time, such as 30m, once one trial has finished."),
    ] = None,
    method: Annotated[Method | None, Option("NAME", "hyperopt, the default, or random.")] = None,
    model: options.Backbone = None,
    size: options.Size = None,
    epochs: options.Epochs = None,
    seed: options.Seed = None,
    metric: options.Metric = None,
    labels: options.Labels = None,
    group: options.Group = None,
    class_names: options.ClassNames = None,
    min_recall: options.MinRecall = None,
    min_accuracy: options.MinAccuracy = None,
    unsure_below: options.UnsureBelow = None,
    unknown_rate: options.UnknownRate = None,
    target: options.Target = None,
    settings: options.Settings = None,
    device: options.Device = None,
    address: Annotated[
        str | None,
        Option("HOST:PORT", "A Ray cluster to join. It must see the same files at the same paths."),
    ] = None,
    cpus_per_trial: Annotated[
        float | None, Option("N", "By default an equal share, for up to eight trials at once.")
    ] = None,
    gpus_per_trial: Annotated[
        float | None, Option("N", "By default 1, if there are any. Fractions share a GPU.")
    ] = None,
    resume: options.Resume = False,
    progress: bool = True,
) -> Tuning:
    """Search settings with Ray Tune, and keep the best model.

    It needs the `search` extra. The trials vary `recipe`, which is `finetune` by default.

    >>> space = {"train.lr": {"log_uniform": [1e-5, 1e-3]}, "train.batch_size": [16, 32]}
    >>> regraft.tune("photos/", space=space).best.settings  # doctest: +SKIP
    {'train.lr': 0.000132, 'train.batch_size': 16}
    """
    request = Request.of(tune, locals())
    if (trials is not None and trials < 1) or method not in (None, *get_args(Method)):
        raise InputError(
            f"{option('trials')} takes a number from 1 up, and {option('method')} is hyperopt or "
            "random."
        )
    asked, resumed = request.resolve(searching=True)
    seconds = with_overrides(asked, {"budget": budget or asked.budget}, option("budget")).budget
    if resumed:
        study = _resumed_study(resumed, space, trials, method)
    else:
        searched = space_for(asked, space, request.settings)
        study = Study(space=searched, method=method or "hyperopt", count=trials or _TRIALS)
    check_installed()
    if ":" in (device or ""):
        raise InputError(
            "Ray gives trials their GPUs. To choose among them, set CUDA_VISIBLE_DEVICES."
        )

    cluster = Cluster(address, cpus_per_trial, 0 if device in ("cpu", "mps") else gpus_per_trial)
    with showing_progress(progress):
        folder, _ = pipeline.run(request, search=Search(study, cluster, seconds, clock.now()))
    remove(folder / run_folder.TRIALS)
    study = Study.load(folder / run_folder.SEARCH)
    assert study.best
    return Tuning(Run(folder, request.module), study.best, study.trials)


def _resumed_study(
    folder: Path,
    space: PathLike | Mapping[str, Any] | None,
    trials: int | None,
    method: Method | None,
) -> Study:
    study, advice = Study.load(folder / run_folder.SEARCH), f"Choose another {option('out')}."
    is_other_space = space is not None and to_json(read_space(space)) != to_json(study.space)
    if is_other_space or method not in (None, study.method):
        raise InputError(f"{folder} was started with another space or method. {advice}")
    if run_folder.is_finished(folder) and (trials or 0) > study.count:
        raise InputError(
            f"{folder} has finished and been scored, so it takes no more trials. {advice}"
        )
    return study.resumed(trials)
