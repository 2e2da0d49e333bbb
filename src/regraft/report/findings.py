"""The verdict in plain words, and the few things most worth fixing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regraft.events import Epoch
from regraft.recipe.schema import Decisions
from regraft.report.checkup import Checkup
from regraft.scoring.metrics import Metrics, wilson_interval
from regraft.scoring.scores import Role, Scores

ROLE_MEANINGS = {
    Role.HELD_OUT: "held out: they had no part in training or in any choice",
    Role.OUT_OF_FOLD: "each scored by a head that never saw it; the saved model learned from all",
    Role.USED_FOR_CHOICES: "also used for choices, so the figure may be a little high",
    Role.UNCHECKED: "which it may have trained on: only its run folder could tell",
    Role.TRAINED_ON: "which the model learned from, so the figure says little about new ones",
}

_FEW_IMAGES, _POOR = 20, 0.8
_WIDE_INTERVAL, _WEAK_BY, _OVERFIT_BY, _MISCALIBRATED = 0.08, 0.1, 0.15, 0.07


@dataclass(frozen=True)
class Finding:
    problem: str
    advice: str
    serious: bool = False
    section: str = ""  # of the page that shows it


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"“{name}”" for name in names[:most]) + more


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.1%}"


def headline(metrics: Metrics) -> str:
    if metrics.multi_label:
        name, figure, (low, high) = (
            "Mean average precision",
            metrics.mean_average_precision,
            interval(metrics),
        )
    else:
        name, figure, (low, high) = "Accuracy", metrics.accuracy, interval(metrics)
    return f"{name} {figure:.1%} (95% interval {low:.1%} to {high:.1%})"


def interval(metrics: Metrics) -> tuple[float, float]:
    return metrics.mean_average_precision_interval or metrics.accuracy_interval


def abstention(metrics: Metrics) -> str:
    """What the headline means for a model that may be unsure."""
    cost = metrics.decisions
    if not (cost and cost.unsure):
        return ""
    right = (
        ""
        if cost.accuracy_when_sure is None
        else f", and {cost.accuracy_when_sure:.1%} of those rightly"
    )
    return (
        f"It answers {1 - cost.unsure:.1%} of images{right}. The figure counts “unsure” as a miss."
    )


def unmet_needs(metrics: Metrics, needs: Decisions) -> Iterator[Finding]:
    advice = "No threshold chosen on other images could ensure it. Add images, or ask for less."
    for name, wanted in needs.min_recall.items():
        figures = metrics.per_class.get(name)
        if figures and figures.recall is not None and figures.recall < wanted:
            beyond_chance = (
                wilson_interval(round(figures.recall * figures.support), figures.support)[1]
                < wanted
            )
            problem = (
                f"A recall of {wanted:.1%} was asked for “{name}”, and it got {figures.recall:.1%}."
            )
            yield Finding(
                problem, advice if beyond_chance else "That is within chance.", beyond_chance
            )

    reached = metrics.decisions.accuracy_when_sure if metrics.decisions else metrics.accuracy
    if needs.min_accuracy and (reached or 0) < needs.min_accuracy:
        problem = (
            f"An accuracy of {needs.min_accuracy:.1%} was asked for; it got {percent(reached)}."
        )
        yield Finding(problem, advice, serious=(reached or 0) < needs.min_accuracy - 0.02)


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
        now, rule = (
            metrics.per_class[name],
            f"“{name}” is answered from a probability of {before.threshold:.3g}",
        )
        if now.recall is None:
            yield f"{rule}."
        else:
            yield (
                f"{rule}: its recall goes from {before.plain_recall:.1%} to {now.recall:.1%}, "
                f"and its precision from {before.plain_precision:.1%} to {now.precision:.1%}."
            )
    if cost.unsure_below:
        rest = (
            ""
            if cost.accuracy_when_sure is None
            else f"; of the rest, {cost.accuracy_when_sure:.1%} are right"
        )
        yield (
            f"Under {cost.unsure_below:.3g} the answer is “unsure”: "
            f"that is {cost.unsure:.1%} of images{rest}."
        )
    if metrics.role == Role.OUT_OF_FOLD:
        yield "These costs are of each fold's own thresholds, which vary around the saved ones."
    counting = ", counting “unsure” as a mistake" if cost.unsure_below else ""
    yield (
        f"Accuracy is {cost.plain_accuracy:.1%} without thresholds "
        f"and {metrics.accuracy:.1%} with them{counting}."
    )


def about_model(metrics: Metrics, scores: Scores, history: Sequence[Epoch]) -> Iterator[Finding]:
    low, high = interval(metrics)
    reached = metrics.decisions.plain_accuracy if metrics.decisions else metrics.accuracy
    reached = metrics.mean_average_precision if metrics.multi_label else reached
    if reached - (high - low) / 2 <= metrics.baseline < 1:
        yield Finding(
            "The model is not clearly better than guessing from the class frequencies.",
            "Check that the labels can be told from the pictures, and add images.",
            serious=True,
        )
    elif reached < _POOR:
        wrong = "Many" if metrics.multi_label else f"{1 - reached:.0%}"
        advice = "Add images, or try a larger --size, a stronger --model, or --epochs."
        yield Finding(f"{wrong} of its best guesses are wrong.", advice, serious=reached < 0.5)
    if metrics.role == Role.UNCHECKED:
        advice = "Evaluate its run folder instead, which leaves out any that it has seen."
        yield Finding("These images may have been trained on.", advice)
    elif metrics.role in (Role.USED_FOR_CHOICES, Role.TRAINED_ON):
        advice = "Score on images that had no part in the run before you rely on it."
        yield Finding(
            "The figure is not from held-out images.", advice, metrics.role == Role.TRAINED_ON
        )

    if not (metrics.decisions and metrics.decisions.unsure):  # which lowers every recall
        yield from _weak_classes(metrics, scores)
    if unscored := [name for name, figures in metrics.per_class.items() if not figures.support]:
        problem = f"Nothing is known about {listed(unscored)}."
        yield Finding(problem, "No such image was scored: add some.", section="classes")
    if high - low > _WIDE_INTERVAL and not metrics.multi_label:
        yield Finding(
            f"With {counted(metrics.images, 'scored image')}, the accuracy could be anywhere from "
            f"{low:.0%} to {high:.0%}.",
            "Four times as many would halve that range.",
        )
    if metrics.ece > _MISCALIBRATED and metrics.images >= 200:
        yield Finding(
            f"Its confidence is off by {100 * metrics.ece:.0f} points on average.",
            "Do not read the probabilities as chances of being right.",
            section="confidence",
        )

    last = history[-1] if history else None
    if last and last.epoch and last.train_accuracy - (last.validation_accuracy or 1) > _OVERFIT_BY:
        advice = "More images or stronger augmentation will help more than more epochs."
        yield Finding(
            "It does far better on its training images than on new ones.",
            advice,
            section="training",
        )


def about_data(checkup: Checkup) -> Iterator[Finding]:
    if checkup.conflicts:
        yield Finding(
            f"{counted(len(checkup.conflicts), 'picture')} found under different labels.",
            "Keep the right label of each. If they differ in a small fault, leave them.",
            section="duplicates",
        )
    if checkup.strong_suspects:
        yield Finding(
            f"{counted(checkup.strong_suspects, 'label')} may well be wrong.",
            "Look through the suspects, and correct those that are.",
            section="suspects",
        )
    if checkup.leaks:
        yield Finding(
            f"{counted(len(checkup.leaks), 'leak')}: the same picture or group in two splits.",
            "Regraft leaves out the training side of each; other tools would score too high.",
            section="duplicates",
        )
    if checkup.skipped:
        problem = f"Files or folders that could not be used: {len(checkup.skipped):,}."
        yield Finding(problem, "Each is listed with its reason.", section="skipped")

    training = checkup.counts.get("train") or checkup.counts.get("all", {})
    if len(checkup.classes) < 2:
        yield Finding("There is only one class.", "A classifier needs two or more.", serious=True)
    if absent := [n for n in checkup.classes if not training.get(n)]:
        problem = f"No training images of {listed(absent)}."
        yield Finding(problem, "Check the spelling in each split, or add some.", True, "data")
    if few := sorted(
        (n for n in training if 0 < training[n] < _FEW_IMAGES), key=lambda n: training[n]
    ):
        problem = f"Fewer than {_FEW_IMAGES} training images of {listed(few)}."
        yield Finding(
            problem, "Add some: the first few dozen of a class help most.", section="data"
        )


def _weak_classes(metrics: Metrics, scores: Scores) -> Iterator[Finding]:
    names, figures = metrics.classes, list(metrics.per_class.values())
    recalls = {
        i: c.recall for i, c in enumerate(figures) if c.recall is not None and c.support >= 5
    }
    weak = sorted(
        (i for i in recalls if recalls[i] < metrics.macro.recall - _WEAK_BY),
        key=lambda i: recalls[i],
    )
    for index in weak[:2]:
        advice = "Add more and more varied images of it."
        if not metrics.multi_label:
            answers = Counter(scores.decisions[(scores.labels == index) & ~scores.correct].tolist())
            if (other := answers.most_common(1)[0][0]) >= 0:
                advice = f"It is most often taken for “{names[other]}”. Add images of both."
        problem = f"Only {recalls[index]:.0%} of “{names[index]}” images are found."
        yield Finding(
            problem, advice, recalls[index] < 0.5 and not metrics.multi_label, "confusion"
        )
