"""Scoring a held-out split in which some images are related to training images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from regraft.data.catalog import Catalog
from regraft.scoring.metrics import Metrics, Relations, Skipped, compute_metrics
from regraft.scoring.scores import Role, Scores

_MOST_INFLATION = 0.01


def fair_metrics(
    scores: Scores,
    shared: NDArray[np.bool_],
    relations: Relations,
    catalog: Catalog,
    split: str,
    skipped: Sequence[Skipped] = (),
) -> tuple[Scores, Metrics]:
    """The scores to report, and their metrics.

    The `shared` images are left out if they raise the headline by more than a point. Otherwise
    the split stays whole: some images look alike by chance, and a published test set should give
    a figure that others can compare with.
    """
    listing, names = catalog.listing, catalog.classes.names
    relations, skipped = replace(relations, shared=int(shared.sum())), [*listing.skipped, *skipped]
    if shared.all():
        scores = replace(scores, role=Role.TRAINED_ON)
    elif shared.any():
        others = scores.take(~shared)
        with_them, without = (compute_metrics(s, names).headline for s in (scores, others))
        relations = replace(relations, with_shared=with_them, without_shared=without)
        if with_them - without > _MOST_INFLATION:
            reason = "it seems to show the same thing as a training image, so it is not scored"
            skipped += [Skipped(listing.paths[row], reason) for row in scores.rows[shared]]
            scores, relations = others, replace(relations, shared_left_out=True)

    groups = catalog.groups[scores.rows]
    return scores, compute_metrics(scores, names, split, skipped, groups, relations)
