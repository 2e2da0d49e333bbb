"""What commands print on stdout."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import RenderableType
from rich.text import Text

from regraft.display.text import console


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


@contextmanager
def json_list(wanted: bool) -> Iterator[Callable[[object], None]]:
    """Give a function that prints one more element, so that a long list is never held whole."""
    separator = "["

    def add(element: object) -> None:
        nonlocal separator
        print(f"{separator}\n  {json.dumps(element, allow_nan=False)}", end="")
        separator = ","

    yield add
    if wanted:
        print("\n]")


def show(parts: Iterable[RenderableType]) -> None:
    """Lines are never broken, so that paths and commands can be copied."""
    stdout = console()
    for part in parts:
        stdout.print(part, soft_wrap=isinstance(part, Text))
