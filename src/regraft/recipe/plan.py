"""Plan: a recipe with no choice left to the planner. It is what `recipe.toml` holds."""

from typing import Literal

from regraft.images.framing import Framing, Interpolation
from regraft.recipe.schema import Input, Model, Precision, Recipe, Size
from regraft.scoring.metrics import MetricName


class PlannedModel(Model):
    name: str


class PlannedInput(Input):
    size: Size
    interpolation: Interpolation
    mean: tuple[float, ...]
    std: tuple[float, ...]


class Plan(Recipe):
    """Running it again needs no look at the clock or at the machine's speed."""

    precision: Precision
    metric: MetricName
    balance: bool
    budget: None = None
    max_megabytes: None = None
    max_milliseconds: None = None
    plan_stages: Literal[False] = False
    model: PlannedModel
    input: PlannedInput

    @classmethod
    def of(cls, recipe: Recipe) -> "Plan":
        """From a recipe whose choices are all made. Its limits have done their work."""
        spent = {"budget", "max_megabytes", "max_milliseconds", "plan_stages"}
        return cls.model_validate(recipe.model_dump(exclude=spent))

    @property
    def framing(self) -> Framing:
        given = self.input
        crop_fraction = given.crop_fraction if given.fit == "crop" else 1.0
        return Framing(
            *given.size, given.fit, crop_fraction, given.region, given.interpolation, given.channels
        )

    @property
    def training_framing(self) -> Framing:
        """Random resized crops magnify, so they are cut from a frame with more pixels."""
        return self.framing.with_margin(8 / 7) if self.augment.crop_area else self.framing
