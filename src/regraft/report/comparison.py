"""Comparison: how several backbones did on the same images, and what each costs to deploy."""

from collections.abc import Sequence

from pydantic import BaseModel

from regraft.scoring.metrics import MetricName
from regraft.scoring.scores import Role


class Candidate(BaseModel):
    """One backbone. What could not be measured is None, with the reason in `error`."""

    name: str
    run: str | None = None
    size: tuple[int, int] | None = None
    metric: str = "Accuracy"  # what the next figures are; for multi-label data, another
    role: Role | None = None
    accuracy: float | None = None  # as its run reports it
    interval: tuple[float, float] | None = None
    validation: float | None = None  # on the images used for choices
    fit_seconds: float | None = None
    megabytes: float | None = None  # of its ONNX file
    milliseconds: float | None = None  # for one image, in ONNX Runtime on this machine's CPU
    error: str | None = None


class Comparison(BaseModel):
    """What `regraft.compare` returns: best first by validation, so no held-out image chooses."""

    models: list[Candidate]
    folder: str
    ranked_by: MetricName | None = None  # what `validation` is, if the user named a metric

    @classmethod
    def of(
        cls, candidates: Sequence[Candidate], folder: str, metric: MetricName | None
    ) -> Comparison:
        sign = 1 if metric == "loss" else -1
        models = sorted(
            candidates, key=lambda c: (c.validation is None, sign * (c.validation or 0))
        )
        return cls(models=models, folder=folder, ranked_by=metric)
