"""Whether a plan's exported file would keep within the limits on its size and its latency."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from regraft.data.listing import Classes
from regraft.exporting.exporter import exporter_for
from regraft.inference.batches import milliseconds
from regraft.networks.backbone import SkipInit
from regraft.networks.build import starting_backbone, starting_model, with_backbones_input
from regraft.networks.classifier import Classifier
from regraft.networks.registry import find_model
from regraft.planning.costs import Workload, pixels_of
from regraft.planning.defaults import with_backbone
from regraft.planning.speeds import remembered, speed_of
from regraft.recipe.plan import Plan
from regraft.recipe.schema import Head, Input, Model, Recipe, Train
from regraft.recipe.targets import TARGETS, Target
from regraft.runtime.devices import choose_device
from regraft.scoring.novelty_fitting import MOST_AXES
from regraft.scoring.task import Task
from regraft.training.unknown import novelty_shape

_GRAPH_BYTES, _BYTES_A_CLASS = 250_000, 200  # at most, beside the weights
_TIMED_SIDES = 56, 224
_SPARE = 1.1  # for the error of timing
# An export takes seconds to make, so it is timed only if torch's time in batches leaves a doubt.
_DOUBT, _LEAST_MILLISECONDS = 4, 5


def excess(recipe: Recipe, work: Workload) -> str | None:
    """How the recipe's export would pass a limit, in words; None if it would not."""
    if not recipe.has_limits:
        return None
    network, entry = _Network.of(recipe, work), find_model(str(recipe.model.name))
    speed = speed_of(entry, choose_device("cpu", "fp32"), depth=recipe.model.depth)
    if limit := recipe.max_megabytes:
        size = speed.megabytes if speed.megabytes > limit else _megabytes(network)
        if size > limit:
            return f"would be {size:.1f} MB or more, and the limit is {limit:g}"

    if limit := recipe.max_milliseconds:
        time = 1000 * pixels_of(recipe) * speed.seconds_per_pixel
        if time / _DOUBT <= limit < time * _DOUBT + _LEAST_MILLISECONDS:
            time = _SPARE * _milliseconds(network, entry.takes_any_size)
        if time > limit:
            return f"would take about {time:,.1f} ms per image, and the limit is {limit:g}"
    return None


@dataclass(frozen=True)
class _Network:
    """All that an export's size and speed depend on."""

    model: Model
    head: Head
    input: Input
    target: Target
    classes: int
    has_novelty: bool

    @classmethod
    def of(cls, recipe: Recipe, work: Workload) -> _Network:
        recipe = with_backbone(recipe, str(recipe.model.name))
        shape = Input(size=recipe.input.size, channels=recipe.input.channels)
        return cls(
            recipe.model.changed(pretrained=False),
            recipe.head,
            with_backbones_input(shape, find_model(str(recipe.model.name))),
            recipe.target,
            2 if recipe.head.one_logit else max(work.classes, 2),
            bool(recipe.decisions.unknown_rate),
        )

    def untrained(self, size: tuple[int, int] | None = None) -> Classifier:
        """With the widest head and novelty that a run could give it."""
        recipe = Recipe(
            model=self.model,
            head=self.head,
            input=self.input.changed(size=size or self.input.size),
            target=self.target,
            stages=(Train(),),
            precision="fp32",
            metric="accuracy",
            balance=False,
        )
        plan, classes = Plan.of(recipe), Classes.of(map(str, range(self.classes)))
        with torch.random.fork_rng(devices=[]):
            model = starting_model(plan, starting_backbone(plan, None), classes, Task(), None)
            spec = model.spec
            if TARGETS[self.target].takes_any_head:
                spec = spec.with_architecture(taps=model.readable_taps)
            if self.has_novelty:
                shape = novelty_shape(model, self.target).model_copy(update={"axes": MOST_AXES})
                spec = spec.model_copy(update={"novelty": shape})
            return Classifier(spec, model.backbone)


@lru_cache
def _megabytes(network: _Network) -> float:
    with SkipInit():
        weights = sum(tensor.nbytes for tensor in network.untrained().state_dict().values())
    return (weights + _GRAPH_BYTES + _BYTES_A_CLASS * network.classes) / 1e6


def _milliseconds(network: _Network, takes_any_size: bool) -> float:
    """Between two timed sizes, since some of one image's time is the same at any."""
    assert network.input.size
    if not takes_any_size:
        return _timed(network, network.input.size)
    areas, area = [side**2 for side in _TIMED_SIDES], math.prod(network.input.size)
    largest = _timed(network, (_TIMED_SIDES[1],) * 2)
    if area >= areas[1]:
        return largest * area / areas[1]
    return float(np.interp(area, areas, [_timed(network, (_TIMED_SIDES[0],) * 2), largest]))


def _timed(network: _Network, size: tuple[int, int]) -> float:
    def measure() -> float:
        model = network.untrained(size)
        pixels = np.full((1, *model.spec.framing.shape), 128, np.uint8)
        return milliseconds(exporter_for(TARGETS[network.target].timed_as).runnable(model), pixels)

    key = network.model.model_dump(), network.head.model_dump(), network.target, size
    return remembered(
        float, measure, *key, network.input.channels, network.classes, network.has_novelty
    )
