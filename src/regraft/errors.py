"""The errors that Regraft raises on purpose."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# MPS, the CPU, cuBLAS and cuDNN raise a plain RuntimeError.
_NO_MEMORY = re.compile(
    "out ?of ?memory|can't allocate memory|not enough memory|ALLOC_FAILED", re.I
)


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
    """A file or array is not an image that can be decoded."""


def is_out_of_memory(error: BaseException) -> bool:
    return bool(_NO_MEMORY.search(f"{type(error).__name__}: {error}"))


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """For what no smaller batch can help, such as the weights and the optimiser's state."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise RegraftError(
            "There is too little memory for this model. Free some, choose a smaller model, or use "
            "the CPU in place of a GPU."
        ) from error


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Give ` (did you mean "x"?)` for the nearest choice, or nothing if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1)
    return f' (did you mean "{by_lower_case[nearest[0]]}"?)' if nearest else ""


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(
        f'{purpose} needs the "{extra}" extra. Install it with: pip install "regraft[{extra}]"'
    )
