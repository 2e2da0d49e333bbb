"""Running out of memory, and going on with fewer images at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from regraft.errors import RegraftError, is_out_of_memory
from regraft.events import Note, emit
from regraft.flags import option


def release_memory(where: torch.device) -> None:
    """Call it after the `except` block, whose traceback holds on to the failed pass's tensors."""
    if where.type in ("cuda", "mps"):
        torch.get_device_module(where).empty_cache()


class WithinMemory:
    """A function of arrays with one row per image, which gets as many rows as memory allows."""

    def __init__(self, function: Callable[..., NDArray[Any]], where: torch.device) -> None:
        self._function, self._where = function, where
        self._most: int | None = None

    def __call__(self, *arrays: NDArray[Any]) -> NDArray[Any]:
        count = len(arrays[0])
        while True:
            size = min(self._most or count, count)
            try:
                if size == count:
                    return self._function(*arrays)
                parts = ([a[at : at + size] for a in arrays] for at in range(0, count, size))
                return np.concatenate([self._function(*part) for part in parts])
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            self._halve(size)

    def _halve(self, size: int) -> None:
        if size == 1:
            raise RegraftError(
                f"{self._where} has too little memory for even one image. Free some, or choose "
                f"another {option('device')}."
            )
        self._most = -(-size // 2)
        release_memory(self._where)
        emit(Note(f"Out of memory: now taking images {self._most} at a time."))
