"""What an export is given and what it gives back.

A target has a row in `recipe/targets.py`, and here a module of its name that is an `Exporter`.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import Split
from regraft.data.pixels import Pixels
from regraft.inference.batches import Compute
from regraft.inference.spec import ModelSpec
from regraft.recipe.targets import Target
from regraft.scoring.scores import Scores
from regraft.scoring.task import Rows

if TYPE_CHECKING:
    from regraft.networks.classifier import Classifier


@dataclass(frozen=True)
class RunImages:
    """The rows of a run's Catalog, of which those that are `present` can still be read."""

    pixels: Pixels
    present: Rows
    unseen: Scores | None  # that the run made its choices on
    reported: Scores

    def sample(self, rows: Rows, most: int) -> Rows:
        """Up to so many of these rows that are present, at random but the same each time."""
        return np.random.default_rng(0).permutation(np.intersect1d(rows, self.present))[:most]

    def for_calibration(self, most: int) -> NDArray[np.uint8]:
        return self.pixels[self.sample(self.pixels.catalog.rows(Split.TRAIN), most)]


@dataclass(frozen=True)
class ExportJob:
    classifier: Classifier
    samples: NDArray[np.uint8]  # to check the export on
    path: Path
    opset: int | None = None
    int8: bool = False
    images: RunImages | None = None  # for int8, and for a target that needs them


@dataclass(frozen=True)
class Measured:
    """`score` is accuracy, or for a multi-label model mean average precision."""

    bytes: int
    milliseconds: float
    score: float


@dataclass(frozen=True)
class Int8:
    """Before and after, on so many `images` of the split that the run reported on."""

    fp32: Measured
    int8: Measured
    split: str
    images: int
    unknown_agreement: float | None = None  # the share that both or neither call unknown


@dataclass(frozen=True)
class Export:
    """`difference` is the largest in any probability between the fp32 export and the run."""

    path: str
    target: Target
    difference: float
    checked_images: int
    int8: Int8 | None = None
    constructor: str | None = None  # the Python that makes the model that a state dict is for


class Exporter(Protocol):
    def check(self, classifier: Classifier) -> object:
        """Refuse a model that cannot be written. Only for a target that `is_tried_first`."""

    def runnable(self, classifier: Classifier) -> Compute:
        """The export in memory, unchecked. Only for a target that some are `timed_as`."""

    def write(self, job: ExportJob) -> Export:
        """Compare the export with the classifier, and write it only if they agree."""


def label_lines(spec: ModelSpec) -> str:
    return "".join(" ".join(name.split()) + "\n" for name in spec.classes)


def exporter_for(target: Target) -> Exporter:
    """Imported only now, as each needs large libraries of its own."""
    return cast(Exporter, import_module(f"regraft.exporting.{target.replace('-', '_')}"))
