"""Naming an option in a message: as a flag on the command line, and as a keyword in Python."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IRREGULAR = {"start_from": "--from", "settings": "--set", "models": "--model"}
_on_command_line = ContextVar("on_command_line", default=False)


@contextmanager
def naming_flags(enabled: bool = True) -> Iterator[None]:
    """Messages made inside the block are for a command-line user."""
    token = _on_command_line.set(enabled)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def names_flags() -> bool:
    return _on_command_line.get()


def flag_of(keyword: str) -> str:
    return _IRREGULAR.get(keyword, "--" + keyword.replace("_", "-"))


def option(keyword: str) -> str:
    """The name of an option: `--min-recall`, or `min_recall`."""
    return flag_of(keyword) if names_flags() else f"`{keyword}`"


def usage(**values: object) -> str:
    """Options as they are typed: `--out run --resume`, or `out="run", resume=True`."""
    if not names_flags():
        return ", ".join(f"{keyword}={_literal(value)}" for keyword, value in values.items())
    return " ".join(
        flag_of(keyword) if value is True else f"{flag_of(keyword)} {quoted(value)}"
        for keyword, value in values.items()
    )


def setting(key: str, value: object) -> str:
    """A recipe setting as it is typed: `--set train.lr=0.1`, or `settings={"train.lr": 0.1}`."""
    if names_flags():
        return usage(settings=f"{key}={str(value).lower() if isinstance(value, bool) else value}")
    return f'settings={{"{key}": {_literal(value)}}}'


def quoted(argument: object) -> str:
    """An argument as it must be typed in this system's shell."""
    text = str(argument)
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)


def _literal(value: object) -> str:
    is_text = isinstance(value, str | os.PathLike)
    return json.dumps(str(value), ensure_ascii=False) if is_text else repr(value)
