"""A head from a bare state dict does not say which class each of its outputs is for."""

import numpy as np
import torch

from regraft.data.listing import Split
from regraft.data.sampling import round_robin_order
from regraft.events import Note, emit
from regraft.networks.classifier import Classifier
from regraft.scoring.metrics import compute_metrics
from regraft.scoring.scores import Role
from regraft.scoring.task import indicators
from regraft.training.context import Context

_IMAGES, _IMAGES_PER_CLASS = 300, 5
_LEAST_GAIN = 0.1  # in mean average precision, for another order to be believed


@torch.no_grad()
def match_head_to_labels(classifier: Classifier, context: Context) -> None:
    """Reorder the outputs, if another order clearly agrees better with the training labels."""
    from scipy.optimize import linear_sum_assignment

    catalog, names = context.catalog, context.catalog.classes.names
    rows = np.random.default_rng(context.plan.seed).permutation(catalog.rows(Split.TRAIN))
    rows = rows[round_robin_order(catalog.labels[rows])]
    rows = rows[: max(_IMAGES, _IMAGES_PER_CLASS * len(names))]
    scores = context.score(classifier, rows, Role.TRAINED_ON, "Checking the head")

    truth, found = indicators(scores.labels, len(names)), scores.probabilities
    agreement = (truth - truth.mean(axis=0)).T @ found / np.maximum(truth.sum(axis=0), 1)[:, None]
    order = linear_sum_assignment(agreement, maximize=True)[1]
    is_one_logit = classifier.spec.outputs == 1
    logits = scores.logits * (1 - 2 * order[0]) if is_one_logit else scores.logits[:, order]
    before, after = (
        compute_metrics(s, names).mean_average_precision
        for s in (scores, catalog.scores(rows, logits))
    )
    if after - before < _LEAST_GAIN:
        return

    for parameter in classifier.head.last.parameters():
        parameter.copy_(-parameter if is_one_logit else parameter[order.tolist()])
    first = names[int(order.argmin())]
    emit(Note(f'The head had its classes in another order, with "{first}" first. It is reordered.'))
