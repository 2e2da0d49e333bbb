"""ProcessGroup: the processes that do one run together. One process alone is a group too."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from regraft.errors import RegraftError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class ProcessGroup:
    """Every process runs the same code, and calls these methods in the same order.

    This class is the group of one; `distributed.py` connects several. `local_rank` and
    `local_size` count the processes on this machine, which share its cache.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @property
    def is_main(self) -> bool:
        """The main process plans and writes."""
        return self.rank == 0

    def all_gather[Value](self, value: Value) -> list[Value]:
        """Each process's value, by rank."""
        return [value]

    def broadcast[Value](self, value: Value) -> Value:
        """The main process's value."""
        return value

    def all_reduce(self, values: Tensor) -> Tensor:
        """The sum over all processes, in place."""
        return values

    def any(self, flag: bool) -> bool:
        return flag

    def barrier(self) -> None:
        self.any(False)

    def share_of(self, count: int) -> slice:
        """This process's part of so many things. The parts are in order, and none overlap."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def concatenate(self, part: NDArray[Any]) -> NDArray[Any]:
        """The whole, from each process's results on its share."""
        return np.concatenate(self.all_gather(part)) if self.size > 1 else part

    def on_main[Value](self, work: Callable[..., Value], *arguments: Any) -> Value:
        """Only the main process works, and every process gets its result or its error."""
        outcome: Any = None
        if self.is_main:
            try:
                outcome = work(*arguments)
            except (RegraftError, OSError) as error:
                outcome = error
        outcome = self.broadcast(outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


ALONE = ProcessGroup()
