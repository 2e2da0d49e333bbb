"""Running the trials of a Study on Ray Tune, which stops those that fall behind."""

import io
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher
from ray.tune.search.hyperopt import HyperOptSearch

from regraft import clock
from regraft.errors import InputError, RegraftError
from regraft.events import Epoch, Event, listening
from regraft.recipe.space import Dimension
from regraft.search.study import DIED, MOST_AT_ONCE, Study, Trial

# Runs a trial, which emits its epochs, and sets its `merit`, `loss` and `kept`.
RunTrial = Callable[[Trial], None]

_KEPT_ONE_IN, _NEVER = 3, 100_000  # ASHA judges after 1, 3, 9… epochs, and ends none itself
MERIT = "merit"

_TRIES_FOR_SOMETHING_NEW = 1000


class StudySearcher(Searcher):
    """HyperOpt, told of earlier trials without running them, and never asked for one twice.

    `first` are the settings to begin with, if any. `changed` is called with each trial that did.
    """

    def __init__(
        self,
        study: Study,
        first: dict[str, Any] | None,
        seed: int,
        changed: Callable[[Trial], None],
    ) -> None:
        super().__init__(MERIT, "max")
        self._study, self._changed = study, changed
        self._live: dict[str, int] = {}  # by Ray's id, the index of a trial
        self._unfinished = [trial for trial in study.trials if trial.status == "running"]
        finished = [trial for trial in study.trials if trial.status != "running"]
        known = [trial.settings for trial in (*finished, *self._unfinished)]

        # HyperOpt's own 20 random starts would be the whole of most searches.
        random_starts = max(study.count // 3, 3) if study.method == "hyperopt" else sys.maxsize
        self._domains = {f"x{i}": _domain(d) for i, d in enumerate(study.space.values())}
        self._random = np.random.default_rng(seed)
        self._hyperopt = HyperOptSearch(
            dict(self._domains),
            MERIT,
            "max",
            points_to_evaluate=[*map(self._point, known or filter(None, [first]))] or None,
            n_initial_points=random_starts,
            random_state_seed=(seed + len(known)) % 2**32,
        )
        for trial in finished:
            self._hyperopt.suggest(f"earlier-{trial.number}")
            self._tell(f"earlier-{trial.number}", trial)

    def suggest(self, trial_id: str) -> Any:
        trials = self._study.trials
        if self._unfinished:
            self._hyperopt.suggest(trial_id)
            trial = self._unfinished.pop(0)
        elif len(trials) < self._study.count and (settings := self._new_settings(trial_id)):
            trials.append(trial := Trial(number=len(trials) + 1, settings=settings))
        else:
            return Searcher.FINISHED

        self._live[trial_id] = trial.number - 1
        self._changed(trial)
        return {"trial": trial.model_dump_json()}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._changed(self._updated(trial_id, result))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if trial_id not in self._live:
            return
        known = self._study.trials[self._live[trial_id]].status
        trial = self._updated(trial_id, result)
        if trial.status == "running":
            trial.status = "failed" if error else "stopped"
            trial.error = DIED if error else None
        del self._live[trial_id]
        self._tell(trial_id, trial)
        if trial.status != known:
            self._changed(trial)

    def save(self, checkpoint_path: str) -> None:
        """The Study is the only state, and unlike Ray's pickles it is safe to load."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def _updated(self, trial_id: str, result: dict[str, Any] | None) -> Trial:
        index = self._live[trial_id]
        if result and "trial" in result:
            self._study.trials[index] = Trial.model_validate_json(result["trial"])
        return self._study.trials[index]

    def _new_settings(self, trial_id: str) -> dict[str, Any] | None:
        """Random ones where HyperOpt repeats itself; None once a small space is covered."""
        point, tried = (
            self._hyperopt.suggest(trial_id) or {},
            [t.settings for t in self._study.trials],
        )
        for _ in range(_TRIES_FOR_SOMETHING_NEW):
            dimensions = enumerate(self._study.space.items())
            if (
                settings := {key: _value(d, point[f"x{i}"]) for i, (key, d) in dimensions}
            ) not in tried:
                return settings
            self._hyperopt.on_trial_complete(trial_id, error=True)
            point = {
                x: domain.sample(random_state=self._random) for x, domain in self._domains.items()
            }
        return None

    def _tell(self, trial_id: str, trial: Trial) -> None:
        self._hyperopt.on_trial_complete(trial_id, {MERIT: trial.merit}, error=trial.merit is None)

    def _point(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {
            f"x{i}": dimension.choice.index(settings[key]) if dimension.choice else settings[key]
            for i, (key, dimension) in enumerate(self._study.space.items())
        }


def _domain(dimension: Dimension) -> Any:
    """A choice is of an index, as its values may be lists."""
    if dimension.choice:
        return tune.choice(list(range(len(dimension.choice))))
    low, high = dimension.extremes
    if dimension.integer:
        return tune.uniform(low - 0.499, high + 0.499)  # HyperOpt's own integers have no order
    return tune.uniform(low, high) if dimension.uniform else tune.loguniform(low, high)


def _value(dimension: Dimension, drawn: Any) -> Any:
    if dimension.choice:
        return dimension.choice[drawn]
    low, high = dimension.extremes
    return round(drawn) if dimension.integer else min(max(float(f"{drawn:.3g}"), low), high)


@dataclass(frozen=True)
class Resources:
    """Of each trial."""

    cpus: float
    gpus: float
    at_once: int

    @classmethod
    def of(
        cls, machines: list[dict[str, float]], trials: int, cpus: float | None, gpus: float | None
    ) -> Resources:
        """A trial runs on one machine."""
        sizes = [(machine.get("CPU", 0), machine.get("GPU", 0)) for machine in machines]
        if gpus is None:
            gpus = min(max(has_gpus for _, has_gpus in sizes), 1)
        if cpus is None and gpus > 0:
            cpus = max(min((c * gpus // g for c, g in sizes if g), default=1), 1)
        elif cpus is None:
            share = sum(c for c, _ in sizes) // min(trials, MOST_AT_ONCE)
            cpus = max(min(share, max(c for c, _ in sizes)), 1)

        valid = cpus > 0 and gpus >= 0
        at_once = (
            sum(int(min(c / cpus, g / gpus if gpus else c / cpus)) for c, g in sizes)
            if valid
            else 0
        )
        if not at_once:
            most = max(sizes)
            raise InputError(
                f"A trial cannot have {cpus:g} CPUs and {gpus:g} GPUs: the largest machine has "
                f"{most[0]:g} and {most[1]:g}."
            )
        return cls(cpus, gpus, min(at_once, trials))


class _Deadline(tune.Stopper):
    """The search goes on past it only until there is a model to give."""

    def __init__(self, is_over: Callable[[], bool]) -> None:
        self._is_over = is_over

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._is_over()

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_trials(
    study: Study, searcher: StudySearcher, run: RunTrial, resources: Resources, deadline: float
) -> None:
    """Until `search` has its trials, or the budget's clock passes `deadline`."""
    trainable = tune.with_parameters(_trainable, run=run)
    # Even told to be silent, Tune prints a banner on stdout, which is for results.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        redirect_stdout(io.StringIO()),
    ):
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": resources.cpus, "gpu": resources.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=_scheduler(study),
                num_samples=-1,
                max_concurrent_trials=resources.at_once,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="search",
                storage_path=scratch,
                stop=_Deadline(lambda: clock.now() > deadline and study.best is not None),
                verbose=0,
            ),
        ).fit()


