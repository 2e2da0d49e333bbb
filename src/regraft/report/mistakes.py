"""The wrong predictions, as the page shows them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL.Image import Image

from regraft.errors import InputError
from regraft.inference.predictor import Explain
from regraft.report.charts import MOST_MATRIX_CLASSES, Confusion
from regraft.report.pictures import Gallery, Tile, as_image, named, with_heat
from regraft.scoring.scores import Scores
from regraft.scoring.task import UNSURE, Floats, Rows, indicators

# These bound the size of the page, whatever the number of images and classes.
_MOST_MISTAKES, _MOST_PAIRS, _MOST_IN_A_CELL, _MOST_CELL_IMAGES = 8, 30, 12, 500
_SHARP_CELLS = 5

Cell = tuple[int, int]  # of a Confusion


@dataclass(frozen=True)
class Mistakes:
    scores: Scores
    classes: Sequence[str]
    gallery: Gallery

    @cached_property
    def _confidences(self) -> Floats:
        """By image and class: how sure each wrong "yes" was, and for several labels each "no"."""
        scores, count = self.scores, len(self.classes)
        given, true = (indicators(rows, count) for rows in (scores.decisions, scores.labels))
        missed = (1 - scores.probabilities) * (true & ~given & scores.task.multi_label)
        return scores.probabilities * (given & ~true) + missed

    @cached_property
    def ranked(self) -> Rows:
        """Indices of the scores, the most confident mistake first."""
        wrong = np.flatnonzero(~self.scores.correct)
        return wrong[np.argsort(-self._confidences[wrong].max(axis=1), kind="stable")]

    def rows(self, most: int) -> Iterator[tuple[str, str, str, str]]:
        scores, paths = self.scores, self.gallery.catalog.listing.paths
        for i in self.ranked[:most].tolist():
            true, given = (
                named(rows[i], self.classes) for rows in (scores.labels, scores.decisions)
            )
            yield paths[scores.rows[i]], true, given, f"{self._confidences[i].max():.0%}"

    def worst(self, explain: Explain | None) -> list[tuple[Tile, Tile | None]]:
        """Each with a heat map for the class that it is most wrong about."""
        worst = self.ranked[:_MOST_MISTAKES]
        worst = worst[self._confidences[worst].any(axis=1)]
        rows, about = self.scores.rows[worst], self._confidences[worst].argmax(axis=1)
        tiles = [
            self.gallery.tile(self.scores.rows[i], *self._lines(i, index))
            for i, index in zip(worst.tolist(), about.tolist(), strict=True)
        ]
        if not (tiles and explain):
            return [(tile, None) for tile in tiles]

        pixels = self.gallery.pixels[rows]
        maps: list[Image | None] = [None] * len(tiles)
        with suppress(InputError):  # a network without maps still gets its report
            maps = list(map(with_heat, map(as_image, pixels), explain(pixels, about), strict=True))
        return [
            (tile, replace(tile, image=self.gallery.unstretched(row, image)) if image else None)
            for tile, row, image in zip(tiles, rows.tolist(), maps, strict=True)
        ]

    def missed(self, index: int) -> list[Tile]:
        """Images that have a label which the model does not give them."""
        scores = self.scores
        inside = np.flatnonzero(scores.labels[:, index] & ~scores.decisions[:, index])
        order = inside[np.argsort(scores.probabilities[inside, index])][:_MOST_IN_A_CELL]
        return [self.gallery.tile(scores.rows[i], *self._lines(i, index)) for i in order.tolist()]

    def cells(self, confusion: Confusion, linked: Sequence[Cell]) -> dict[Cell, list[Tile]]:
        """All that are not empty or, among many classes, the worst and those that are `linked`."""
        cells = list(dict.fromkeys([*confusion.worst_pairs(_MOST_PAIRS), *linked]))
        sharp = {*cells[:_SHARP_CELLS], *linked}
        if len(self.classes) <= MOST_MATRIX_CLASSES:
            cells = [(true, given) for true, given in np.argwhere(confusion.counts).tolist()]
        each = min(max(_MOST_CELL_IMAGES // max(len(cells), 1), 1), _MOST_IN_A_CELL)
        return {cell: self._cell(*cell, each, cell in sharp) for cell in cells}

    def _cell(self, true: int, given: int, most: int, sharp: bool) -> list[Tile]:
        scores, given = self.scores, given if given < len(self.classes) else UNSURE
        inside = np.flatnonzero((scores.labels == true) & (scores.decisions == given))
        shares = scores.probabilities[inside]
        confidence = shares.max(axis=1) if given == UNSURE else shares[:, given]
        return [
            self.gallery.tile(scores.rows[inside[i]], f"{confidence[i]:.0%}", sharp=sharp)
            for i in np.argsort(-confidence, kind="stable")[:most].tolist()
        ]

    def _lines(self, i: int, index: int) -> list[str]:
        scores, classes = self.scores, self.classes
        about = f"{classes[index]} ({scores.probabilities[i, index]:.0%})"
        labelled = f"labelled {named(scores.labels[i], classes)}"
        if not scores.task.multi_label:
            return [f"predicted {about}", labelled]
        fault = "missed" if scores.labels[i, index] else "wrongly added"
        return [f"{fault} {about}", f"predicted {named(scores.decisions[i], classes)}", labelled]
