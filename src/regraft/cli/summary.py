"""Results as terminal text."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from regraft.display.text import plain, table
from regraft.flags import quoted
from regraft.inference.predictor import Prediction
from regraft.report.checkup import Checkup
from regraft.report.comparison import Comparison
from regraft.report.findings import (
    Finding,
    about_accuracy,
    about_data,
    about_drift,
    about_groups,
    about_lacking,
    about_picking,
    about_sharing,
    about_unknown_classes,
    unmet_needs,
)
from regraft.report.wording import (
    ROLE_MEANINGS,
    abstention,
    change_lines,
    checks,
    comparison_lines,
    counted,
    decision_costs,
    headline,
    listed,
    percent,
    reached_needs,
    scored_images,
    sizes_and_modes,
    span,
    top5,
    unknown_share,
)
from regraft.runs.reporting import read_checkup
from regraft.runs.run_folder import read_trials
from regraft.scoring.drift import UnknownCount
from regraft.scoring.metrics import Against, Metrics, Skipped
from regraft.scoring.scores import Role
from regraft.scoring.task import UNKNOWN_NAME, UNSURE_NAME
from regraft.search.study import as_table, ranked

if TYPE_CHECKING:
    from regraft import Export, Run, Tally, Tuning

_WORTH_A_LOOK = 0.05
_MOST_CLASSES, _MOST_LINES = 25, 5


def of_run(run: Run, next_command: str | None = None) -> Iterator[RenderableType]:
    yield from of_metrics(run.metrics)
    yield from map(_finding_line, about_drift(UnknownCount.of(run.metrics)))
    yield from map(_finding_line, about_groups(read_checkup(run.folder)))
    if (trials := read_trials(run.folder)) and trials.cost:
        yield plain(trials.cost)
    yield plain(f"Saved in {run.folder}. The report is {run.folder / 'report.html'}")
    next_command = next_command or f"regraft predict {quoted(run.folder)} NEW_IMAGES/"
    yield plain(f"Next: {next_command}", "bold")


def of_tuning(tuning: Tuning) -> Iterator[RenderableType]:
    yield table(*as_table(ranked(tuning.trials), str(tuning.run.recipe.metric)), text_columns=2)
    yield plain(f"Trial {tuning.best.number} is the best on validation. Scored once:")
    yield from of_run(tuning.run)


def of_metrics(metrics: Metrics) -> Iterator[RenderableType]:
    yield Text()
    yield from map(_finding_line, unmet_needs(metrics))
    yield plain(headline(metrics), "bold")
    yield plain(f"On {scored_images(metrics)}, {ROLE_MEANINGS[metrics.role]}.")
    yield from map(_finding_line, about_lacking(metrics))
    yield from map(_finding_line, about_picking(metrics))
    if abstention(metrics):
        yield plain(abstention(metrics), "bold")
    yield plain(_other_figures(metrics))
    if metrics.expected_unknown_rate:
        yield plain(unknown_share(metrics))
    yield from map(_finding_line, about_unknown_classes(metrics))
    yield from map(plain, checks(metrics))
    yield from map(_finding_line, about_sharing(metrics))
    yield from map(plain, reached_needs(metrics))
    yield from map(plain, decision_costs(metrics))
    yield from (_finding_line(finding) for finding in about_accuracy(metrics) if finding.serious)
    yield _class_table(metrics)

    unscored = [name for name, figures in metrics.per_class.items() if not figures.support]
    if unscored:
        yield plain(
            f"Not scored, as no scored image has this class: {listed(unscored, 5)}.", "yellow"
        )
    yield from skipped_lines(metrics.skipped)


def of_evaluation(metrics: Metrics, out: str | None) -> Iterator[RenderableType]:
    """A comparison's verdict comes last, where a terminal shows it."""
    yield from of_metrics(metrics)
    if metrics.against:
        yield Text()
        yield from _changes(metrics.against)
        verdict, *details = comparison_lines(metrics)
        yield from (Text(), plain(verdict, "bold"), *map(plain, details))
    if out:
        yield plain(f"The report is {Path(out, 'report.html')}")


def _changes(against: Against) -> Iterator[RenderableType]:
    changes = sorted(against.per_class.items(), key=lambda pair: -abs(pair[1].change))
    rows = (
        (name, percent(c.other_recall), percent(c.recall), f"{100 * c.change:+.1f}", str(c.images))
        for name, c in changes[:_MOST_CLASSES]
    )
    yield table(("Recall", "The other", "This model", "Change", "Images"), rows)
    lines = [f"{c.path}: {'; '.join(change_lines(c))}" for c in against.changed]
    yield from _some("Changed predictions", lines)


