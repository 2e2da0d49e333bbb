"""Figures in plain words, the same in the terminal and on the page."""

from collections.abc import Iterator, Sequence

from regraft.report.checkup import Checkup
from regraft.scoring.metrics import Metrics
from regraft.scoring.scores import Role

ROLE_MEANINGS = {
    Role.HELD_OUT: "held out: they had no part in training or in any choice",
    Role.OUT_OF_FOLD: "each scored by a head that never saw it; the saved model learned from all",
    Role.USED_FOR_CHOICES: "also used for choices, so the figure may be a little high",
    Role.UNCHECKED: "unchecked: nothing tells whether it has seen them, or others of their groups",
    Role.TRAINED_ON: "which the model learned from, so the figure says little about new ones",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"“{name}”" for name in names[:most]) + more


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.1%}"


def headline(metrics: Metrics) -> str:
    low, high = interval(metrics)
    return f"{headline_name(metrics)} {metrics.headline:.1%} (95% interval {low:.1%} to {high:.1%})"


def headline_name(metrics: Metrics) -> str:
    return "Mean average precision" if metrics.multi_label else "Accuracy"


def interval(metrics: Metrics) -> tuple[float, float]:
    return metrics.mean_average_precision_interval or metrics.accuracy_interval


def abstention(metrics: Metrics) -> str:
    """What the headline means for a model that may be unsure."""
    cost = metrics.decisions
    if not (cost and cost.unsure):
        return ""
    answers = f"It answers {1 - cost.unsure:.1%} of images"
    if cost.accuracy_when_sure is not None:
        answers += f", and {cost.accuracy_when_sure:.1%} of those rightly"
    return f"{answers}. The figure counts “unsure” as a miss."


def sizes_and_modes(checkup: Checkup) -> str:
    widths, heights = checkup.sizes.width, checkup.sizes.height
    sizes = f"All {widths[1]} wide and {heights[1]} high"
    if len({*widths}) + len({*heights}) > 2:
        sizes = (
            f"Typically {widths[1]} wide ({widths[0]} to {widths[2]}) "
            f"and {heights[1]} high ({heights[0]} to {heights[2]})"
        )
    return (
        f"{sizes}. Colour modes: {', '.join(f'{n:,} {mode}' for mode, n in checkup.modes.items())}."
    )


def scored_images(metrics: Metrics) -> str:
    split = f"{metrics.split} " if metrics.split in ("test", "validation") else ""
    return counted(metrics.images, f"{split}image")


def decision_costs(metrics: Metrics) -> Iterator[str]:
    """What each threshold bought, and what it cost."""
    cost = metrics.decisions
    if cost is None:
        return
    if metrics.multi_label:
        yield (
            f"Each label has its own threshold. Macro F1 is {metrics.macro.f1:.1%} with them, "
            f"and {cost.plain_macro_f1:.1%} with 0.5 for all."
        )
        return
    for name, before in cost.thresholds.items():
        now = metrics.per_class[name]
        rule = f"“{name}” is answered from a probability of {before.threshold:.3g}"
        if now.recall is None:
            yield f"{rule}."
        else:
            yield (
                f"{rule}: its recall goes from {before.plain_recall:.1%} to {now.recall:.1%}, "
                f"and its precision from {before.plain_precision:.1%} to {now.precision:.1%}."
            )
    if len(cost.thresholds) > 1:
        shares = ", ".join(
            f"{percent(t.flagged)} of “{name}”" for name, t in cost.thresholds.items()
        )
        yield f"Answered as one of these classes, if not always the right one: {shares}."
    if cost.unsure_below:
        rule = f"Under {cost.unsure_below:.3g} the answer is “unsure”: {cost.unsure:.1%} of images"
        right = percent(cost.accuracy_when_sure)
        yield f"{rule}; of the rest, {right} are right." if cost.unsure < 1 else f"{rule}."
    if metrics.role == Role.OUT_OF_FOLD:
        yield "These costs are of each fold's own thresholds, which vary around the saved ones."
    counting = ", counting “unsure” as a mistake" if cost.unsure_below else ""
    yield (
        f"Accuracy is {cost.plain_accuracy:.1%} without thresholds "
        f"and {metrics.accuracy:.1%} with them{counting}."
    )
