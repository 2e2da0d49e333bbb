"""The usual plan: the backbone, size and share of the data that suit everyday photos in the time.

It is what trials have to beat, and all that a budget too short for trials can go by.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regraft.errors import InputError
from regraft.flags import option
from regraft.networks.registry import ModelEntry, find_model, patch_size
from regraft.planning.costs import Workload, pace_near, pixels_of
from regraft.planning.speeds import speed_of
from regraft.recipe.schema import Recipe
from regraft.runtime.devices import Device, choose_device

DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"
FAST_MODEL, LARGE_MODEL = "mobilenetv3_large_100.ra_in1k", "vit_base_patch14_dinov2.lvd142m"

# A probe's loss at a side of s pixels is about floor + (sharp / s)², against 1 for the default
# model at 112. These are fitted to cross-validation on four sets; see docs/budgets.md.
_CURVES = {  # floor, sharp
    DEFAULT_MODEL: (0.42, 85),
    FAST_MODEL: (1.6, 105),
    LARGE_MODEL: (0.38, 60),
}
_SIDES = (56, 70, 84, 98, 112, 126, 140, 154, 168, 196, 224)
_MEASURED_SIDE = 112
_SIDE_FOR_SMALL_PICTURES = 168  # even 32-pixel ones gain from being enlarged this far
_SHARES = tuple(0.9**step for step in range(85))
_LOSS_WITH_PLENTY = 0.06  # with n images per class, a probe's loss goes as this + 1 / √n
_FEWEST_A_CLASS, _WIDEST_ASPECT = 10, 4


@dataclass(frozen=True)
class Candidate:
    entry: ModelEntry
    size: tuple[int, int]
    training: int  # images
    seconds: float
    loss: float

    def applied_to(self, recipe: Recipe) -> Recipe:
        return recipe.changed(
            model=recipe.model.changed(name=self.entry.name),
            input=recipe.input.changed(size=self.size),
        )


def choose(
    recipe: Recipe,
    name: str | None,
    work: Workload,
    device: Device,
    seconds: float,
    least_side: float = 0,
) -> Candidate:
    """The best candidate that takes at most `seconds`, or else the quickest.

    Training images are left out only for a budget that the user gave. A network is measured
    only if it could win, since measuring takes time too.
    """

    def best_of(*names: str) -> Candidate | None:
        candidates = [
            o
            for name in names
            for o in _candidates(recipe, find_model(name), work, device, least_side)
        ]
        return min(candidates, key=lambda o: (max(o.seconds, seconds), o.loss), default=None)

    if name:
        best = best_of(name)
    else:
        names, best = [DEFAULT_MODEL], best_of(DEFAULT_MODEL)
        if not best or best.seconds > seconds or best.loss > _loss(FAST_MODEL, _SIDES[-1]):
            names.append(FAST_MODEL)
        elif recipe.budget and best.loss < _loss(DEFAULT_MODEL, 190):
            names.append(LARGE_MODEL)  # four times the size to deploy, so only when asked for time
        best = best_of(*names)

    if best is None:
        raise InputError(
            f"{name or 'Even ' + FAST_MODEL} is over the limit on the model's size or latency. "
            f"Raise the limit, or choose a smaller {option('model')} or {option('size')}."
        )
    return best


def _candidates(
    recipe: Recipe, entry: ModelEntry, work: Workload, device: Device, least_side: float
) -> Iterator[Candidate]:
    pace = pace_near(_MEASURED_SIDE, entry, recipe, device)
    if pace.megabytes > (recipe.max_megabytes or math.inf):
        return

    most = min(recipe.data.limit or work.training, work.training)
    fewest = min(most, fewest_images(work))
    shares = _SHARES if recipe.budget and not recipe.data.limit else [1]
    counts = {max(round(most * share), fewest) for share in shares}
    sizes = sorted(_sizes(recipe, entry, work), key=math.prod)
    if limit := recipe.max_milliseconds:
        sizes = [size for size in sizes if _milliseconds(recipe, entry, math.prod(size)) <= limit]
    sizes = [size for size in sizes[:-1] if math.prod(size) >= 0.8 * least_side**2] + sizes[-1:]

    for size in sizes:
        pixels = math.prod(size)
        for count in counts:
            loss = _loss(entry.name, math.sqrt(pixels)) * loss_with_fewer(count, most, work)
            yield Candidate(entry, size, count, work.seconds(recipe, pixels, pace, count), loss)


def fewest_images(work: Workload) -> int:
    """That a budget may cut the training images down to."""
    return _FEWEST_A_CLASS * work.classes


def loss_with_fewer(images: int, than: int, work: Workload) -> float:
    """The factor by which the loss rises with so many training images."""
    fewer, more = (_LOSS_WITH_PLENTY + math.sqrt(work.classes / max(n, 1)) for n in (images, than))
    return fewer / more


def is_within_limits(recipe: Recipe, device: Device) -> bool:
    """Those that the user has set on the deployed model's size and latency."""
    entry = find_model(str(recipe.model.name))
    if (limit := recipe.max_megabytes) and (
        speed_of(entry, device, depth=recipe.model.depth).megabytes > limit
    ):
        return False
    limit = recipe.max_milliseconds
    return not limit or _milliseconds(recipe, entry, pixels_of(recipe)) <= limit


def _milliseconds(recipe: Recipe, entry: ModelEntry, pixels: int) -> float:
    """Between two measured sizes, since much of one image's time is the same at any."""
    sides = _SIDES[0], _SIDES[-1]
    device, areas = choose_device("cpu", "fp32"), [side**2 for side in sides]
    rates = [
        speed_of(entry, device, "alone", side, recipe.model.depth).seconds_per_pixel
        for side in sides
    ]
    if pixels > areas[1] or not entry.takes_any_size:
        return 1000 * pixels * rates[1]
    return 1000 * float(np.interp(pixels, areas, np.multiply(rates, areas)))


def _loss(name: str, side: float) -> float:
    floor, sharp = _CURVES.get(name, _CURVES[FAST_MODEL])
    return floor + (sharp / side) ** 2


def _sizes(recipe: Recipe, entry: ModelEntry, work: Workload) -> set[tuple[int, int]]:
    if recipe.input.size or not entry.takes_any_size:
        return {recipe.input.size or entry.size}
    native = native_side(recipe, work)
    largest = max(native * 1.1, _SIDE_FOR_SMALL_PICTURES if recipe.model.pretrained else _SIDES[0])
    return {size_for(side, recipe, entry, work) for side in _SIDES if side <= largest}


def size_for(side: float, recipe: Recipe, entry: ModelEntry, work: Workload) -> tuple[int, int]:
    """The area of this side's square at the pictures' own shape, in whole patches or strides."""
    height, width = (1, 1) if recipe.input.fit == "crop" else _used_part(recipe, work)
    stretch = math.sqrt(min(max(width / height, 1 / _WIDEST_ASPECT), _WIDEST_ASPECT))
    step = patch_size(entry.architecture) or 32
    return max(round(side / stretch / step), 1) * step, max(round(side * stretch / step), 1) * step


def native_side(recipe: Recipe, work: Workload) -> float:
    """The side of a square with the area that the used part of an image has in its file."""
    return math.sqrt(math.prod(_used_part(recipe, work)))


def _used_part(recipe: Recipe, work: Workload) -> tuple[float, float]:
    left, top, right, bottom = recipe.input.region
    height, width = work.typical.height, work.typical.width
    if recipe.input.fit == "pad":
        height, width = work.typical.frame or (height, width)
    return height * (bottom - top), width * (right - left)