def of_tally(tally: Tally, out: str) -> Iterator[RenderableType]:
    if not Path(out).expanduser().exists():
        yield plain(f"No label was given or changed, so {out} was not written.")
        return
    yield plain(f"{out} has your labels for {tally.labelled:,} of {tally.images:,} images.", "bold")
    yield table(("Class", "Images"), ((name, f"{n:,}") for name, n in tally.classes.items()))
    yield plain(f"Next: regraft fit {quoted(out)}", "bold")


def of_checkup(checkup: Checkup) -> Iterator[RenderableType]:
    yield Text()
    yield plain(
        f"{counted(checkup.images, 'image')} in {counted(len(checkup.classes), 'class')}", "bold"
    )
    yield plain(sizes_and_modes(checkup))
    heading, names = "Class", checkup.classes
    if len(names) > _MOST_CLASSES:
        heading = "The 10 smallest classes"
        names = tuple(sorted(names, key=lambda n: sum(c[n] for c in checkup.counts.values()))[:10])
    rows = ((name, *(f"{counts[name]:,}" for counts in checkup.counts.values())) for name in names)
    yield table((heading, *checkup.counts), rows)

    yield from (_finding_line(finding) for finding in about_data(checkup) if finding.serious)
    largest_first = sorted(checkup.groups, key=len, reverse=True)
    yield from _some("Groups of related images", [_first_paths(paths) for paths in largest_first])
    yield from skipped_lines(checkup.skipped)
    for title, sets in (
        ("Images that occur more than once", checkup.duplicates),
        ("Of those, under different labels", checkup.conflicts),
        ("Images or groups in more than one split", checkup.leaks),
    ):
        yield from _some(title, [_first_paths(paths) for paths in sets])
    poor = [f"{image.path}: {image.fault}" for image in checkup.poor_images]
    yield from _some("Blank, very dark or very blurred", poor)
    suspects = (
        f"{s.path}: {s.label or 'lacks'} → {s.suggested or 'remove'} ({s.confidence:.0%})"
        for s in checkup.suspect_labels
        if s.confidence >= _WORTH_A_LOOK
    )
    yield from _some(f"Suspect labels ({checkup.strong_suspects:,} strongly)", list(suspects))
    yield plain(f"See the images: {Path(str(checkup.folder), 'report.html')}", "bold")


def of_comparison(comparison: Comparison) -> Iterator[RenderableType]:
    fitted = [candidate for candidate in comparison.models if candidate.role]
    rows = (
        (
            c.name,
            "×".join(map(str, c.size or ())),
            f"{c.validation or 0:.3f}" if comparison.ranked_by == "loss" else percent(c.validation),
            percent(c.accuracy),
            "–".join(f"{100 * end:.1f}" for end in c.interval or ()),
            *("–" if cost is None else f"{cost:.1f}" for cost in (c.megabytes, c.milliseconds)),
        )
        for c in fitted
    )
    role = fitted[0].role or Role.HELD_OUT
    yield table(
        ("Model", "Size", "Validation", role.capitalize(), "95% interval", "MB", "ms"), rows
    )
    ranked_by = f" {comparison.ranked_by.replace('_', ' ')}" if comparison.ranked_by else ""
    yield plain(
        f"{fitted[0].metric}, best first by validation{ranked_by}. Choose by that column, and the "
        "next stays a fair score. MB and ms are the ONNX file's, for one image on this CPU."
    )
    yield from (plain(f"{c.name}: {c.error}", "red") for c in comparison.models if c.error)
    yield plain(f"The plot and each run are in {comparison.folder}", "bold")


