"""The errors that Regraft raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class RegraftError(Exception):
    """A run failed. The message says why and what to do. Exit status 1."""


class InputError(RegraftError, ValueError):
    """Bad usage or bad input. Exit status 2."""


class Interrupted(RegraftError):
    """Training was asked to stop, and saved a checkpoint first."""


class NotFinite(RegraftError):
    """A model's outputs are no longer numbers."""


class Abandoned(RegraftError):
    """Another process of the same run has stopped."""


class DiskFull(OSError, RegraftError):
    """There is no room for a file. Nothing of it was kept."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}. Make room, and run it again."


class UnreadableImage(InputError):
    """A file or array is not a picture that can be decoded."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Give ` (did you mean "x"?)` for the nearest choice, or nothing if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1)
    return f' (did you mean "{by_lower_case[nearest[0]]}"?)' if nearest else ""


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(
        f'{purpose} needs the "{extra}" extra. Install it with: pip install "regraft[{extra}]"'
    )
