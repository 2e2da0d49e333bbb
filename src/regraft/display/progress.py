"""The listener that shows progress: bars in a terminal or notebook, plain lines in a log."""

import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from importlib import import_module
from typing import Any

from rich import progress as bars
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table

from regraft.display.text import console, plain, table
from regraft.errors import InputError
from regraft.events import Epoch, Event, LiveTable, Note, Progress, RunningLoss, listening

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_DRAWINGS = 20, 0.5
_MOST_BOARD_ROWS = 15


@contextmanager
def showing_progress(enabled: bool = True) -> Iterator[None]:
    if callable(enabled):
        raise InputError("`progress` is True or False. Give a function to `fit` in `callbacks`.")
    if not enabled:
        yield
        return

    display = _Display()
    try:
        with listening(display):
            yield
    finally:
        display.close()


def showing_notes() -> AbstractContextManager[None]:
    """Without bars, which would be drawn among the lines that a command prints."""
    display = _Display()
    return listening(lambda event: display(event) if isinstance(event, Note) else None)


class _Bars(bars.Progress):
    """With a table above them, once there is one."""

    board: Table | None = None

    def get_renderables(self) -> Iterable[RenderableType]:
        yield from filter(None, [self.board])
        yield from super().get_renderables()


class _Display:
    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._output: Any = None  # a notebook's, for the bars
        self._drawn = 0.0
        self._bars = _Bars(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            speed_estimate_period=120,
        )
        self._tasks: dict[str, bars.TaskID] = {}
        self._last_line = time.monotonic()

    def __call__(self, event: Event) -> None:
        match event:
            case Progress():
                self._advance(event)
            case LiveTable(headings, rows):
                self._bars.board = table(headings, rows[-_MOST_BOARD_ROWS:], text_columns=2)
                self._draw()
            case Note(text):
                self._say(text)
            case RunningLoss(epoch, step, loss):
                self._say(f"Epoch {epoch}, step {step}: running loss {loss:.4f}")
            case Epoch() if event.epoch:
                self._say(_epoch_line(event))

    def close(self) -> None:
        if self._bars.live.is_started:
            self._bars.stop()
        if self._output:
            self._output.update({"text/plain": ""}, raw=True)

    def _advance(self, event: Progress) -> None:
        if event.job not in self._tasks:
            self._tasks[event.job] = self._bars.add_task(
                event.job, total=event.total, completed=event.done
            )
        self._bars.update(self._tasks[event.job], completed=event.done)
        if event.done >= event.total:
            self._bars.remove_task(self._tasks.pop(event.job))
            return

        self._draw()
        is_log = not (self._console.is_terminal or self._console.is_jupyter)
        if is_log and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            task = next(task for task in self._bars.tasks if task.id == self._tasks[event.job])
            if task.time_remaining is not None:
                left = timedelta(seconds=task.time_remaining)
                self._say(f"{event.job}: {event.done:,} of {event.total:,}, {left} left")

    def _draw(self) -> None:
        if self._console.is_jupyter:
            self._draw_in_notebook()
        elif self._console.is_terminal:
            self._bars.start()

    def _draw_in_notebook(self) -> None:
        """Rich's own live display would need ipywidgets there."""
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN_DRAWINGS:
            self._drawn = time.monotonic()
            drawing = Padding(self._bars.get_renderable(), 0)  # which a notebook can show
            if self._output:
                self._output.update(drawing)
            else:
                self._output = import_module("IPython.display").display(drawing, display_id=True)

    def _say(self, text: str) -> None:
        self._console.print(plain(text), soft_wrap=True)
        self._last_line = time.monotonic()


def _epoch_line(epoch: Epoch) -> str:
    figures = {
        "train": (epoch.train_loss, epoch.train_accuracy),
        "validation": (epoch.validation_loss, epoch.validation_accuracy),
    }
    return f"Epoch {epoch.epoch}: " + "; ".join(
        f"{name} loss {loss:.4f}, accuracy {accuracy:.1%}"
        for name, (loss, accuracy) in figures.items()
        if loss is not None
    )
