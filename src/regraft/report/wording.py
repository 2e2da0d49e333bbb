"""Figures in plain words, the same in the terminal and on the page."""

from collections.abc import Iterator, Sequence

from regraft.data.related.finding import LOOKS
from regraft.flags import option
from regraft.report.checkup import Checkup
from regraft.scoring.drift import UnknownCount
from regraft.scoring.metrics import Change, Interval, Metrics, Need, Relations
from regraft.scoring.scores import Role

_NOTABLE, _NOTABLE_WEIGHT, _MANY_CLASSES = 0.02, 2, 20

ROLE_MEANINGS = {
    Role.HELD_OUT: "held out: they had no part in training or in any choice",
    Role.OUT_OF_FOLD: "each scored by a head that never saw it; the saved model learned from all",
    Role.USED_FOR_CHOICES: "also used for choices, so the score may be a little high",
    Role.UNCHECKED: "unchecked: nothing tells whether it has seen them, or others of their groups",
    Role.TRAINED_ON: "which the model learned from, so the score says little about new ones",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"“{name}”" for name in names[:most]) + more


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.1%}"


def headline(metrics: Metrics) -> str:
    low, high = metrics.headline_interval
    return f"{headline_name(metrics)} {metrics.headline:.1%} (95% interval {low:.1%} to {high:.1%})"


def headline_name(metrics: Metrics) -> str:
    return "Mean average precision" if metrics.multi_label else "Accuracy"


def change_lines(change: Change) -> tuple[str, str, str]:
    true, ours, theirs = (
        name or "none" for name in (change.true, change.label, change.other_label)
    )
    return f"labelled {true}", f"this model: {ours}", f"the other: {theirs}"


def comparison_lines(metrics: Metrics) -> Iterator[str]:
    """The verdict first; nothing if there is no other model."""
    if not (against := metrics.against):
        return
    low, high = against.difference_interval
    verdict = "Better than" if low > 0 else "Worse than" if high < 0 else "No clear difference from"
    yield (
        f"{verdict} {against.model}: {100 * against.difference:+.1f} points of accuracy "
        f"(95% interval {100 * low:+.1f} to {100 * high:+.1f})."
    )
    yield (
        f"The other model has {against.accuracy:.1%} on the same images. This one is right on "
        f"{against.fixed:,} that the other has wrong, and wrong on {against.broken:,} that it has "
        "right."
    )
    if against.lacks:
        yield f"The other has no class {listed(against.lacks)}. Those images count as its mistakes."
    shared = [
        c for name, c in against.per_class.items() if name not in against.lacks + metrics.lacks
    ]
    if 0 < len(shared) < len(against.per_class) and not metrics.multi_label:
        change = sum(c.change * c.images for c in shared) / sum(c.images for c in shared)
        yield f"On the classes that both have, the difference is {100 * change:+.1f} points."


def top5(metrics: Metrics) -> float | None:
    """Only among so many classes that five of them are few."""
    return metrics.top5_accuracy if len(metrics.classes) > _MANY_CLASSES else None


def weakest_class(metrics: Metrics) -> tuple[str, float] | None:
    """Its name and recall, unless every image is found."""
    recalls = [(name, c.recall) for name, c in metrics.per_class.items() if c.recall is not None]
    return min((pair for pair in recalls if pair[1] < 1), key=lambda pair: pair[1], default=None)


def abstention(metrics: Metrics) -> str:
    """What the headline means for a model that may be unsure."""
    cost = metrics.decisions
    if not (cost and cost.unsure):
        return ""
    answers = f"It gives a label to {1 - cost.unsure:.1%} of images"
    if cost.accuracy_when_sure is not None:
        answers += f", and {cost.accuracy_when_sure:.1%} of those rightly"
    return f"{answers}. The score counts “unsure” as a miss."


def unknown_share(metrics: Metrics) -> str:
    """Nothing for a model that makes no such check."""
    count = UnknownCount.of(metrics)
    if not count.expected:
        return ""
    if not count.unknown:
        return "None of the scored images is unknown (unlike the training images)."
    return (
        f"Unknown (unlike the training images): {_share_of_unknown(count)}. They get no "
        "label in use, but are scored here as if they did."
    )


def drift(count: UnknownCount) -> str:
    return f"These images differ from the training images. Unknown: {_share_of_unknown(count)}."


def _share_of_unknown(count: UnknownCount) -> str:
    return (
        f"{count.unknown:,} of {count.images:,} ({count.rate:.1%}), where about "
        f"{100 * count.expected:g}% is expected"
    )


