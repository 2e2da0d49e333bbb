"""Team: the processes that carry out one run together. Alone, a process is a team of one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from regraft.errors import RegraftError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    """Every member runs the same code, and calls these methods in the same order.

    `local_rank` and `local_size` count the members on this machine, which share its cache.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @property
    def leads(self) -> bool:
        """The leader plans and writes."""
        return self.rank == 0

    def gathered(self, value: Value) -> list[Value]:
        """Each member's value, by rank."""
        return [value]

    def leaders(self, value: Value) -> Value:
        """The leader's value."""
        return value

    def any(self, flag: bool) -> bool:
        return flag

    def wait(self) -> None:
        self.any(False)

    def share_of(self, count: int) -> slice:
        """This member's part of so many things. The parts are in order, and nothing is in two."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def joined(self, part: NDArray[Any]) -> NDArray[Any]:
        """The whole, from each member's results on its share."""
        return np.concatenate(self.gathered(part)) if self.size > 1 else part

    def by_leader(self, work: Callable[[], Value]) -> Value:
        """Only the leader works, and every member gets its result or its error."""
        outcome: Any = None
        if self.leads:
            try:
                outcome = work()
            except (RegraftError, OSError) as error:
                outcome = error
        outcome = self.leaders(outcome)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


_teams = [Team()]


def team() -> Team:
    """The team that this process is in."""
    return _teams[-1]


@contextmanager
def member_of(joined: Team) -> Iterator[None]:
    _teams.append(joined)
    try:
        yield
    finally:
        _teams.pop()
