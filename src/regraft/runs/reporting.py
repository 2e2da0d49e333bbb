"""Writing the page and the figures of a run, an evaluation or an inspection."""

import platform
import time
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.data.catalog import Catalog
from regraft.data.listing import Split
from regraft.data.related.relating import Related, find_related
from regraft.data.related.sharing import fair_metrics
from regraft.data.scan import Scan
from regraft.events import Event, Progress
from regraft.recipe.files import recipe_text
from regraft.recipe.trial_record import TrialRecord, cost_of_size
from regraft.report.charts import Confusion, training_charts
from regraft.report.checkup import Checkup, check_up
from regraft.report.page import Report
from regraft.report.pictures import Gallery, Tile, as_image, named
from regraft.report.wording import headline_name
from regraft.runs import run_folder
from regraft.scoring.metrics import compute_metrics
from regraft.scoring.scores import Scores
from regraft.search.study import Study
from regraft.storage import read_text, reading_stored, write_json, write_text

if TYPE_CHECKING:
    from regraft.training.context import Context
    from regraft.training.stages import Outcome


class Stopwatch:
    """The listener that adds up the time of each job."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._running: dict[str, float] = {}
        self._seconds: dict[str, float] = defaultdict(float)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._running.setdefault(event.job, time.monotonic())
            if event.done >= event.total:
                self._seconds[event.job] += time.monotonic() - self._running.pop(event.job)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def facts(self) -> dict[str, str]:
        jobs = ", ".join(f"{job.lower()} {seconds:.1f} s" for job, seconds in self._seconds.items())
        packages = ", ".join(
            f"{name} {version(name)}" for name in ("regraft", "torch", "timm", "pillow")
        )
        return {
            "Date": f"{datetime.now():%Y-%m-%d %H:%M}",
            "Time": f"{self.seconds:.1f} s" + (f": {jobs}" if jobs else ""),
            "Versions": f"Python {platform.python_version()}, {packages}",
        }


def report_run(
    folder: Path,
    outcome: Outcome,
    scores: Scores,
    context: Context,
    scan: Scan,
    related: Related | None,
    at_random: float | None,
    stopwatch: Stopwatch,
    study: Study | None,
) -> None:
    """The last step of a run. One that took over its splits has no `related` yet."""
    from regraft.runtime.torch_predictor import explain
    from regraft.training.checkpoints import LAST

    plan, catalog, classifier = context.plan, context.catalog, outcome.classifier
    related = related or find_related(scan, plan.data)
    unused = (given := scan.listing.splits).max() > Split.TRAIN >= given[scores.rows].max()
    relations = related.summary(catalog.groups)
    relations = replace(relations, random_split=at_random, split_unused=bool(unused))
    shared, split = catalog.shared[scores.rows], str(catalog.reports_on)
    scores, metrics = fair_metrics(scores, shared, relations, catalog, split)
    checkup = check_up(scan, related, catalog, filter(None, [outcome.unseen]), outcome.novelty)
    report = Report(
        folder.resolve().name,
        Gallery(context.pixels, scan),
        metrics,
        scores,
        partial(explain, classifier, context.device),
        checkup,
        run_folder.read_history(folder),
        kept=outcome.note,
        recipe=recipe_text(folder),
        facts=facts_of(context) | stopwatch.facts(),
        trials=study.trials if study else (),
        metric=plan.metric,
        planning=_planning(folder, outcome, catalog),
    )
    write_report(folder, report)
    run_folder.write_for_exports(folder, context.pixels, outcome.unseen)
    write_json(folder / run_folder.CHECKUP, checkup.model_dump())
    run_folder.write_results(folder, classifier.spec, catalog.listing, scores, metrics)
    (folder / run_folder.CHECKPOINTS / LAST).unlink(missing_ok=True)


def _planning(folder: Path, outcome: Outcome, catalog: Catalog) -> TrialRecord | None:
    """A teacher shows what a small model has cost better than the short trials did."""
    record = run_folder.read_trials(folder)
    if record and record.cost and outcome.teacher and outcome.validation:
        large, small = (
            compute_metrics(scores, catalog.classes.names)
            for scores in (outcome.teacher, outcome.validation)
        )
        where = f"On the {len(outcome.teacher.rows):,} images set aside for choices"
        metric = headline_name(small).lower()
        record.cost = cost_of_size(large.headline, small.headline, metric, where)
        write_json(folder / run_folder.PLANNING, record.model_dump())
    return record


def facts_of(context: Context) -> dict[str, str]:
    return {"Model": context.plan.describe_model(), "Device": str(context.device)}


def batch_tiles(context: Context) -> list[Tile]:
    from regraft.training.loader import augmented_batch

    catalog = context.catalog
    return [
        Tile(
            as_image(pixels),
            [named(catalog.labels[row], catalog.classes.names)],
            catalog.listing.paths[row],
        )
        for row, pixels in zip(*augmented_batch(context), strict=True)
    ]


def write_report(folder: Path, report: Report) -> None:
    from regraft.report.figures import charts_figure, confusion_figure, tiles_figure

    write_text(folder / run_folder.REPORT, report.html())
    if report.metrics and report.scores and not report.metrics.multi_label:
        confusion_figure(Confusion.of(report.scores, report.metrics.classes)).save(
            folder / "confusion.png"
        )
    if any(epoch.epoch for epoch in report.history):
        charts_figure(training_charts(report.history)).save(folder / "curves.png")

    if not report.metrics:
        copies = [tile for tiles in report.copies() for tile in tiles[:2]]
        for name, tiles in (
            ("batch", report.batch),
            ("suspects", report.suspects()),
            ("duplicates", copies),
        ):
            if tiles:
                tiles_figure(tiles).save(folder / f"{name}.png")


def read_checkup(folder: Path) -> Checkup:
    with reading_stored(folder / run_folder.CHECKUP):
        return Checkup.model_validate_json(read_text(folder / run_folder.CHECKUP))
