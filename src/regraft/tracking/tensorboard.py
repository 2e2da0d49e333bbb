"""TensorBoard's event files, in the run folder."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.events import Note, emit
from regraft.flags import quoted
from regraft.runs.run_folder import RECIPE, TENSORBOARD
from regraft.storage import read_text

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


class _TensorBoard:
    _writer: SummaryWriter | None = None

    def start(self, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder / TENSORBOARD))
        as_code = textwrap.indent(read_text(folder / RECIPE), " " * 4)  # it is read as Markdown
        self._writer.add_text("recipe", as_code)
        emit(Note(f"To watch this run: tensorboard --logdir {quoted(folder.parent)}"))

    def log(self, values: Mapping[str, float], step: int) -> None:
        assert self._writer
        for tag, value in values.items():
            self._writer.add_scalar(tag, value, step)
        self._writer.flush()

    def close(self, has_finished: bool) -> None:
        if self._writer:
            self._writer.close()


open_tracker = _TensorBoard
