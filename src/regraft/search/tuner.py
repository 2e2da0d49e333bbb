"""Running the trials of a Search on Ray Tune, which stops those that fall behind."""

import io
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from regraft.errors import InputError, RegraftError
from regraft.events import Epoch, Event, listening
from regraft.search.suggesting import MERIT, Suggesting
from regraft.search.trials import Search, Trial

# Runs a trial, which emits its epochs, and sets its `merit`, `loss` and `kept`.
RunTrial = Callable[[Trial], None]

_KEPT_ONE_IN, _NEVER = 3, 100_000  # ASHA judges after 1, 3, 9… epochs, and ends none itself
_MOST_AT_ONCE = 8  # by default: HyperOpt learns nothing from trials that are still running


@dataclass(frozen=True)
class Resources:
    """Of each trial."""

    cpus: float
    gpus: float
    at_once: int

    @classmethod
    def of(
        cls, there: dict[str, float], trials: int, cpus: float | None, gpus: float | None
    ) -> "Resources":
        all_cpus, all_gpus = there.get("CPU", 0), there.get("GPU", 0)
        gpus = min(all_gpus, 1) if gpus is None else gpus
        slots = int(all_gpus / gpus) if gpus > 0 else min(trials, _MOST_AT_ONCE)
        cpus = max(all_cpus // max(slots, 1), 1) if cpus is None else cpus
        if not (0 < cpus <= all_cpus and 0 <= gpus <= all_gpus):
            raise InputError(
                f"A trial cannot have {cpus:g} CPUs and {gpus:g} GPUs: there are {all_cpus:g} and "
                f"{all_gpus:g}."
            )
        return cls(cpus, gpus, min(int(all_cpus / cpus), slots if gpus else trials))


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
    search: Search, searcher: Suggesting, run: RunTrial, resources: Resources, deadline: float
) -> None:
    """Until `search` has its trials, or the monotonic clock passes `deadline`."""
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
                scheduler=_scheduler(search),
                num_samples=-1,
                max_concurrent_trials=resources.at_once,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="search",
                storage_path=scratch,
                stop=_Deadline(lambda: time.monotonic() > deadline and search.best is not None),
                verbose=0,
            ),
        ).fit()


def _scheduler(search: Search) -> ASHAScheduler:
    """Told how earlier trials fared, so that a resumed search is as strict as it was."""
    scheduler: Any = ASHAScheduler("epoch", MERIT, "max", _NEVER, reduction_factor=_KEPT_ONE_IN)
    for trial in search.trials:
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
    began, before = time.monotonic() - trial.seconds, trial.merits
    trial.merits = []

    def report(**progress: int) -> None:
        trial.seconds = round(time.monotonic() - began, 1)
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
