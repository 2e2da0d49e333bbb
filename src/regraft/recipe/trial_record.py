"""The record of the planner's trials, which a run keeps for its report."""

from pydantic import BaseModel


class Tried(BaseModel):
    """One candidate, scored on training images that it had not learned from."""

    description: str
    images: int  # that were scored
    score: float  # balanced accuracy, or for a multi-label task mean average precision
    loss: float
    seconds: float
    fine_tuned: bool = False
    won: bool = False


def cost_of_size(large: float, small: float, metric: str, where: str) -> str:
    cost = f"cost {100 * (large - small):.1f} points" if large > small else "cost nothing"
    return (
        f"{where}, keeping the model small {cost}: the {metric} was {large:.1%} for the large "
        f"network and {small:.1%} for the small one."
    )


class TrialRecord(BaseModel):
    candidates: list[Tried] = []
    multi_label: bool = False
    cost: str = ""  # what keeping the model small has cost, if that is known

    @property
    def metric(self) -> str:
        return "mean average precision" if self.multi_label else "balanced accuracy"

    def verdict(self) -> str:
        """What won, in a line."""
        first, won = self.candidates[0], next((c for c in self.candidates if c.won), None)
        tried = f"Of {len(self.candidates)} trials on training images"
        if won is None or len(self.candidates) == 1:
            return "Trials on training images found nothing better than the usual plan."
        line = f"{tried}, {won.description} won, with {won.score:.1%} {self.metric}"
        return line + ("." if won is first else f" (the first had {first.score:.1%}).")
