"""`report.html`: one offline file, from a run, an evaluation or a check of the data."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from functools import cache
from typing import Any

import jinja2
import numpy as np
from markupsafe import escape

from regraft.data.listing import Listing, Split
from regraft.events import Epoch
from regraft.inference.predictor import Explain
from regraft.recipe.trial_record import TrialRecord
from regraft.report import charts, findings, wording
from regraft.report.checkup import Checkup
from regraft.report.mistakes import Mistakes
from regraft.report.pictures import Gallery, Tile, data_url
from regraft.scoring.metrics import Metrics
from regraft.scoring.scores import Scores
from regraft.search.study import Trial, as_table, ranked

# These bound the size of the page, whatever the number of images and classes.
MOST_SUSPECTS, MOST_COPY_SETS = 24, 12
_MOST_GROUPS, _MOST_IN_A_GROUP, _MOST_UNKNOWN = 6, 6, 12
_MOST_CHANGES, _MOST_ROWS = 18, 1000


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
            (len(paths), [self.gallery.labelled(one, sharp=False) for one in some])
            for paths in _spread(ordered, _MOST_GROUPS)
            for some in [_spread(paths, _MOST_IN_A_GROUP)]
        ]

    def changes(self) -> Iterator[tuple[str, int, list[Tile]]]:
        """Some of the images that another model predicts differently, and how many there are."""
        changed = self.metrics.against.changed if self.metrics and self.metrics.against else ()
        for title, found in (
            ("Only the other is right", [c for c in changed if c.other_label == c.true]),
            ("Only this model is right", [c for c in changed if c.label == c.true]),
            ("Both are wrong", [c for c in changed if c.true not in (c.label, c.other_label)]),
        ):
            tiles = [
                self.gallery.tile(self.gallery.row_of[c.path], *wording.change_lines(c))
                for c in _spread(found, _MOST_CHANGES)
            ]
            yield title, len(found), tiles

    def training_images(self) -> tuple[int, int]:
        """How many the curves were measured on: of training, and of validation."""
        catalog = self.gallery.catalog
        return len(catalog.rows(Split.TRAIN)), len(catalog.choice_rows)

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
        mistakes = Mistakes(scores, classes, self.gallery)
        parts: dict[str, Any] = {
            "mistakes": mistakes,
            "confidence": [charts.reliability_chart(scores)],
        }
        linked = [finding.section.split("-") for finding in self.findings()]
        if scores.task.multi_label:
            return parts | {"missed": [int(link[1]) for link in linked if link[0] == "missed"]}
        if len(classes) == 2:
            parts["confidence"] += charts.two_class_charts(scores, classes)

        confusion = charts.Confusion.of(scores, classes)
        cells = [(int(link[1]), int(link[2])) for link in linked if link[0] == "cell"]
        return parts | {
            "confusion": confusion,
            "is_matrix": len(classes) <= charts.MOST_MATRIX_CLASSES,
            "cells": mistakes.cells(confusion, cells),
        }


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
    environment.globals["most_rows"] = _MOST_ROWS
    environment.filters["astuple"] = astuple
    environment.filters["data_url"] = data_url
    environment.filters["percent"] = wording.percent
    environment.filters["thousands"] = "{:,}".format
    return environment
