"""The check that every export passes before it is written."""

import numpy as np
from numpy.typing import NDArray

from regraft.errors import RegraftError
from regraft.inference.batches import Compute
from regraft.networks.classifier import Classifier
from regraft.runtime.devices import choose_device

TOLERANCE = 1e-3


def check_parity(classifier: Classifier, exported: Compute, pixels: NDArray[np.uint8]) -> float:
    """The largest difference in any probability, alone and in a batch. Fails past `TOLERANCE`.

    Confident answers hide faults in their probabilities, so the logits must agree too.
    """
    expected = choose_device("cpu", "fp32").computing(classifier)(pixels)
    parts = [part for part in (pixels[:1], pixels[1:]) if len(part)]
    found = np.concatenate([exported(part) for part in parts])

    probabilities = classifier.spec.task.probabilities
    difference = float(np.abs(probabilities(found) - probabilities(expected)).max())
    if not (difference <= TOLERANCE and np.allclose(found, expected, rtol=1e-2, atol=2e-2)):
        raise RegraftError(
            f"The exported model disagrees with the trained one (by {difference:.2g} in "
            f"probability and {np.abs(found - expected).max():.2g} in logits), so nothing was "
            "written."
        )
    return difference
