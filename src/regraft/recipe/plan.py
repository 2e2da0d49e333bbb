"""Plan: a recipe with no choice left to the planner. It is what `recipe.toml` holds."""

import math
from pathlib import PurePath
from typing import Literal

from regraft.images.framing import WHOLE_PICTURE, Framing, Interpolation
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
    def of(cls, recipe: Recipe) -> Plan:
        """From a recipe whose choices are all made. Its limits have done their work."""
        spent = {"budget", "max_megabytes", "max_milliseconds", "plan_stages"}
        return cls.model_validate(recipe.model_dump(exclude=spent))

    @property
    def framing(self) -> Framing:
        given = self.input
        crop_fraction = given.crop_fraction if given.fit == "crop" else 1.0
        return Framing(
            *given.size,
            given.fit,
            crop_fraction,
            given.region,
            given.interpolation,
            given.channels,
            given.value_range,
            given.bands,
        )

    def splits_like(self, other: Plan) -> bool:
        """A plan that trains sets images aside, and a probe does not."""
        return (self.data, self.trains) == (other.data, other.trains)

    def describe_model(self) -> str:
        """The network, how much of each image it sees at what size, and its head."""
        model, given = self.model, self.input
        text = PurePath(model.name).name + (f" cut to depth {model.depth}" if model.depth else "")
        text += " at {} × {}".format(*given.size) + (" (padded)" if given.fit == "pad" else "")
        if given.region != WHOLE_PICTURE:
            left, top, right, bottom = given.region
            is_centred = math.isclose(left + right, 1) and math.isclose(top + bottom, 1)
            text += f" on {'the centre' if is_centred else 'a part'} of each image"
        heads = {"pooled": "", "position": " with a position head", "patches": " with a patch head"}
        return text + heads[self.head.kind]

    @property
    def training_framing(self) -> Framing:
        """Random resized crops magnify, so they are cut from a frame with more pixels."""
        return self.framing.with_margin(8 / 7) if self.augment.crop_area else self.framing

    @property
    def most_read_framing(self) -> Framing:
        return self.training_framing if self.trains else self.framing
