"""ModelSpec: all that is needed, beside the weights, to use a model."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from regraft.data.listing import Classes
from regraft.errors import InputError
from regraft.images.framing import Framing
from regraft.recipe.schema import Head, Positive, Vgg
from regraft.scoring.task import Task

FORMAT_VERSION = 2  # format 1 has no novelty, and its balancing is inside the logits
METADATA_KEY = "regraft"  # where model files and exports keep their spec


class ReadoutShape(BaseModel):
    """The sizes inside a position or patch head, as `networks/readout.py` chose them."""

    model_config = ConfigDict(frozen=True)

    inputs: int = Field(ge=1, le=16384)  # channels of the map that it reads
    channels: int = Field(ge=1, le=1024)  # after whitening
    cell: int = Field(default=1, ge=1)  # the side of the squares of patches that are averaged
    patches: int = Field(default=0, ge=0)  # how many of the most unusual are kept; 0 for all
    detectors: int = Field(default=0, ge=0)
    strongest: int = Field(default=3, ge=1)  # the patches whose responses a detector averages


class NoveltyShape(BaseModel):
    """What the novelty layer reads, and its size."""

    model_config = ConfigDict(frozen=True)

    taps: tuple[int, ...] = ()  # the earlier depths, which the head need not read
    widths: tuple[Annotated[int, Field(ge=1, le=16384)], ...] = Field(min_length=1, max_length=16)
    grid: tuple[PositiveInt, PositiveInt] | None = None  # a position head's cells and channels
    axes: int = Field(default=1, ge=1, le=256)


class Architecture(BaseModel):
    """How to build the network again."""

    model_config = ConfigDict(frozen=True)

    name: str  # a timm name with its tag, `vgg-a` to `vgg-e`, or `custom`
    options: dict[str, Any] = {}  # timm's arguments, for a model from a local folder
    vgg: Vgg | None = None
    depth: int | None = None  # the blocks or stages that are kept
    tile: int | None = Field(default=None, ge=64)  # the longest side that the network gets at once
    taps: tuple[int, ...] = ()  # the earlier depths that the head reads too
    readout: ReadoutShape | None = None
    head: Head = Head()
    for_chips: bool = False  # a map's spread is measured without squares, which integers round away
    tuned: bool = False  # whether the backbone has been trained since it was published


class ModelSpec(BaseModel):
    """Classes, task, framing, normalisation and architecture, stored as one JSON document."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: Literal[1, 2] = 2
    classes: tuple[str, ...] = Field(min_length=2)
    class_keys: tuple[str, ...]  # the labels as the training data spelled them
    task: Task
    framing: Framing
    mean: tuple[float, ...]  # one a channel, for pixels scaled to 0–1
    std: tuple[Positive, ...]
    architecture: Architecture
    novelty: NoveltyShape | None = None  # None if no image is ever unknown

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        count = len(self.classes)
        rule = self.task.thresholds, self.task.class_weights, self.task.min_recall
        if len(self.class_keys) != count or any(len(part) not in (0, count) for part in rule):
            raise ValueError("keys, thresholds, weights and needs must have one entry per class")
        if not len(self.mean) == len(self.std) == self.framing.channels:
            raise ValueError("mean and std must have one entry a channel")
        return self

    @property
    def class_list(self) -> Classes:
        return Classes(self.class_keys, self.classes)

    @property
    def outputs(self) -> int:
        return 1 if self.architecture.head.one_logit else len(self.classes)

    def with_architecture(self, **changes: Any) -> ModelSpec:
        return self.model_copy(
            update={"architecture": self.architecture.model_copy(update=changes)}
        )


def read_spec(metadata: dict[str, str] | None, source: object) -> ModelSpec:
    """The spec in a file's metadata. `source` names the file in errors."""
    text = (metadata or {}).get(METADATA_KEY)
    if text is None:
        raise InputError(f"{source} was not made by Regraft: it does not say what its classes are.")
    try:
        return ModelSpec.model_validate_json(text)
    except ValidationError as error:
        problem = error.errors()[0]

    if problem["loc"] == ("format",):
        raise InputError(
            f"{source} has format {json.dumps(problem['input'])}, and this Regraft reads "
            f"formats up to {FORMAT_VERSION}. Upgrade Regraft to open it."
        )
    place = ".".join(map(str, problem["loc"]))
    raise InputError(f"The description inside {source} is damaged: {place}: {problem['msg']}.")
