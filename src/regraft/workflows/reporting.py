"""Writing the page and the figures of a run, an evaluation or an inspection."""

import platform
import time
from collections import defaultdict
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.events import Event, Progress
from regraft.report.charts import Confusion, training_charts
from regraft.report.page import Report
from regraft.report.pictures import Tile, as_image, named
from regraft.storage import write_text

if TYPE_CHECKING:
    from regraft.training.workspace import Workspace

REPORT = "report.html"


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


def facts_of(space: "Workspace") -> dict[str, str]:
    framing = space.pixels.framing
    name = Path(str(space.recipe.model.name)).name
    return {"Model": f"{name} at {framing.height} × {framing.width}", "Device": str(space.device)}


def batch_tiles(space: "Workspace") -> list[Tile]:
    from regraft.training.preview import augmented_batch

    catalog = space.catalog
    return [
        Tile(
            as_image(pixels),
            [named(catalog.labels[row], catalog.classes.names)],
            catalog.listing.paths[row],
        )
        for row, pixels in zip(*augmented_batch(space), strict=True)
    ]


def write_report(folder: Path, report: Report) -> None:
    from regraft.report.figures import charts_figure, confusion_figure, tiles_figure

    write_text(folder / REPORT, report.html())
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
