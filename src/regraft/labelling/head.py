"""The head that is fitted again after each action: ridge regression, in closed form."""

import numpy as np

from regraft.scoring.task import Floats, Mask, Rows, Task, log_prior

FOLDS = 10
_PENALTY = 0.3


def fit_logits(vectors: Floats, rows: Rows, truth: Mask, folds: Rows, task: Task) -> Floats:
    """For every vector. Those of the labelled `rows` are from a head without their fold.

    They are only ranked and compared, so they are not calibrated.
    """
    known = np.column_stack([vectors[rows], np.ones(len(rows), np.float32)])
    parts = [folds == fold for fold in np.unique(folds)]
    grams = [known[part].T @ known[part] for part in parts]
    moments = [known[part].T @ truth[part].astype(np.float32) for part in parts]
    gram = np.sum(grams, axis=0, dtype=np.float64) + _PENALTY * np.eye(known.shape[1])
    moment = np.sum(moments, axis=0, dtype=np.float64)

    weights = np.linalg.solve(gram, moment).astype(np.float32)
    outputs = vectors @ weights[:-1] + weights[-1]
    for part, own_gram, own_moment in zip(parts, grams, moments, strict=True):
        without = np.linalg.solve(gram - own_gram, moment - own_moment)
        outputs[rows[part]] = known[part] @ without.astype(np.float32)

    return _log_odds(outputs, rows, truth) if task.multi_label else outputs


def _log_odds(outputs: Floats, rows: Rows, truth: Mask) -> Floats:
    """As if each label's outputs were normal, with one mean where it applies and one where not."""
    held = outputs[rows]
    present, absent = ((held * m).sum(axis=0) / m.sum(axis=0).clip(1) for m in (truth, ~truth))
    variance = np.square(held - np.where(truth, present, absent)).mean(axis=0) + 1e-4
    slope = (present - absent).clip(0) / variance
    return slope * (outputs - (present + absent) / 2) + log_prior(truth, truth.shape[1])