def stated_need(need: Need, metrics: Metrics) -> str:
    what = f"Recall of “{need.name}”" if need.name else "Accuracy when sure"
    if need.pooled:
        what = f"The share of “{need.name}” that is predicted as any class with a need"
    asked = f"at least {need.wanted:.1%} was asked for"
    if need.reached is None:
        return f"Need not checked. {what} cannot be measured on these images; {asked}."

    verdict = "Need missed"
    if need.reached >= need.wanted:
        is_shared = metrics.related and need.name in metrics.related.shared_classes
        is_fair = metrics.role == Role.HELD_OUT and not is_shared
        verdict = "Need met" if is_fair else "Need not yet confirmed on new images"
    return f"{verdict}. {what} is {need.reached:.1%} ({span(need.interval)}), and {asked}."


def reached_needs(metrics: Metrics) -> Iterator[str]:
    """The others are findings."""
    return (stated_need(n, metrics) for n in metrics.needs if (n.reached or 0) >= n.wanted)


def span(ends: Interval | None) -> str:
    return "" if ends is None else f"{100 * ends[0]:.0f}–{ends[1]:.0%}"


def grouping(related: Relations) -> str:
    """What was grouped, and why."""
    if not related.groups:
        if related.searched:
            return "No related images were found, by their looks, names, folders or times."
        return "No copies or named groups were found."
    are = "are" if set(related.evidence) <= {"named groups", "copies"} else "seem"
    found = f"{related.images:,} images {are} related, in {counted(related.groups, 'group')}."
    return found + f" The evidence: {'; '.join(related.evidence)}." * bool(related.evidence)


def checks(metrics: Metrics) -> Iterator[str]:
    """What was done so that the score holds on new images, and what it would be otherwise."""
    if not (related := metrics.related):
        return
    yield grouping(related)
    if related.split_unused:
        yield (
            "The data's own held-out images were not used, as nearly all seem to show the same "
            "things as training images. The score is from whole groups of the training images."
        )
    has_thresholds = metrics.decisions and not metrics.multi_label
    ours = (
        metrics.decisions.plain_accuracy
        if metrics.decisions and has_thresholds
        else metrics.headline
    )
    if related.random_split and related.random_split - ours > _NOTABLE:
        claim = f"about {related.random_split:.0%}" + " without thresholds" * bool(has_thresholds)
        yield f"Each group stayed on one side. A random split would have claimed {claim}."
        if related.evidence[:1] == (LOOKS,):
            yield (
                "Looks alone miss some related images, so the score may be a few points too high. "
                f"If you know the groups, give them with {option('group')}."
            )
    if not related.shared:
        return
    found = (
        f"{counted(related.shared, 'held-out image')} may show the same things as training images"
    )
    if related.shared_left_out:
        yield (
            f"{found}. Those that raise the score are left out. With all of them it would be "
            f"{percent(related.with_shared)}."
        )
    elif related.without_shared is not None:
        yield f"{found}. Without them it would be {percent(related.without_shared)}."
    else:
        yield f"{found}, and there are no others to score."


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
    """What the class weights and each threshold bought, and what it cost."""
    cost, balancing = metrics.decisions, metrics.balancing
    if balancing and max((weights := balancing.class_weights).values()) > _NOTABLE_WEIGHT:
        rarest = max(weights, key=lambda name: weights[name])
        yield (
            f"Rare classes are favoured: the probability of “{rarest}” counts "
            f"{weights[rarest]:,.1f} times. Taking the likeliest class would give an accuracy "
            f"of {balancing.plain_accuracy:.1%} and a balanced one of "
            f"{balancing.plain_balanced_accuracy:.1%}."
        )
    if cost is None:
        return
    if metrics.role == Role.OUT_OF_FOLD:
        yield "The thresholds were chosen on these images, and may do a little worse on new ones."
    if metrics.multi_label:
        yield (
            f"Each label has its own threshold. Macro F1 is {metrics.macro.f1:.1%} with them, "
            f"and {cost.plain_macro_f1:.1%} with 0.5 for all."
        )
        return
    for name, before in cost.thresholds.items():
        now = metrics.per_class[name]
        rule = f"Threshold for “{name}”: {before.threshold:.3g}"
        if now.recall is None:
            yield f"{rule}."
        else:
            yield (
                f"{rule}. Its recall goes from {before.plain_recall:.1%} to {now.recall:.1%}, "
                f"and its precision from {before.plain_precision:.1%} to {now.precision:.1%}."
            )
    if len(cost.thresholds) > 1:
        shares = ", ".join(
            f"{percent(t.flagged)} of “{name}”" for name, t in cost.thresholds.items()
        )
        yield f"Answered as one of these classes, if not always the right one: {shares}."
    if cost.unsure_below:
        rule = (
            f"Under {cost.unsure_below:.3g} the prediction is “unsure”: {cost.unsure:.1%} of images"
        )
        right = percent(cost.accuracy_when_sure)
        yield f"{rule}; of the rest, {right} are right." if cost.unsure < 1 else f"{rule}."
    counting = ", counting “unsure” as a mistake" if cost.unsure_below else ""
    yield (
        f"Accuracy is {cost.plain_accuracy:.1%} without thresholds "
        f"and {metrics.accuracy:.1%} with them{counting}."
    )
