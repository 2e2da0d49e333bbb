"""Feed: the images of each training step, a pure function of the seed and the step's number."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import Split
from regraft.data.pixels import Pixels
from regraft.inference.batches import one_ahead
from regraft.recipe.schema import Train
from regraft.scoring.task import Labels
from regraft.training.augment import training_framing
from regraft.training.learner import batches
from regraft.training.workspace import Workspace


@dataclass(frozen=True)
class Batch:
    pixels: NDArray[np.uint8]
    labels: Labels
    random: np.random.Generator  # for this step's augmentation


class Feed:
    """Having no state of its own, it resumes anywhere from the step's number alone."""

    def __init__(self, stage: Train, index: int, space: Workspace) -> None:
        self._rows, self._labels = space.catalog.rows(Split.TRAIN), space.catalog.labels
        self._places = batches(len(self._rows), stage.batch_size * stage.accumulate)
        self._seed = space.recipe.seed, index
        self._pixels = Pixels(
            space.catalog, training_framing(space.pixels.framing, space.recipe.augment)
        )
        self._pixels.prepare(self._rows)

    def __len__(self) -> int:
        """Steps in an epoch."""
        return len(self._places)

    def epoch(self, number: int, start: int = 0) -> Iterator[Batch]:
        """The batches of an epoch, from its step `start` on."""
        order = np.random.default_rng([*self._seed, number]).permutation(self._rows)

        def load(step: int) -> Batch:
            rows = order[self._places[step]]
            random = np.random.default_rng([*self._seed, number, step + 1])
            return Batch(self._pixels[rows], self._labels[rows], random)

        return one_ahead(load, range(start, len(self)))
