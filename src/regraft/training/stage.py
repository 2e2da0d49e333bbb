"""Stage: what the planner and the pipeline may ask of any kind of stage.

A kind has its settings in `recipe/schema.py`, a subclass of `Stage`, and a row in `stages.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from regraft.networks.classifier import Classifier
from regraft.recipe.schema import HeadKind, StageSettings
from regraft.recipe.targets import Target
from regraft.runtime.devices import Device
from regraft.scoring.scores import Scores
from regraft.training.checkpoints import Checkpoints, TrainerState
from regraft.training.context import Context

SAVE_SECONDS_PER_MEGABYTE = 0.013


@dataclass(frozen=True)
class Pace:
    """A backbone's seconds per pixel, and its size."""

    frozen: float
    probing: float  # frozen too, but in int8 if the recipe says so
    training: float
    megabytes: float


@dataclass(frozen=True)
class Work:
    """What a stage would be given to do."""

    images: int
    pixels: int  # of each
    classes: int
    pace: Pace
    device: Device
    repeats: float  # how often a head is solved: again on all rows, or for each fold
    head: HeadKind


class Cost(NamedTuple):
    """Seconds of work that the processes divide between them, and of work that they do not."""

    shared: float
    alone: float


class Stage[Settings: StageSettings](ABC):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.teachers_scores: Scores | None = None  # on the choice rows, once it has run

    def for_target(self, target: Target) -> Settings:
        """Its settings, kept to what can be exported so."""
        return self.settings

    def planned(self, images: int, device: Device) -> Settings:
        """Its settings, with those that were left open chosen."""
        return self.settings

    @abstractmethod
    def cost(self, work: Work) -> Cost:
        """An estimate, for the planner."""

    @property
    def must_win(self) -> bool:
        """Whether it replaces the model that it starts from only by beating it."""
        return True

    def check(self, classifier: Classifier) -> None:  # noqa: B027
        """Refuse a model that it cannot run on, before any stage begins."""

    @abstractmethod
    def run(
        self, kept: Classifier, state: TrainerState, context: Context, checkpoints: Checkpoints
    ) -> tuple[Classifier, Scores | None]:
        """Give the model to keep, and its cross-validated scores if it has any.

        That is `kept` unless the stage beats `state.baseline`; then it sets `state.kept_stage`.
        """

    def finish(
        self, kept: Classifier, unseen: Scores | None, context: Context
    ) -> tuple[Classifier, Scores | None]:
        """The last word of the stage that won, once all choices between stages are made."""
        return kept, unseen

    def describe_result(self, state: TrainerState) -> str:
        """A sentence for the report, if it is the last stage."""
        return ""

    def score(self, saved: Classifier, context: Context) -> Scores:
        """What the run reports, if it is the last stage: scores on the most held-out split."""
        catalog = context.catalog
        rows = catalog.rows(catalog.reports_on)
        return context.score(saved, rows, catalog.role, f"Scoring {catalog.reports_on}")