def of_export(result: Export) -> Iterator[RenderableType]:
    path = Path(result.path)
    size = f" ({path.stat().st_size / 1e6:.1f} MB)" if path.is_file() else ""
    yield plain(f"Wrote {result.path}{size}", "bold")
    form = "Before quantising, its" if result.int8 else "Its"
    yield plain(
        f"{form} probabilities are within {max(result.difference, 1e-7):.0e} of the run's on "
        f"{result.checked_images} real images."
    )
    if int8 := result.int8:
        rows = [
            (
                name,
                f"{figures.bytes / 1e6:.1f}",
                f"{figures.milliseconds:.1f}",
                f"{figures.score:.1%}",
            )
            for name, figures in (("fp32", int8.fp32), ("int8", int8.int8))
        ]
        yield table(("", "MB", "ms per image", f"On {int8.images:,} {int8.split} images"), rows)
        if int8.unknown_agreement is not None:
            yield plain(
                f"They agree on “unknown” for {int8.unknown_agreement:.1%} of these images."
            )
        if int8.split == "out-of-fold":
            yield plain(
                "The int8 score is an estimate, from the images that also chose its layers."
            )

    if result.target == "state-dict":
        yield plain(
            f"It loads into {result.constructor}. Its classes and preprocessing are in "
            f"{result.path}.json"
        )
    elif result.target == "hailo":
        yield plain(
            f"Next: compile {Path(result.path, 'model.onnx')} with Hailo's Dataflow Compiler.",
            "bold",
        )
    else:
        yield plain(f"Next: regraft predict {quoted(result.path)} NEW_IMAGES/", "bold")


def skipped_lines(skipped: Sequence[Skipped]) -> Iterator[Text]:
    return _some("Left out", [f"{entry.path}: {entry.reason}" for entry in skipped])


def _finding_line(finding: Finding) -> Text:
    return plain(str(finding), "red" if finding.serious else "yellow")


def _first_paths(paths: Sequence[str]) -> str:
    return ", ".join(paths[:3]) + f" and {len(paths) - 3:,} more" * (len(paths) > 3)


def _some(title: str, lines: Sequence[str]) -> Iterator[Text]:
    if lines:
        yield plain(f"{title}: {len(lines):,}", "yellow")
    yield from (plain(f"  {line}") for line in lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
        yield plain(f"  and {len(lines) - _MOST_LINES:,} more, all named in the JSON results")


def prediction_line(prediction: Prediction, top: int | None) -> Text:
    line = plain(f"{prediction.path}  ")
    if prediction.error is not None:
        return line + plain(f"cannot be read: {prediction.error}", "red")
    if prediction.unknown:
        nearest = f"unlike the training images; likeliest: {prediction.likeliest}"
        shares = (f"  {n} {percent(p)}" for n, p in prediction.probabilities.items() if top)
        return line + plain(f"{UNKNOWN_NAME}  ", "yellow") + plain(nearest + "".join(shares), "dim")

    answers = (
        prediction.labels if prediction.labels is not None else [prediction.label or UNSURE_NAME]
    )
    for name in answers:
        line += plain(name, "bold") + plain(
            f" {percent(prediction.probabilities.get(name, prediction.confidence))}  "
        )
    others = [
        f"{n} {percent(p)}" for n, p in prediction.probabilities.items() if top and n not in answers
    ]
    likeliest, probability = next(iter(prediction.probabilities.items()))
    if prediction.label not in (None, likeliest) and not top:
        others = [f"(favoured over {likeliest} {percent(probability)})"]
    line += plain("  ".join(others) if answers or others else "no label", "dim")
    line.rstrip()
    return line


def _other_figures(metrics: Metrics) -> str:
    if metrics.multi_label:
        baseline, f1 = percent(metrics.baseline), percent(metrics.macro.f1)
        return f"Label frequencies alone give {baseline}. Macro F1 {f1}."
    of_five = "" if top5(metrics) is None else f" Top-5 {percent(top5(metrics))}."
    ends = " to ".join(map(percent, metrics.mean_recall_interval or ()))
    return (
        f"Balanced accuracy {percent(metrics.balanced_accuracy)}{ends and f' ({ends})'}.{of_five} "
        f"Always predicting the commonest class gives {percent(metrics.baseline)}."
    )


def _class_table(metrics: Metrics) -> Table:
    scored = [(name, c) for name, c in metrics.per_class.items() if c.support]
    heading = "Class"
    if len(scored) > _MOST_CLASSES:
        heading = f"The 10 weakest of {len(scored):,} classes"
        scored = sorted(scored, key=lambda pair: pair[1].f1 or 0)[:10]

    rows = [
        (
            name,
            *(percent(c.precision), span(c.precision_interval)),
            *(percent(c.recall), span(c.recall_interval)),
            *(percent(c.f1), percent(c.mean_confidence), f"{c.support:,}"),
        )
        for name, c in scored
    ]
    headings = "Precision", "95%", "Recall", "95%", "F1", "Confidence", "Images"
    result = table((heading, *headings), rows)
    for name, means in (("macro mean", metrics.macro), ("weighted mean", metrics.weighted)):
        precision, recall, f1 = map(percent, (means.precision, means.recall, means.f1))
        result.add_row(name, precision, "", recall, "", f1, style="dim")
    return result
