"""Which backbone, size and share of the data give the best model in the time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from regraft.errors import InputError
from regraft.networks.zoo import Entry, look_up, patch_size
from regraft.recipe.schema import Recipe
from regraft.training.costs import Workload
from regraft.training.devices import Device, choose_device
from regraft.training.speeds import speed_of

DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"
FAST_MODEL, LARGE_MODEL = "mobilenetv3_large_100.ra_in1k", "vit_base_patch14_dinov2.lvd142m"

# A probe's loss at a side of s pixels is about floor + (sharp / s)², against 1 for the default
# model at 112. These are fitted to cross-validation on four sets; see docs/budgets.md.
_CURVES = {  # floor, sharp
    DEFAULT_MODEL: (0.42, 85),
    FAST_MODEL: (1.6, 105),
    LARGE_MODEL: (0.39, 48),
}
_SIDES = (56, 70, 84, 98, 112, 140, 168, 196, 224)
_SIDE_FOR_SMALL_PICTURES = 168  # even 32-pixel ones gain from being enlarged this far
_SHARES = tuple(0.8**step for step in range(40))
_LOSS_PER_SHARE = -0.45  # half the training images cost about a third more loss
_FEWEST_A_CLASS, _WIDEST_ASPECT = 10, 4


@dataclass(frozen=True)
class Option:
    entry: Entry
    size: tuple[int, int]
    training: int  # images
    seconds: float
    loss: float


def choose(
    recipe: Recipe, name: str | None, work: Workload, device: Device, seconds: float
) -> Option:
    """The best option that takes at most `seconds`, or else the quickest.

    Training images are left out only for a budget that the user gave. A network is measured
    only if it could win, since measuring takes time too.
    """

    def best_of(*names: str) -> Option | None:
        options = [o for name in names for o in _options(recipe, look_up(name), work, device)]
        return min(options, key=lambda o: (max(o.seconds, seconds), o.loss), default=None)

    if name:
        best = best_of(name)
    else:
        names, best = [DEFAULT_MODEL], best_of(DEFAULT_MODEL)
        if not best or best.seconds > seconds or best.loss > _loss(FAST_MODEL, _SIDES[-1]):
            names.append(FAST_MODEL)
        elif recipe.budget and best.loss < _loss(DEFAULT_MODEL, 150):
            names.append(LARGE_MODEL)  # four times the size to deploy, so only when asked for time
        best = best_of(*names)

    if best is None:
        raise InputError(
            f"{name or 'Even ' + FAST_MODEL} is over the limit on the model's size or latency. "
            "Raise the limit, or choose a smaller --model or --size."
        )
    return best


def _options(recipe: Recipe, entry: Entry, work: Workload, device: Device) -> Iterator[Option]:
    speed = speed_of(entry, device)
    if speed.megabytes > (recipe.max_megabytes or math.inf):
        return

    most = min(recipe.data.limit or work.training, work.training)
    cuttable = recipe.budget and not recipe.data.limit
    counts = {
        max(round(most * s), min(most, _FEWEST_A_CLASS * work.classes))
        for s in (_SHARES if cuttable else [1])
    }
    for size in _sizes(recipe, entry, work):
        pixels = size[0] * size[1]
        if recipe.max_milliseconds:
            latency = (
                speed_of(entry, choose_device("cpu", "fp32"), alone=True).seconds_a_pixel * pixels
            )
            if 1000 * latency > recipe.max_milliseconds:
                continue
        for count in counts:
            seconds = work.seconds(
                recipe, pixels, speed.seconds_a_pixel * pixels, speed.megabytes, count
            )
            loss = (
                _loss(entry.name, math.sqrt(pixels))
                * (max(count, 1) / max(most, 1)) ** _LOSS_PER_SHARE
            )
            yield Option(entry, size, count, seconds, loss)


def _loss(name: str, side: float) -> float:
    floor, sharp = _CURVES.get(name, _CURVES[FAST_MODEL])
    return floor + (sharp / side) ** 2


def _sizes(recipe: Recipe, entry: Entry, work: Workload) -> set[tuple[int, int]]:
    """Each side's area at the pictures' own shape, in whole patches or strides."""
    if recipe.input.size or not entry.takes_any_size:
        return {recipe.input.size or entry.size}

    left, top, right, bottom = recipe.input.region
    height, width = work.typical.height * (bottom - top), work.typical.width * (right - left)
    aspect = (
        1
        if recipe.input.fit == "crop"
        else min(max(width / height, 1 / _WIDEST_ASPECT), _WIDEST_ASPECT)
    )
    native = math.sqrt(height * width)
    largest = max(native * 1.1, _SIDE_FOR_SMALL_PICTURES if recipe.model.pretrained else _SIDES[0])

    step, stretch = patch_size(entry.architecture) or 32, math.sqrt(aspect)
    return {
        (max(round(side / stretch / step), 1) * step, max(round(side * stretch / step), 1) * step)
        for side in _SIDES
        if side <= largest
    }
