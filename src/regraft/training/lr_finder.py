"""The learning-rate range test (Smith, arXiv 1506.01186)."""

import math

import numpy as np

from regraft.events import job
from regraft.networks.classifier import Classifier
from regraft.recipe.schema import Train
from regraft.training.context import Context
from regraft.training.learner import Learner
from regraft.training.loader import Loader
from regraft.training.teaching import Lessons

_RATES = np.geomspace(1e-6, 3, 60).tolist()
_SMOOTHING = 0.7


def find_lr(
    classifier: Classifier, stage: Train, index: int, context: Context, lessons: Lessons | None
) -> tuple[float, list[tuple[float, float]]]:
    """Train a throwaway copy at rising rates. Gives a tenth of the rate with the lowest loss.

    Also gives the curve, as pairs of rate and smoothed loss.
    """
    loader = Loader(stage, index, context, lessons)
    layers = (*stage.layers, *stage.rates)
    learner = Learner(
        classifier, stage.changed(ema=None, rates={}, layers=layers, compile=False), 1.0, context
    )
    learner.begin_training()
    batches = loader.first(len(_RATES))

    curve: list[tuple[float, float]] = []
    average = 0.0
    with job("Finding a learning rate", len(_RATES)) as advance:
        for step, (rate, batch) in enumerate(zip(_RATES, batches, strict=True), start=1):
            loss = float(learner.step(batch, rate)[0])
            average = _SMOOTHING * average + (1 - _SMOOTHING) * loss / batch.global_size
            smoothed = average / (1 - _SMOOTHING**step)
            if curve and not smoothed < 4 * max(curve[0][1], math.log(2)):
                break
            curve.append((rate, smoothed))
            advance(1)
        if len(curve) < len(_RATES):
            advance(len(_RATES) - len(curve))

    settled = curve[5:] or curve  # the first few are one batch's luck
    return float(f"{min(settled, key=lambda point: point[1])[0] / 10:.1g}"), curve
