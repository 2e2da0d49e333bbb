"""Images that are blank, very dark or very blurred, beside the others of their data set."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from regraft.data.pixels import Pixels
from regraft.inference.batches import batch_size, forward
from regraft.scoring.task import Floats, Labels

Fault = Literal["blank", "very dark", "very blurred"]

# For contrast, brightness and sharpness in turn: the fault, and the share of the usual value that
# an image must fall below.
_FAULTS: dict[Fault, float] = {"blank": 0.1, "very dark": 0.25, "very blurred": 0.3}
_USUAL_QUANTILE, _FEWEST_IN_A_CLASS = 0.25, 8


@dataclass(frozen=True)
class PoorImage:
    path: str
    fault: Fault


def poor_images(pixels: Pixels) -> list[PoorImage]:
    """As the model would see them. Each is listed once, for its first fault."""
    listing = pixels.catalog.listing
    rows = np.arange(len(listing))
    measures = forward(_measures, pixels, rows, batch_size(pixels.framing), "Checking images")
    usual = _usual(measures, listing.labels, len(listing.classes))
    is_poor = measures < usual * list(_FAULTS.values())
    faults = list(_FAULTS)
    return [
        PoorImage(listing.paths[row], faults[is_poor[row].argmax()])
        for row in np.flatnonzero(is_poor.any(axis=1)).tolist()
    ]


def _measures(pixels: NDArray[np.uint8]) -> Floats:
    """Each image's contrast, brightness and sharpness, which looks at its strongest edges."""
    grey = np.einsum("ihwc->ihw", pixels, dtype=np.float32) / pixels.shape[3]
    grey = np.pad(grey, ((0, 0), (1, 1), (1, 1)), mode="edge")
    inner = grey[:, 1:-1, 1:-1]
    around = grey[:, 2:, 1:-1] + grey[:, :-2, 1:-1] + grey[:, 1:-1, 2:] + grey[:, 1:-1, :-2]
    bends = np.abs(around - 4 * inner).reshape(len(grey), -1)
    darkest, brightest = np.quantile(inner.reshape(len(grey), -1), [0.001, 0.999], axis=1)
    contrast = brightest - darkest
    sharpness = np.quantile(bends, 0.999, axis=1) / (contrast + 1)
    return np.column_stack([contrast, brightest, sharpness])


def _usual(measures: Floats, labels: Labels, classes: int) -> Floats:
    """For each image, a low value of all images or of its class. Calm seas are not blank."""
    usual = np.tile(np.quantile(measures, _USUAL_QUANTILE, axis=0), (len(measures), 1))
    for index in range(classes):
        members = labels[:, index] if labels.ndim == 2 else labels == index
        if np.count_nonzero(members) >= _FEWEST_IN_A_CLASS:
            in_class = np.quantile(measures[members], _USUAL_QUANTILE, axis=0)
            usual[members] = np.minimum(usual[members], in_class)
    return usual
