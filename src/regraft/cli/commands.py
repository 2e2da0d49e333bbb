"""The commands. Each calls the Python function of its name, and prints the result.

`**options` are that function's parameters, which `signatures.py` turns into flags.
A command's docstring has the examples for its help, one on each line.
"""

import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

import regraft
from regraft.cli import summary
from regraft.cli.output import json_list, print_json, show
from regraft.display.progress import showing_notes, showing_progress
from regraft.display.text import plain, table
from regraft.errors import InputError
from regraft.recipe.reference import settings_page
from regraft.report.wording import counted
from regraft.runtime.launch import torchrun_place

Json = Annotated[
    bool, typer.Option("--json", metavar="", help="Print one JSON document on stdout.")
]


def demo(json: Json = False, **options: Any) -> None:
    """regraft demo"""
    run = regraft.demo(**options)
    print_json(_document(run)) if json else show(summary.of_run(run, "regraft fit YOUR_PHOTOS/"))


def label(json: Json = False, **options: Any) -> None:
    """regraft label photos/ --out labels.csv"""
    tally = regraft.label(**options)
    print_json(asdict(tally)) if json else show(summary.of_tally(tally, options["out"]))


def inspect(json: Json = False, **options: Any) -> None:
    """regraft inspect photos/"""
    checkup = regraft.inspect(**options)
    print_json(checkup.model_dump()) if json else show(summary.of_checkup(checkup))


def fit(json: Json = False, **options: Any) -> None:
    """regraft fit photos/
    regraft fit photos/ --budget 2m --min-recall defect=0.98
    """
    run = regraft.fit(**options)
    if torchrun_place().is_main:
        print_json(_document(run)) if json else show(summary.of_run(run))


def tune(json: Json = False, **options: Any) -> None:
    """regraft tune photos/ --trials 20"""
    tuning = regraft.tune(**options)
    run, trials = tuning.run, [trial.model_dump() for trial in tuning.trials]
    best = {**tuning.best.model_dump(), "run": str(run.folder), "metrics": run.metrics.model_dump()}
    print_json({"best": best, "trials": trials}) if json else show(summary.of_tuning(tuning))


def compare(json: Json = False, **options: Any) -> None:
    """regraft compare photos/ --model resnet18 --model convnext_tiny"""
    comparison = regraft.compare(**options)
    print_json(comparison.model_dump()) if json else show(summary.of_comparison(comparison))
    raise typer.Exit(any(candidate.error for candidate in comparison.models))


def evaluate(json: Json = False, **options: Any) -> None:
    """regraft evaluate runs/photos-1 photos/test/ --out results/"""
    metrics = regraft.evaluate(**options)
    print_json(metrics.model_dump()) if json else show(
        summary.of_evaluation(metrics, options["out"])
    )


def predict(json: Json = False, **options: Any) -> None:
    """regraft predict runs/photos-1 new/ --csv predictions.csv"""
    from regraft.api.predict import predictions

    failed = False
    lines_are_seen = sys.stdout.isatty() and not json
    with showing_notes() if lines_are_seen else showing_progress(), json_list(json) as add:
        for one in predictions(**options):
            add(one.as_json()) if json else show([summary.prediction_line(one, options["top"])])
            failed |= one.error is not None
    raise typer.Exit(failed)


def embed(json: Json = False, **options: Any) -> None:
    """regraft embed photos/ --out embeddings.npz"""
    if not options["out"]:
        raise InputError("Name the file to write, as in --out embeddings.npz.")
    found = regraft.embed(**options)
    (images, width), out = found.embeddings.shape, options["out"]
    if json:
        skipped = list(map(asdict, found.skipped))
        print_json({"path": out, "images": images, "width": width, "skipped": skipped})
    else:
        wrote = plain(
            f"Wrote {out}: {counted(images, 'image')}, with {width:,} numbers each", "bold"
        )
        show([*summary.skipped_lines(found.skipped), wrote])
    raise typer.Exit(bool(found.skipped))


def export(json: Json = False, **options: Any) -> None:
    """regraft export runs/photos-1 --out model.onnx"""
    result = regraft.export(**options)
    print_json(asdict(result)) if json else show(summary.of_export(result))


def serve(**options: Any) -> None:
    """regraft serve runs/photos-1"""
    regraft.serve(**options)


def models(json: Json = False, **options: Any) -> None:
    """regraft models resnet18"""
    found = regraft.models(**options)
    if json:
        print_json(asdict(found[0]) if options["name"] else [asdict(model) for model in found])
    elif options["name"]:
        (model,) = found
        licence = f"; licence of the weights: {model.licence}" if model.licence else ""
        title = plain(f"{model.name}: {model.parameters:,} parameters{licence}", "bold")
        layers = table(("Layer", "Parameters"), ((n, f"{s:,}") for n, s in model.layers.items()))
        show([title, layers, plain("Train some of them with --set train.layers=[NAME,NAME]")])
    else:
        listed = table(("Model", ""), ((m.name, m.description) for m in found), text_columns=2)
        show([listed, plain("Any other timm name works too, as does a folder that timm saved.")])


def recipes(
    settings: Annotated[
        bool, typer.Option("--settings", metavar="", help="Describe every setting.")
    ] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """regraft recipes finetune > my-recipe.toml"""
    found = regraft.recipes(**options)
    if settings:
        print_json({"markdown": settings_page()}) if json else print(settings_page(), end="")
    elif json:
        print_json(asdict(found[0]) if options["name"] else [asdict(recipe) for recipe in found])
    elif options["name"]:
        print(found[0].toml, end="")
    else:
        listed = table(("Recipe", ""), ((r.name, r.description) for r in found), text_columns=2)
        show([listed, plain("Use one with: regraft fit DATA --recipe NAME")])


def cache(json: Json = False, **options: Any) -> None:
    """regraft cache --clear"""
    found = regraft.cache(**options)
    if json:
        print_json(asdict(found))
    else:
        sizes = ((kind, f"{size / 1e6:,.1f}") for kind, size in found.bytes.items())
        title = plain(f"{found.folder} (limit {found.limit_bytes / 1e9:g} GB)", "bold")
        show([title, table(("Cached", "MB"), sizes)])


def _document(run: regraft.Run) -> dict[str, Any]:
    return {"run": str(run.folder), **run.metrics.model_dump()}
