"""Running the trials of a Search on Ray Tune, which stops those that fall behind."""

import io
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from regraft import clock
from regraft.errors import InputError, RegraftError
from regraft.events import Epoch, Event, listening
from regraft.search.suggesting import MERIT, Suggesting
from regraft.search.trials import MOST_AT_ONCE, Search, Trial

# Runs a trial, which emits its epochs, and sets its `merit`, `loss` and `kept`.
RunTrial = Callable[[Trial], None]

_KEPT_ONE_IN, _NEVER = 3, 100_000  # ASHA judges after 1, 3, 9… epochs, and ends none itself


@dataclass(frozen=True)
class Resources:
    """Of each trial."""

    cpus: float
    gpus: float
    at_once: int

    @classmethod
    def of(
        cls, machines: list[dict[str, float]], trials: int, cpus: float | None, gpus: float | None
    ) -> "Resources":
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
    search: Search, searcher: Suggesting, run: RunTrial, resources: Resources, deadline: float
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
                scheduler=_scheduler(search),
                num_samples=-1,
                max_concurrent_trials=resources.at_once,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="search",
                storage_path=scratch,
                stop=_Deadline(lambda: clock.now() > deadline and search.best is not None),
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
