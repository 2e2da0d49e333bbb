"""What commands print on stdout."""

import json
from collections.abc import Iterable

from rich.console import RenderableType
from rich.text import Text

from regraft.display.text import console


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def show(parts: Iterable[RenderableType]) -> None:
    """Lines are never broken, so that paths and commands can be copied."""
    stdout = console()
    for part in parts:
        stdout.print(part, soft_wrap=isinstance(part, Text))
