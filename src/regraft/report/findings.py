"""The few things about a model or its data that are most worth fixing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regraft.errors import did_you_mean
from regraft.events import Epoch
from regraft.flags import option
from regraft.report.checkup import Checkup
from regraft.report.wording import counted, drift, listed, percent, span, stated_need
from regraft.scoring.drift import UnknownCount
from regraft.scoring.metrics import Metrics
from regraft.scoring.scores import Role, Scores

_FEW_IMAGES, _POOR, _FAR_OUT = 20, 0.8, 1.15
_WIDE_INTERVAL, _WEAK_BY, _OVERFIT_BY, _MISCALIBRATED = 0.08, 0.1, 0.15, 0.07


@dataclass(frozen=True)
class Finding:
    problem: str
    advice: str
    serious: bool = False
    section: str = ""  # of the page that shows it

    def __str__(self) -> str:
        return f"{self.problem} {self.advice}"


def unmet_needs(metrics: Metrics) -> Iterator[Finding]:
    for need in metrics.needs:
        if need.reached is None or need.interval is None:
            yield Finding(stated_need(need, metrics), "Score it on more images.")
        elif need.reached < need.wanted:
            is_real = need.interval[1] < need.wanted
            advice = "Add images like the missed ones and train again, or ask for less."
            advice = advice if is_real else "That is within chance."
            yield Finding(stated_need(need, metrics), advice, is_real)


def about_sharing(metrics: Metrics) -> Iterator[Finding]:
    related = metrics.related
    if related and (related.shared_left_out or related.split_unused):
        advice = "Make the split again, with all images of each thing on one side."
        yield Finding(
            "The data's own split would give too high a score.", advice, section="related"
        )
    if related and related.shared_classes and metrics.role != Role.TRAINED_ON:
        names = listed(related.shared_classes)
        problem = f"Nearly all held-out images of {names} look like training images."
        advice = "If they show the same things, that recall is too high. Score it on new images."
        yield Finding(problem, advice, section="related")
    if related and not related.searched:
        advice = "If several images show one thing, the score is too high."
        yield Finding("The images were not compared by their looks.", advice)


def about_lacking(metrics: Metrics) -> Iterator[Finding]:
    if not metrics.lacks:
        return
    others = {name: c for name, c in metrics.per_class.items() if name not in metrics.lacks}
    images = sum(metrics.per_class[name].support for name in metrics.lacks)
    hint = did_you_mean(metrics.lacks[0], (name for name, c in others.items() if not c.support))
    problem = f"The model has no class {listed(metrics.lacks)}{hint}."
    advice = f"Those images count as mistakes: {images:,}."
    if not metrics.multi_label and images < metrics.images:
        rest = metrics.accuracy * metrics.images / (metrics.images - images)
        advice += f" On the others, the accuracy is {rest:.1%}."
    yield Finding(problem, advice, serious=True, section="classes")


def about_picking(metrics: Metrics) -> Iterator[Finding]:
    if sample := metrics.random_sample:
        problem = (
            f"The score may be too high or too low for the {sample.unlabelled:,} unlabelled "
            "images, as the labelled ones were picked for being easy or hard."
        )
        advice = "For a fair score, label more pages under “Check” in `regraft label`."
        if sample.score is not None:
            advice = (
                f"On the {sample.images:,} that were drawn at random, it is "
                f"{percent(sample.score)} ({span(sample.interval)})."
            )
        yield Finding(problem, advice, serious=True)


def about_drift(count: UnknownCount) -> Iterator[Finding]:
    if count.has_drifted:
        advice = "Check the camera, light and crop. If they are as they should be, train on some."
        yield Finding(drift(count), advice, serious=True, section="unknown")


def about_unknown_classes(metrics: Metrics) -> Iterator[Finding]:
    """Drift in only some classes."""
    count = UnknownCount.of(metrics)
    often = [
        name
        for name, figures in metrics.per_class.items()
        if UnknownCount(count.expected, figures.support, figures.unknown).has_drifted
    ]
    if often and not count.has_drifted:
        problem = f"Images of {listed(often)} are often unknown, and then get no label."
        advice = (
            "Add more and more varied images of that class, or have a person check unknown ones."
        )
        yield Finding(problem, advice, section="unknown")


def about_accuracy(metrics: Metrics) -> Iterator[Finding]:
    if metrics.lacks:  # which lowers it, and has a finding of its own
        return
    low, high = metrics.headline_interval
    reached = metrics.decisions.plain_accuracy if metrics.decisions else metrics.accuracy
    reached = metrics.mean_average_precision if metrics.multi_label else reached
    advice = (
        f"Add images, or try a larger {option('size')}, a stronger {option('model')}, or "
        f"{option('epochs')}."
    )
    # A balanced model may trail the commonest class's share and still find every class.
    least, _ = metrics.mean_recall_interval or (0, 1)
    scored = sum(bool(figures.support) for figures in metrics.per_class.values())
    finds_all = not metrics.multi_label and least > min(_POOR, 1 / scored + _WEAK_BY)
    if reached - (high - low) / 2 <= metrics.baseline < 1 and not finds_all:
        problem = "The model is not clearly better than guessing from the class frequencies."
        yield Finding(problem, f"Check that the labels show in the images. {advice}", serious=True)
    elif reached < _POOR:
        wrong = "Many" if metrics.multi_label else f"{1 - reached:.0%}"
        yield Finding(f"{wrong} of its best guesses are wrong.", advice, serious=reached < 0.5)


def about_model(metrics: Metrics, scores: Scores, history: Sequence[Epoch]) -> Iterator[Finding]:
    low, high = metrics.headline_interval
    yield from about_drift(UnknownCount.of(metrics))
    yield from about_unknown_classes(metrics)
    yield from about_accuracy(metrics)
    yield from about_sharing(metrics)
    yield from about_lacking(metrics)
    yield from about_picking(metrics)
    if metrics.role == Role.UNCHECKED:
        advice = "Only a run folder lists what was seen. Score on new images to be sure."
        yield Finding("These images may have been trained on.", advice)
    elif metrics.role in (Role.USED_FOR_CHOICES, Role.TRAINED_ON):
        advice = "Score on images that had no part in the run before you rely on it."
        yield Finding(
            "The score is not from held-out images.", advice, metrics.role == Role.TRAINED_ON
        )

    if not (metrics.decisions and metrics.decisions.unsure):  # which lowers every recall
        yield from _weak_classes(metrics, scores)
    if unscored := [name for name, figures in metrics.per_class.items() if not figures.support]:
        problem = f"Nothing is known about {listed(unscored)}."
        yield Finding(
            problem,
            "None of its images could be held out. Add images of other things of that class.",
            section="classes",
        )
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
            f"{counted(len(checkup.leaks), 'leak')}: the same image or group in two splits.",
            "Regraft does not let them raise its score; other tools would score too high.",
            section="related",
        )
    if strays := sum(image.novelty > _FAR_OUT for image in checkup.unusual):
        at_least = "at least " * (strays == len(checkup.unusual))
        problem = f"Training images that are unlike the rest: {at_least}{strays}."
        yield Finding(problem, "Remove any that do not belong.", section="unknown")
    if checkup.poor_images:
        problem = f"Blank, very dark or very blurred images: {len(checkup.poor_images):,}."
        yield Finding(problem, "Remove those that show nothing of their class.", section="poor")
    if checkup.skipped:
        problem = f"Files or folders that could not be used: {len(checkup.skipped):,}."
        yield Finding(problem, "Each is listed with its reason.", section="skipped")

    training = checkup.counts.get("train") or checkup.counts.get("all", {})
    if len(checkup.classes) < 2:
        yield Finding("There is only one class.", "A classifier needs two or more.", serious=True)
    if absent := [n for n in checkup.classes if not training.get(n)]:
        problem = f"No training images of {listed(absent)}."
        yield Finding(problem, "Check the spelling in each split, or add some.", True, "data")
    yield from about_groups(checkup)
    if few := sorted(
        (n for n in training if 0 < training[n] < _FEW_IMAGES), key=lambda n: training[n]
    ):
        problem = f"Fewer than {_FEW_IMAGES} training images of {listed(few)}."
        yield Finding(
            problem, "Add some: the first few dozen of a class help most.", section="data"
        )


def about_groups(checkup: Checkup) -> Iterator[Finding]:
    sizes = {n: sum(counts[n] for counts in checkup.counts.values()) for n in checkup.classes}
    if alone := [n for n, groups in checkup.groups_per_class.items() if groups == 1 < sizes[n]]:
        problem = f"All images of {listed(alone)} are in one group, so none can be held out."
        advice = "Add images of other things of that class, or check how the groups are named."
        yield Finding(problem, advice, True, "related")
    if checkup.collapsing:
        problem = f"Nearly all images of {listed(checkup.collapsing)} seem to show one thing."
        advice = "They had to be divided to be scored, so that score may be too high. Add others."
        yield Finding(problem, advice, True, "related")


def _weak_classes(metrics: Metrics, scores: Scores) -> Iterator[Finding]:
    names, figures = metrics.classes, list(metrics.per_class.values())
    recalls = {
        i: c.recall
        for i, c in enumerate(figures)
        if c.recall is not None and c.support >= 5 and names[i] not in metrics.lacks
    }
    weak = sorted(
        (i for i in recalls if recalls[i] < metrics.macro.recall - _WEAK_BY),
        key=lambda i: recalls[i],
    )
    for index in weak[:2]:
        advice, section = "Add more and more varied images of it.", f"missed-{index}"
        if not metrics.multi_label:
            answers = Counter(scores.decisions[(scores.labels == index) & ~scores.correct].tolist())
            other = answers.most_common(1)[0][0]
            section = f"cell-{index}-{other if other >= 0 else len(names)}"
            if other >= 0:
                advice = f"It is most often taken for “{names[other]}”. Add images of both."
        problem = f"Only {recalls[index]:.0%} of “{names[index]}” images are found."
        yield Finding(problem, advice, recalls[index] < 0.5 and not metrics.multi_label, section)
