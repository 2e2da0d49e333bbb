"""Drift: far more of a batch of images is unknown than the model expects."""

from dataclasses import dataclass

from regraft.scoring.metrics import Metrics, wilson_interval

_FEWEST_UNKNOWN, _LEAST_EXCESS = 3, 0.02


@dataclass
class UnknownCount:
    """So many of so many `images` are `unknown`, where the model aims at the share `expected`."""

    expected: float
    images: int = 0
    unknown: int = 0

    @classmethod
    def of(cls, metrics: Metrics) -> UnknownCount:
        unknown = round(metrics.unknown_rate * metrics.images)
        return cls(metrics.expected_unknown_rate, metrics.images, unknown)

    def add(self, is_unknown: bool) -> None:
        self.images += 1
        self.unknown += is_unknown

    @property
    def rate(self) -> float:
        return self.unknown / max(self.images, 1)

    @property
    def has_drifted(self) -> bool:
        """Whether the share is, beyond chance, twice what is expected and two points above it."""
        if self.unknown < _FEWEST_UNKNOWN:
            return False
        at_least, _ = wilson_interval(self.unknown, self.images)
        return at_least > self.expected + max(self.expected, _LEAST_EXCESS)