def _scheduler(study: Study) -> ASHAScheduler:
    """Told how earlier trials fared, so that a resumed search is as strict as it was."""
    scheduler: Any = ASHAScheduler("epoch", MERIT, "max", _NEVER, reduction_factor=_KEPT_ONE_IN)
    for trial in study.trials:
        if trial.status != "running":
            earlier = SimpleNamespace(trial_id=f"earlier-{trial.number}")
            scheduler.on_trial_add(None, earlier)
            for epoch in range(1, len(trial.merits) + 1):
                result = {"epoch": epoch, MERIT: max(trial.merits[:epoch])}
                scheduler.on_trial_result(None, earlier, result)
    return scheduler


def _trainable(config: dict[str, str], run: RunTrial) -> None:
    """Each report carries the whole Trial, with its best epoch's merit and not its last."""
    trial = Trial.model_validate_json(config["trial"])
    began, before = clock.now() - trial.seconds, trial.merits
    trial.merits = []

    def report(**progress: int) -> None:
        trial.seconds = round(clock.now() - began, 1)
        tune.report({MERIT: trial.merit or 0.0, "trial": trial.model_dump_json(), **progress})

    def on_event(event: Event) -> None:
        if isinstance(event, Epoch) and event.epoch and event.merit is not None:
            trial.merits = trial.merits or before[: event.epoch - 1]  # those before a checkpoint
            trial.merits.append(event.merit)
            trial.merit = max(trial.merits)
            report(epoch=len(trial.merits))

    try:
        with listening(on_event):
            run(trial)
        trial.status = "done"
    except Exception as error:  # whatever it is, the other trials go on
        trial.status, trial.merit = "failed", None
        trial.error = str(error) if isinstance(error, RegraftError) else repr(error)
    report()
