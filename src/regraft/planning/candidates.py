"""The usual plan: the backbone, size and share of the data that suit everyday photos in the time.

It is what trials have to beat, and all that a budget too short for trials can go by.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from regraft.errors import InputError
from regraft.flags import option
from regraft.networks.registry import ModelEntry, find_model, patch_size
from regraft.planning.costs import Workload, pace_near
from regraft.planning.limits import excess
from regraft.recipe.schema import DEFAULT_MODEL, Recipe
from regraft.recipe.targets import TARGETS
from regraft.runtime.devices import Device

FAST_MODEL, LARGE_MODEL = "mobilenetv3_large_100.ra_in1k", "vit_base_patch14_dinov2.lvd142m"
SMALL_MODEL = "efficientnet_lite0.ra_in1k"  # as good as MobileNetV3, and it also works in int8
_SMALL_DEPTHS = None, 3, 2

# A probe's loss at a side of s pixels is about floor + (sharp / s)², against 1 for the default
# model at 112. These are fitted to cross-validation on four sets; see docs/budgets.md.
_CURVES = {  # floor, sharp
    DEFAULT_MODEL: (0.42, 85),
    FAST_MODEL: (1.6, 105),
    LARGE_MODEL: (0.38, 60),
    SMALL_MODEL: (1.2, 90),  # once it is fine-tuned
}
_SIDES = (56, 70, 84, 98, 112, 126, 140, 154, 168, 196, 224)
_MEASURED_SIDE = 112
SIDE_FOR_SMALL_PICTURES = 168  # even 32-pixel ones gain from being enlarged this far
_SHARES = tuple(0.9**step for step in range(85))
_LOSS_WITH_PLENTY = 0.06  # with n images per class, a probe's loss goes as this + 1 / √n
_FEWEST_A_CLASS, _WIDEST_ASPECT = 10, 4


@dataclass(frozen=True)
class Candidate:
    entry: ModelEntry
    depth: int | None
    size: tuple[int, int]
    training: int  # images
    seconds: float
    loss: float

    def applied_to(self, recipe: Recipe) -> Recipe:
        return recipe.changed(
            model=recipe.model.changed(name=self.entry.name, depth=self.depth),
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

    def best_of(*recipes: Recipe) -> Candidate | None:
        candidates = [o for one in recipes for o in _candidates(one, work, device, least_side)]
        return min(candidates, key=lambda o: (max(o.seconds, seconds), o.loss), default=None)

    if name:
        best = best_of(_on(name, recipe))
    else:
        networks = [_on(DEFAULT_MODEL, recipe)] * TARGETS[recipe.target].takes_transformers
        best, other = best_of(*networks), SMALL_MODEL if is_constrained(recipe) else FAST_MODEL
        if not best or best.seconds > seconds or best.loss > _loss(other, _SIDES[-1]):
            networks.append(_small(recipe, work) if other == SMALL_MODEL else _on(other, recipe))
        elif recipe.budget and best.loss < _loss(DEFAULT_MODEL, 190):
            networks.append(_on(LARGE_MODEL, recipe))  # four times the size, so only on a budget
        best = best_of(*networks)

    if best is None:
        raise _refusal(recipe, name, work)
    return best


def is_constrained(recipe: Recipe) -> bool:
    """Whether the model is meant for a small device."""
    return recipe.has_limits or TARGETS[recipe.target].for_chips


def _on(name: str, recipe: Recipe) -> Recipe:
    return recipe.changed(model=recipe.model.changed(name=name))


def _small(recipe: Recipe, work: Workload) -> Recipe:
    """The small network with as many of its stages as the limits allow, or else with the fewest."""
    for depth in (recipe.model.depth,) if recipe.model.depth else _SMALL_DEPTHS:
        cut = recipe.changed(model=recipe.model.changed(name=SMALL_MODEL, depth=depth))
        if not _least_excess(cut, work):
            break
    return cut


def _least_excess(recipe: Recipe, work: Workload) -> str | None:
    """At the smallest size."""
    sizes = _sizes(recipe, find_model(str(recipe.model.name)), work)
    return excess(_at(min(sizes, key=math.prod), recipe), work)


def _at(size: tuple[int, int], recipe: Recipe) -> Recipe:
    return recipe.changed(input=recipe.input.changed(size=size))


def _refusal(recipe: Recipe, name: str | None, work: Workload) -> InputError:
    whole = recipe.changed(model=recipe.model.changed(depth=None, vgg=None))
    small = _small(whole, work)
    smaller = SMALL_MODEL + (f" cut to depth {small.model.depth}" if small.model.depth else "")
    if problem := _least_excess(small, work):
        or_size = f", or give a smaller {option('size')}" if recipe.input.size else ""
        yours = f"{name} does not fit. " if name and name != SMALL_MODEL else ""
        return InputError(f"{yours}Even {smaller} {problem}. Raise the limit{or_size}.")

    given = option("model") + ("" if recipe.plan_stages else f" and any {option('recipe')}")
    return InputError(
        f"{name} {_least_excess(_on(str(name), recipe), work)}. {smaller} would do: leave out "
        f"{option('start_from') if recipe.start_from else given}, and Regraft picks the best model "
        "that fits."
    )


def _candidates(
    recipe: Recipe, work: Workload, device: Device, least_side: float
) -> Iterator[Candidate]:
    entry = find_model(str(recipe.model.name))
    pace = pace_near(_MEASURED_SIDE, entry, recipe, device)
    most = min(recipe.data.limit or work.training, work.training)
    fewest = min(most, fewest_images(work))
    shares = _SHARES if recipe.budget and not recipe.data.limit else [1]
    counts = {max(round(most * share), fewest) for share in shares}
    sizes = sorted(_sizes(recipe, entry, work), key=math.prod)
    while sizes and excess(_at(sizes[-1], recipe), work):
        sizes.pop()
    sizes = [size for size in sizes[:-1] if math.prod(size) >= 0.8 * least_side**2] + sizes[-1:]

    for size in sizes:
        pixels = math.prod(size)
        for count in counts:
            loss = _loss(entry.name, math.sqrt(pixels)) * loss_with_fewer(count, most, work)
            seconds = work.seconds(recipe, pixels, pace, count)
            yield Candidate(entry, recipe.model.depth, size, count, seconds, loss)


def fewest_images(work: Workload) -> int:
    """That a budget may cut the training images down to."""
    return _FEWEST_A_CLASS * work.classes


def loss_with_fewer(images: int, than: int, work: Workload) -> float:
    """The factor by which the loss rises with so many training images."""
    fewer, more = (_LOSS_WITH_PLENTY + math.sqrt(work.classes / max(n, 1)) for n in (images, than))
    return fewer / more


def _loss(name: str, side: float) -> float:
    floor, sharp = _CURVES.get(name, _CURVES[FAST_MODEL])
    return floor + (sharp / side) ** 2


def _sizes(recipe: Recipe, entry: ModelEntry, work: Workload) -> set[tuple[int, int]]:
    if recipe.input.size or not entry.takes_any_size:
        return {recipe.input.size or entry.size}
    return set(sizes_of(entry, _SIDES, recipe, work))


def sizes_of(
    entry: ModelEntry, sides: Iterable[int], recipe: Recipe, work: Workload
) -> Iterator[tuple[int, int]]:
    """For these sides, less those that enlarge the images for nothing."""
    enlarged = SIDE_FOR_SMALL_PICTURES if recipe.model.pretrained else _SIDES[0]
    largest = max(1.1 * native_side(recipe, work), enlarged)
    return (size_for(side, recipe, entry, work) for side in sides if side <= largest)


def size_for(side: float, recipe: Recipe, entry: ModelEntry, work: Workload) -> tuple[int, int]:
    """The area of this side's square at the images' own shape, in whole patches or strides."""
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
