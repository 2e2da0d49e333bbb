"""The check that every export passes before it is written."""

import numpy as np
import torch
from numpy.typing import NDArray

from regraft.errors import RegraftError
from regraft.inference.batches import Compute, logits_and_novelty
from regraft.networks.classifier import Classifier
from regraft.runtime.devices import choose_device

TOLERANCE, _NOVELTY_TOLERANCE = 1e-3, 1e-2


def check_parity(classifier: Classifier, exported: Compute, pixels: NDArray[np.uint8]) -> float:
    """The largest difference in any probability, alone and in a batch. Fails past `TOLERANCE`.

    Confident answers hide faults in their probabilities, so the logits must agree too. So must
    the novelty, also of two images that are inverted to make them unusual.
    """
    compute = choose_device("cpu", "fp32").computing(
        lambda pixels: torch.column_stack(classifier.logits_and_novelty(pixels))
    )
    pixels = np.concatenate([pixels, 255 - pixels[:2]]) if classifier.novelty else pixels
    parts = [part for part in (pixels[:1], pixels[1:]) if len(part)]
    expected, novelty = logits_and_novelty(compute(pixels))
    found, found_novelty = logits_and_novelty(np.concatenate([exported(part) for part in parts]))

    probabilities = classifier.spec.task.probabilities
    difference = float(np.abs(probabilities(found) - probabilities(expected)).max())
    if not (difference <= TOLERANCE and np.allclose(found, expected, rtol=1e-2, atol=2e-2)):
        raise RegraftError(
            f"The exported model disagrees with the trained one (by {difference:.2g} in "
            f"probability and {np.abs(found - expected).max():.2g} in logits), so nothing was "
            "written."
        )
    if not np.allclose(found_novelty, novelty, rtol=_NOVELTY_TOLERANCE, atol=_NOVELTY_TOLERANCE):
        raise RegraftError(
            "The exported model disagrees with the trained one (by "
            f"{np.abs(found_novelty - novelty).max():.2g} in novelty), so nothing was written."
        )
    return difference
