"""Scoring a held-out split in which some images are related to training images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from regraft.data.catalog import Catalog
from regraft.scoring.metrics import Metrics, RandomSample, Relations, Skipped, compute_metrics
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Floats, indicators

MOST_SHARED = 0.8  # of a split or a class: with more, too few others are left to judge it by
FEWEST_AT_RANDOM = 20  # images, to give a score for
_MOST_INFLATION, _ONE_SIDED_95 = 0.01, 1.645


def fair_metrics(
    scores: Scores,
    shared: NDArray[np.bool_],
    relations: Relations,
    catalog: Catalog,
    split: str,
    skipped: Sequence[Skipped] = (),
) -> tuple[Scores, Metrics]:
    """The scores to report, and their metrics.

    The `shared` images are left out where they raise the score. Otherwise the split stays whole:
    some images look alike by chance, and a published test set should give a comparable figure.
    """
    listing, names = catalog.listing, catalog.classes.names
    truth, skipped = indicators(scores.labels, len(names)), [*listing.skipped, *skipped]
    counts = truth.sum(axis=0)
    mostly = np.flatnonzero(truth[shared].sum(axis=0) > MOST_SHARED * counts).tolist()
    relations = replace(
        relations, shared=int(shared.sum()), shared_classes=tuple(names[i] for i in mostly)
    )
    if shared.all():
        scores = replace(scores, role=Role.TRAINED_ON)
    elif shared.any():
        with_them = compute_metrics(scores, names).headline
        without = compute_metrics(scores.take(~shared), names).headline
        relations = replace(relations, with_shared=with_them, without_shared=without)
        if scores.task.multi_label:
            left_out = shared & (with_them - without > _MOST_INFLATION)
        else:
            left_out = shared & _inflated_classes(scores, shared, len(names))[scores.labels]
        if left_out.any():
            reason = "it seems to show the same thing as a training image, so it is not scored"
            skipped += [Skipped(listing.paths[row], reason) for row in scores.rows[left_out]]
            scores, relations = scores.take(~left_out), replace(relations, shared_left_out=True)

    groups = catalog.groups[scores.rows]
    metrics = compute_metrics(scores, names, split, skipped, groups, relations)
    return scores, metrics.model_copy(update={"random_sample": _random_sample(scores, catalog)})


def _random_sample(scores: Scores, catalog: Catalog) -> RandomSample | None:
    if not (partly := catalog.listing.partly):
        return None
    drawn = scores.take(
        np.array([catalog.listing.paths[r] in partly.at_random for r in scores.rows])
    )
    if len(drawn.rows) < FEWEST_AT_RANDOM or (drawn.task.multi_label and not drawn.labels.any()):
        return RandomSample(partly.unlabelled, len(drawn.rows))
    found = compute_metrics(drawn, catalog.classes.names, "all", (), catalog.groups[drawn.rows])
    return RandomSample(partly.unlabelled, found.images, found.headline, found.headline_interval)


def _inflated_classes(scores: Scores, shared: NDArray[np.bool_], count: int) -> NDArray[np.bool_]:
    """None, unless the shared images raise accuracy or balanced accuracy beyond chance.

    They are compared within each class (the Mantel-Haenszel test), because the classes that are
    easiest are also those whose images look most alike.
    """

    def per_class(chosen: NDArray[np.bool_]) -> Floats:
        return np.bincount(scores.labels[chosen], minlength=count).astype(float)

    images, right = np.bincount(scores.labels, minlength=count), per_class(scores.correct)
    others, recall = per_class(~shared), right / np.maximum(images, 1)
    missing = others * recall - per_class(scores.correct & ~shared)  # of the others, were all alike
    variance = recall * (1 - recall) * others * (images - others) / np.maximum(images - 1, 1)

    gains = missing / np.maximum(others, 1)
    inflation = max(np.average(gains, weights=images), gains[images > 0].mean())
    is_real = missing.sum() > _ONE_SIDED_95 * variance.sum() ** 0.5
    is_inflated = is_real and inflation > _MOST_INFLATION
    return is_inflated & ((gains > 0) | (others == 0))
