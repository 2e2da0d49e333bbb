"""`report.html`: one offline file, from a run, an evaluation or a check of the data."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from functools import cache
from typing import Any

import jinja2
import numpy as np
from markupsafe import escape

from regraft.data.listing import Listing
from regraft.errors import InputError
from regraft.events import Epoch
from regraft.inference.predictor import Explain
from regraft.recipe.trial_record import TrialRecord
from regraft.report import charts, findings, wording
from regraft.report.checkup import Checkup
from regraft.report.pictures import Gallery, Tile, data_url, named, with_heat
from regraft.scoring.metrics import Metrics
from regraft.scoring.scores import Scores
from regraft.scoring.task import UNSURE, indicators
from regraft.search.study import Trial, as_table, ranked

# These bound the size of the page, whatever the number of images and classes.
MOST_SUSPECTS, MOST_COPY_SETS = 24, 12
_MOST_GROUPS, _MOST_IN_A_GROUP, _MOST_UNKNOWN = 6, 6, 12
_MOST_MISTAKES, _MOST_PAIRS, _MOST_IN_A_CELL, _MOST_CELL_IMAGES = 8, 30, 12, 500


@dataclass(frozen=True)
class Report:
    """The page shows whichever parts are given."""

    title: str
    gallery: Gallery
    metrics: Metrics | None = None
    scores: Scores | None = None
    explain: Explain | None = None
    checkup: Checkup | None = None
    history: Sequence[Epoch] = ()
    batch: Sequence[Tile] = ()
    kept: str = ""
    recipe: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    trials: Sequence[Trial] = ()
    metric: str = ""  # that the trials were ranked by
    planning: TrialRecord | None = None

    def findings(self) -> list[findings.Finding]:
        found = list(findings.about_data(self.checkup)) if self.checkup else []
        if self.metrics and self.scores:
            found = [
                *findings.unmet_needs(self.metrics),
                *findings.about_model(self.metrics, self.scores, self.history),
                *found,
            ]
        return sorted(found, key=lambda finding: not finding.serious)

    def suspects(self) -> list[Tile]:
        return [
            self.gallery.suspect(s)
            for s in (self.checkup.suspect_labels[:MOST_SUSPECTS] if self.checkup else ())
        ]

    def unknown(self) -> list[Tile]:
        """Scored images, from the most novel to the least."""
        if not self.scores or self.scores.novelty is None:
            return []
        novelty, paths = self.scores.novelty, self.gallery.catalog.listing.paths
        ranked = np.argsort(-novelty)[: np.count_nonzero(self.scores.unknown)].tolist()
        return [
            self.gallery.labelled(paths[self.scores.rows[i]], f"novelty {novelty[i]:.2f}")
            for i in _spread(ranked, _MOST_UNKNOWN)
        ]

    def unusual(self) -> list[Tile]:
        found = self.checkup.unusual if self.checkup else ()
        return [self.gallery.labelled(one.path, f"novelty {one.novelty:.2f}") for one in found]

    def poor_images(self) -> list[Tile]:
        found = _spread(self.checkup.poor_images if self.checkup else (), MOST_SUSPECTS)
        return [self.gallery.labelled(one.path, one.fault) for one in found]

    def copies(self) -> list[list[Tile]]:
        """Conflicts first, then leaks."""
        if not self.checkup:
            return []
        conflicts = self.checkup.conflicts
        leaked = {path for paths in self.checkup.leaks for path in paths}
        sets = sorted(self.checkup.duplicates, key=lambda paths: paths[0] not in leaked)
        ordered = dict.fromkeys(map(tuple, conflicts[:MOST_COPY_SETS] + sets[:MOST_COPY_SETS]))
        return [
            [self.gallery.labelled(path) for path in paths[:4]]
            for paths in list(ordered)[:MOST_COPY_SETS]
        ]

    def groups(self) -> list[tuple[int, list[Tile]]]:
        """Examples from the largest to the smallest, each with its size."""
        ordered = sorted(self.checkup.groups if self.checkup else (), key=len, reverse=True)
        return [
            (len(paths), [self.gallery.labelled(one) for one in _spread(paths, _MOST_IN_A_GROUP)])
            for paths in _spread(ordered, _MOST_GROUPS)
        ]

    def html(self) -> str:
        parts: dict[str, Any] = {"report": self, "metrics": self.metrics, "checkup": self.checkup}
        if any(epoch.epoch for epoch in self.history):
            parts["training"] = charts.training_charts(self.history)
        if self.trials:
            parts["trial_table"] = as_table(ranked(self.trials), self.metric)
            parts["trial_charts"] = charts.trial_charts(self.trials, self.metric)
        if self.metrics and self.scores:
            parts |= self._of_scores(self.scores, self.metrics.classes)
        page = render("report.html", **parts)
        for folder in _private_folders(self.gallery.catalog.listing):
            page = re.sub(rf"(?<![\w/\\<]){re.escape(escape(folder))}", "", page)
        return page

    def _of_scores(self, scores: Scores, classes: Sequence[str]) -> dict[str, Any]:
        parts: dict[str, Any] = {
            "mistakes": self._mistakes(scores, classes),
            "confidence": [charts.reliability_chart(scores)],
        }
        if scores.task.multi_label:
            return parts
        if len(classes) == 2:
            parts["confidence"] += charts.two_class_charts(scores, classes)

        confusion = charts.Confusion.of(scores, classes)
        is_matrix = len(classes) <= charts.MOST_MATRIX_CLASSES
        cells = (
            np.argwhere(confusion.counts).tolist()
            if is_matrix
            else confusion.worst_pairs(_MOST_PAIRS)
        )
        each = min(max(_MOST_CELL_IMAGES // max(len(cells), 1), 1), _MOST_IN_A_CELL)
        shown = {
            (t, a): self._cell(scores, t, a if a < len(classes) else UNSURE, each) for t, a in cells
        }
        return parts | {"confusion": confusion, "is_matrix": is_matrix, "cells": shown}

    def _cell(self, scores: Scores, true: int, answered: int, most: int) -> list[Tile]:
        inside = np.flatnonzero((scores.labels == true) & (scores.decisions == answered))
        confidence = (
            scores.probabilities[inside].max(axis=1)
            if answered == UNSURE
            else scores.probabilities[inside, answered]
        )
        order = np.argsort(-confidence, kind="stable")[:most]
        return [self.gallery.tile(scores.rows[inside[i]], f"{confidence[i]:.0%}") for i in order]

    def _mistakes(self, scores: Scores, classes: Sequence[str]) -> list[tuple[Tile, Tile | None]]:
        """The wrong answers given with the most confidence, each with its heat map."""
        given, true = (indicators(rows, len(classes)) for rows in (scores.decisions, scores.labels))
        wrongly_given = given & ~true
        confidence = scores.probabilities * wrongly_given
        count = min(_MOST_MISTAKES, wrongly_given.any(axis=1).sum())
        worst = np.argsort(-confidence.max(axis=1), kind="stable")[:count]
        answers = confidence[worst].argmax(axis=1)
        tiles = [
            self.gallery.tile(
                scores.rows[i],
                f"answered {classes[a]} ({confidence[i, a]:.0%})",
                f"labelled {named(scores.labels[i], classes)}",
            )
            for i, a in zip(worst, answers, strict=True)
        ]
        if tiles and self.explain:
            with suppress(InputError):  # a network without maps still gets its report
                heat = self.explain(self.gallery.pixels[scores.rows[worst]], answers)
                return [
                    (t, Tile(with_heat(t.image, h), ())) for t, h in zip(tiles, heat, strict=True)
                ]
        return [(tile, None) for tile in tiles]


def _private_folders(listing: Listing) -> list[str]:
    """Those above the data, the longest first. They are left out of a page, which gets sent on."""
    folders = {os.path.dirname(path) for path in listing.paths if os.path.isabs(path)}
    with suppress(ValueError):  # there are none, or they are on several drives
        folders = {os.path.commonpath(list(folders))}
    if listing.source and os.path.isabs(listing.source):
        folders.add(listing.source)
    above = {os.path.dirname(folder) for folder in folders}
    return sorted((f + os.sep for f in above if f != os.path.dirname(f)), key=len, reverse=True)


def _spread(values: Sequence[Any], most: int) -> list[Any]:
    places = np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)
    return [values[place] for place in places]


def render(template: str, **parts: Any) -> str:
    return _environment().get_template(template).render(**parts)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("regraft.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["words"] = wording
    environment.filters["astuple"] = astuple
    environment.filters["data_url"] = data_url
    environment.filters["percent"] = wording.percent
    environment.filters["thousands"] = "{:,}".format
    return environment
