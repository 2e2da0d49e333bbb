"""Users' text in a terminal stays text: neither markup nor control codes."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_SHORT = 10
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text)), style)


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> Table:
    """Text on the left, and figures aligned right."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    cells = [list(map(plain, row)) for row in rows]
    for index, heading in enumerate(headings):
        width = max((row[index].cell_len for row in cells), default=0)
        is_text = index < text_columns
        whole = width if not is_text or width < _SHORT else None  # a figure is never broken
        result.add_column(
            plain(heading), justify="left" if is_text else "right", overflow="fold", min_width=whole
        )
    for row in cells:
        result.add_row(*row)
    return result
