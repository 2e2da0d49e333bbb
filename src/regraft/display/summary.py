"""Results as terminal text."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from regraft.display.text import percent, plain, table
from regraft.inference.predictor import Prediction
from regraft.scoring.metrics import Metrics, Skipped
from regraft.scoring.scores import Role

_MOST_CLASSES, _MOST_SKIPPED = 25, 5

ROLE_MEANINGS = {
    Role.HELD_OUT: "held out: they had no part in training or in any choice",
    Role.OUT_OF_FOLD: "each scored by a head that never saw it; the saved model learned from all",
    Role.USED_FOR_CHOICES: "also used for choices, so the figure may be a little high",
    Role.TRAINED_ON: "which the model learned from, so the figure says little about new ones",
}


def summary(metrics: Metrics) -> Iterator[RenderableType]:
    yield Text()
    yield plain(headline(metrics), "bold")
    yield plain(f"On {scored_images(metrics)}, {ROLE_MEANINGS[metrics.role]}.")
    yield plain(_other_figures(metrics))
    yield _class_table(metrics)

    unscored = [name for name, figures in metrics.per_class.items() if not figures.support]
    if unscored:
        more = f" and {len(unscored) - 5} more" if len(unscored) > 5 else ""
        yield plain(
            f"Cannot be scored, for want of images: {', '.join(unscored[:5])}{more}.", "yellow"
        )
    yield from skipped_lines(metrics.skipped)


def headline(metrics: Metrics) -> str:
    if metrics.multi_label:
        return f"Mean average precision {percent(metrics.mean_average_precision)}"
    low, high = metrics.accuracy_interval
    return f"Accuracy {percent(metrics.accuracy)} (95% interval {percent(low)} to {percent(high)})"


def scored_images(metrics: Metrics) -> str:
    split = f" {metrics.split}" if metrics.split in ("test", "validation") else ""
    return f"{metrics.images:,}{split} images"


def skipped_lines(skipped: Sequence[Skipped]) -> Iterator[Text]:
    if skipped:
        yield plain(f"Left out: {len(skipped):,}", "yellow")
    for entry in skipped[:_MOST_SKIPPED]:
        yield plain(f"  {entry.path}: {entry.reason}")
    if len(skipped) > _MOST_SKIPPED:
        yield plain(f"  and {len(skipped) - _MOST_SKIPPED:,} more, all named in the JSON results")


def prediction_line(prediction: Prediction, top: int | None) -> Text:
    line = plain(f"{prediction.path}  ")
    if prediction.error is not None:
        return line + plain(f"cannot be read: {prediction.error}", "red")

    answers = prediction.labels if prediction.labels is not None else [prediction.label or "unsure"]
    for name in answers:
        line += plain(name, "bold") + plain(
            f" {percent(prediction.probabilities.get(name, prediction.confidence))}  "
        )
    others = [
        f"{n} {percent(p)}" for n, p in prediction.probabilities.items() if top and n not in answers
    ]
    line += plain("  ".join(others) if answers or others else "no label", "dim")
    line.rstrip()
    return line


def _other_figures(metrics: Metrics) -> str:
    if metrics.multi_label:
        baseline, f1 = percent(metrics.baseline), percent(metrics.macro.f1)
        return f"Label frequencies alone give {baseline}. Macro F1 {f1}."
    top5 = "" if metrics.top5_accuracy is None else f" Top-5 {percent(metrics.top5_accuracy)}."
    return (
        f"Balanced accuracy {percent(metrics.balanced_accuracy)}.{top5} "
        f"Always answering the commonest class gives {percent(metrics.baseline)}."
    )


def _class_table(metrics: Metrics) -> Table:
    scored = [(name, c) for name, c in metrics.per_class.items() if c.support]
    heading = "Class"
    if len(scored) > _MOST_CLASSES:
        heading = f"The 10 weakest of {len(scored):,} classes"
        scored = sorted(scored, key=lambda pair: pair[1].f1 or 0)[:10]

    rows = [
        (name, *map(percent, (c.precision, c.recall, c.f1, c.mean_confidence)), f"{c.support:,}")
        for name, c in scored
    ]
    result = table((heading, "Precision", "Recall", "F1", "Confidence", "Images"), rows)
    for name, means in (("macro mean", metrics.macro), ("weighted mean", metrics.weighted)):
        result.add_row(name, *map(percent, (means.precision, means.recall, means.f1)), style="dim")
    return result
