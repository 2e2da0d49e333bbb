"""The searcher that Ray Tune asks for settings and tells results. It keeps the Search current."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from ray import tune
from ray.tune.search import Searcher
from ray.tune.search.hyperopt import HyperOptSearch

from regraft.recipe.space import Dimension
from regraft.search.trials import DIED, Search, Trial

MERIT = "merit"

_TRIES_FOR_SOMETHING_NEW = 1000


class Suggesting(Searcher):
    """HyperOpt, told of earlier trials without running them, and never asked for one twice.

    `first` are the settings to begin with, if any. `changed` is called with each trial that did.
    """

    def __init__(
        self,
        search: Search,
        first: dict[str, Any] | None,
        seed: int,
        changed: Callable[[Trial], None],
    ) -> None:
        super().__init__(MERIT, "max")
        self._search, self._changed = search, changed
        self._live: dict[str, int] = {}  # by Ray's id, the index of a trial
        self._unfinished = [trial for trial in search.trials if trial.status == "running"]
        finished = [trial for trial in search.trials if trial.status != "running"]
        known = [trial.settings for trial in (*finished, *self._unfinished)]

        # HyperOpt's own 20 random starts would be the whole of most searches.
        random_starts = max(search.count // 3, 3) if search.method == "hyperopt" else sys.maxsize
        self._domains = {f"x{i}": _domain(d) for i, d in enumerate(search.space.values())}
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
        trials = self._search.trials
        if self._unfinished:
            self._hyperopt.suggest(trial_id)
            trial = self._unfinished.pop(0)
        elif len(trials) < self._search.count and (settings := self._new_settings(trial_id)):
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
        known = self._search.trials[self._live[trial_id]].status
        trial = self._updated(trial_id, result)
        if trial.status == "running":
            trial.status = "failed" if error else "stopped"
            trial.error = DIED if error else None
        del self._live[trial_id]
        self._tell(trial_id, trial)
        if trial.status != known:
            self._changed(trial)

    def save(self, checkpoint_path: str) -> None:
        """The Search is the only state, and unlike Ray's pickles it is safe to load."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def _updated(self, trial_id: str, result: dict[str, Any] | None) -> Trial:
        index = self._live[trial_id]
        if result and "trial" in result:
            self._search.trials[index] = Trial.model_validate_json(result["trial"])
        return self._search.trials[index]

    def _new_settings(self, trial_id: str) -> dict[str, Any] | None:
        """Random ones where HyperOpt repeats itself; None once a small space is covered."""
        point, tried = (
            self._hyperopt.suggest(trial_id) or {},
            [t.settings for t in self._search.trials],
        )
        for _ in range(_TRIES_FOR_SOMETHING_NEW):
            dimensions = enumerate(self._search.space.items())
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
            for i, (key, dimension) in enumerate(self._search.space.items())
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
