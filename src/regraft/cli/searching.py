"""The commands that try several models."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Exit

import regraft
from regraft.cli import options
from regraft.cli.options import option
from regraft.cli.output import print_json, show
from regraft.cli.training import print_run
from regraft.display.text import plain, table


def tune(
    data: options.Data,
    out: options.Out = None,
    recipe: options.Recipe = None,
    space: Annotated[
        str | None, option("--space", "FILE", "The settings to search, as TOML.")
    ] = None,
    trials: Annotated[
        int | None, option("--trials", "N", "How many to run; 12 by default.")
    ] = None,
    budget: options.Budget = None,
    method: Annotated[
        Literal["hyperopt", "random"] | None, option("--method", "NAME", "hyperopt or random.")
    ] = None,
    model: options.Backbone = None,
    size: options.Size = None,
    epochs: options.Epochs = None,
    settings: options.Set = None,
    seed: options.Seed = None,
    metric: options.Metric = None,
    labels: options.Labels = None,
    group: options.Group = None,
    class_names: options.ClassNames = None,
    device: options.Device = None,
    address: Annotated[
        str | None, option("--address", "HOST:PORT", "A Ray cluster to join.")
    ] = None,
    cpus_per_trial: Annotated[
        float | None, option("--cpus-per-trial", "N", "By default an equal share.")
    ] = None,
    gpus_per_trial: Annotated[
        float | None, option("--gpus-per-trial", "N", "By default 1, if there are any.")
    ] = None,
    resume: options.Resume = False,
    json: options.Json = False,
) -> None:
    """Search settings with Ray Tune, and keep the best model."""
    from regraft.search.trials import as_table, ranked

    tuning = regraft.tune(
        data,
        out=out,
        recipe=recipe,
        space=space,
        trials=trials,
        budget=budget,
        method=method,
        model=model,
        size=size,
        epochs=epochs,
        seed=seed,
        metric=metric,
        labels=labels,
        group=group,
        class_names=class_names,
        settings=options.parsed(settings),
        device=device,
        address=address,
        cpus_per_trial=cpus_per_trial,
        gpus_per_trial=gpus_per_trial,
        resume=resume,
    )
    run, best = tuning.run, tuning.best
    if json:
        found = {**best.model_dump(), "run": str(run.folder), "metrics": run.metrics.model_dump()}
        print_json({"best": found, "trials": [trial.model_dump() for trial in tuning.trials]})
        return
    show([table(*as_table(ranked(tuning.trials), str(run.recipe.metric)), text_columns=2)])
    show([plain(f"Trial {best.number} is the best on validation. Scored once:")])
    print_run(run, json=False)


def compare(
    data: options.Data,
    models: Annotated[
        list[str] | None, option("--model", "NAME", "A backbone; repeatable.")
    ] = None,
    out: options.Out = None,
    recipe: options.Recipe = None,
    size: options.Size = None,
    epochs: options.Epochs = None,
    settings: options.Set = None,
    seed: options.Seed = None,
    labels: options.Labels = None,
    group: options.Group = None,
    class_names: options.ClassNames = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Compare backbones by accuracy, file size and latency."""
    from regraft.display.summary import comparison_summary

    comparison = regraft.compare(
        data,
        models=models,
        out=out,
        recipe=recipe,
        size=size,
        epochs=epochs,
        seed=seed,
        labels=labels,
        group=group,
        class_names=class_names,
        settings=options.parsed(settings),
        device=device,
    )
    if json:
        print_json(comparison.model_dump())
    else:
        plot = Path(comparison.folder, "comparison.png")
        show(
            [
                *comparison_summary(comparison),
                plain(f"The plot and each run are in {plot.parent}", "bold"),
            ]
        )
    raise Exit(any(candidate.error for candidate in comparison.models))
