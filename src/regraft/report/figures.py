"""Figures to save or to show in a notebook. pyplot and its global state are not used."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np

from regraft.report.charts import MOST_MATRIX_CLASSES, Chart, Confusion
from regraft.report.comparison import Comparison
from regraft.report.fonts import FontSet
from regraft.report.pictures import Tile
from regraft.storage import atomic_write

_COLOURS = "#2563eb", "#ea580c"


class Figure(matplotlib.figure.Figure):
    """A matplotlib figure that shows itself in a notebook."""

    def _repr_png_(self) -> bytes:
        content = io.BytesIO()
        self.savefig(content, format="png")
        return content.getvalue()

    def save(self, path: Path, creator: str = "Regraft") -> None:
        with atomic_write(path) as scratch:
            self.savefig(scratch, format=path.suffix[1:].lower(), metadata={"Creator": creator})


def confusion_figure(confusion: Confusion) -> Figure:
    """With many classes, only the most confused ones."""
    title, shown = "Confusion matrix", list(range(len(confusion.classes)))
    if len(shown) > MOST_MATRIX_CLASSES:
        confused = [i for pair in confusion.worst_pairs(60) for i in pair if i < len(shown)]
        shown = list(dict.fromkeys(confused or shown))[:20]
        title = f"The {len(shown)} most confused of {len(confusion.classes):,} classes"
    columns = shown + list(range(len(confusion.classes), len(confusion.answers)))
    counts = confusion.counts[np.ix_(shown, columns)]
    shares = counts / np.maximum(confusion.counts[shown].sum(axis=1, keepdims=True), 1)

    side = 3.6 + 0.32 * len(shown)
    with _figure([confusion.answers[i] for i in columns], side + 0.6, side) as (figure, letter):
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        names = [letter(confusion.answers[i]) for i in columns]
        axes.set_xticks(range(len(columns)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(shown)), names[: len(shown)])
        axes.set(title=title, xlabel="Answered", ylabel="True class")
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.55 else "black"
            count = counts[row, column]
            axes.text(column, row, count, ha="center", va="center", color=colour, in_layout=False)
    return figure


def charts_figure(charts: Sequence[Chart]) -> Figure:
    with _figure([chart.title for chart in charts], 4.4 * len(charts), 3.6) as (figure, letter):
        for axes, chart in zip(
            figure.subplots(1, len(charts), squeeze=False)[0], charts, strict=True
        ):
            if chart.diagonal:
                axes.plot([0, 1], [0, 1], "--", color="0.7", linewidth=1)
            for line, colour in zip(chart.lines, _COLOURS, strict=False):
                if line.joined:
                    axes.plot(line.x, line.y, color=colour, label=line.name)
                if line.weights:
                    axes.scatter(line.x, line.y, 8 + 90 * np.array(line.weights), colour)
            axes.set_xticks(chart.x_ticks, map(chart.x_format.format, chart.x_ticks))
            axes.set_yticks(chart.y_ticks, map(chart.y_format.format, chart.y_ticks))
            axes.set(title=letter(chart.title, 50), xlabel=chart.x_label)
            axes.grid(color="0.92")
            axes.spines[["top", "right"]].set_visible(False)
            if chart.lines[0].name:
                axes.legend(frameon=False)
    return figure


def comparison_figure(comparison: Comparison) -> Figure:
    """Accuracy with its interval, against latency and against file size."""
    timed = [candidate for candidate in comparison.models if candidate.milliseconds]
    costs = {"milliseconds": "Milliseconds per image on this CPU", "megabytes": "ONNX file, MB"}
    with _figure([c.name for c in timed], 9, 3.9 + 0.1 * len(timed)) as (figure, letter):
        figure.set_layout_engine("constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for axes, (cost, label) in zip(panels, costs.items(), strict=True):
            for candidate in timed:
                ends = abs(np.array(candidate.interval)[:, None] - candidate.accuracy)
                name = letter(candidate.name, 50)
                axes.errorbar(
                    getattr(candidate, cost),
                    candidate.accuracy,
                    ends,
                    fmt="o",
                    capsize=3,
                    label=name,
                )
            axes.set(xlabel=label, xlim=(0, 1.1 * max(getattr(c, cost) for c in timed)))
            axes.grid(color="0.92")
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].set_ylabel(f"{timed[0].metric}, {timed[0].role}, with 95% interval")
        panels[0].yaxis.set_major_formatter("{x:.1%}")
        figure.legend(
            *panels[0].get_legend_handles_labels(),
            loc="outside lower center",
            ncols=3,
            frameon=False,
        )
    return figure


def tiles_figure(tiles: Sequence[Tile], columns: int = 8) -> Figure:
    """Images in a grid, each above its lines of caption."""
    columns = min(columns, len(tiles))
    rows = -(-len(tiles) // columns)
    width, gap = 1.9, 0.08
    height = width * float(
        np.clip(np.median([t.image.height / t.image.width for t in tiles]), 0.3, 1.5)
    )
    caption = 0.1 + 0.16 * max(len(tile.lines) for tile in tiles)
    across, down = columns * (width + gap) + gap, rows * (height + caption) + gap

    with _figure([line for tile in tiles for line in tile.lines], across, down) as (figure, letter):
        figure.set_layout_engine("none")
        for index, tile in enumerate(tiles):
            row, column = divmod(index, columns)
            left = gap + column * (width + gap)
            bottom = down - gap - row * (height + caption) - height
            axes = figure.add_axes((left / across, bottom / down, width / across, height / down))
            axes.imshow(tile.image)
            axes.set_axis_off()
            text = "\n".join(letter(line) for line in tile.lines)
            place = (left + width / 2) / across, (bottom - 0.04) / down
            figure.text(*place, text, ha="center", va="top", size=8)
    return figure


@contextmanager
def _figure(texts: Sequence[str], width: float, height: float) -> Iterator[tuple[Figure, FontSet]]:
    """Text made in the block has fonts for `texts`, and is never read as TeX."""
    letter = FontSet(texts)
    style: Any = {
        "font.family": letter.families,
        "font.size": 9,
        "text.parse_math": False,
        "text.usetex": False,
    }
    with matplotlib.rc_context(style):
        yield Figure((width, height), dpi=110, layout="tight"), letter
