"""The server's running counts of unknown images."""

from collections import deque

from pydantic import BaseModel

from regraft.scoring.drift import UnknownCount

RECENT_IMAGES = 200


class Count(BaseModel):
    """`drift` says that far more of these images are unknown than expected."""

    images: int
    unknown: int
    unknown_rate: float
    drift: bool


class Stats(Count):
    """Since the server started. `recent` is for the latest images, where a change shows sooner."""

    expected_unknown_rate: float
    recent: Count


class RunningCounts:
    def __init__(self, expected: float) -> None:
        self._all = UnknownCount(expected)
        self._recent: deque[bool] = deque(maxlen=RECENT_IMAGES)

    def add(self, is_unknown: bool) -> None:
        self._all.add(is_unknown)
        self._recent.append(is_unknown)

    def stats(self) -> Stats:
        expected = self._all.expected
        recent = UnknownCount(expected, len(self._recent), sum(self._recent))
        return Stats(
            **dict(_count(self._all)), expected_unknown_rate=expected, recent=_count(recent)
        )


def _count(count: UnknownCount) -> Count:
    return Count(
        images=count.images, unknown=count.unknown, unknown_rate=count.rate, drift=count.has_drifted
    )
