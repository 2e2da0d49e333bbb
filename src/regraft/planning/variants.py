"""The candidates that trials compare, each made from another by one change.

`asked` is the user's recipe. What it has fixed is never changed, and a change that makes no sense
for these images gives no candidate.
"""

import math
from collections.abc import Iterator

from regraft.images.framing import WHOLE_PICTURE
from regraft.networks.registry import find_model, patch_size
from regraft.planning.candidates import (
    LARGE_MODEL,
    SMALL_MODEL,
    native_side,
    size_for,
)
from regraft.planning.costs import Workload, pixels_of
from regraft.planning.limits import excess
from regraft.recipe.files import read_recipe
from regraft.recipe.schema import DEFAULT_MODEL, HeadKind, Model, Recipe

_SMALL_SIDE, _SMALL_ENOUGH, _TINY_SIDE = 98, 133, 64
_CENTRE, _LEAST_FOR_CENTRE = (0.25, 0.25, 0.75, 0.75), 192
_PATCH_SIDES, _LEAST_FOR_PATCHES, _LARGEST_SIDE = (320, 224), 200, 2048
_PATCH_BLOCKS = 6  # of DINOv2's 12: its patches show defects as well there as at the end
_PATCH_STAGES = 3  # of the small network's 4: the head reads the last two
_GROWTH, _LEAST_GROWTH = 1.4, 1.2
_MIXED_SHAPES, _PADDED_GROWTH = 1.9, 1.12
_TRAINING_SIDES = 126, 160, 192, 224
_STUDENT_SIDES, _LEAST_OF_THE_PROBES = (224, 192, 160, 128, 96, 64), 0.6


def small(asked: Recipe, usual: Recipe, work: Workload) -> Recipe:
    """The usual plan at a size that is quick to try."""
    if _side(usual) <= _SMALL_ENOUGH:
        return usual
    if not asked.model.name and usual.model.name == LARGE_MODEL:
        usual = usual.changed(model=usual.model.changed(name=DEFAULT_MODEL))
    return _at(_SMALL_SIDE, asked, usual, work)


def on_small_network(asked: Recipe, recipe: Recipe, work: Workload) -> Recipe:
    """A position head on the first stages of ResNet-18, or on the user's own choice."""
    recipe = with_head(recipe, "position")
    if asked.model.name:
        return recipe
    resnet = read_recipe("small-cnn").model
    side = _TINY_SIDE if native_side(recipe, work) <= _TINY_SIDE else _SMALL_SIDE
    three, two = (
        _at(side, asked, recipe.changed(model=model), work)
        for model in (resnet, resnet.changed(depth=2))
    )
    return two if excess(three, work) else three


def unconstrained(recipe: Recipe, work: Workload) -> Recipe:
    """The first trial that a run would make without a target or limits."""
    free = recipe.changed(
        model=Model(name=DEFAULT_MODEL),
        input=recipe.input.changed(size=None),
        target="onnx",
        max_megabytes=None,
        max_milliseconds=None,
    )
    return _at(_SMALL_SIDE, free, free, work)


def with_head(recipe: Recipe, kind: HeadKind) -> Recipe:
    return recipe.changed(head=recipe.head.changed(kind=kind))


def centred(asked: Recipe, recipe: Recipe, work: Workload) -> Recipe | None:
    """Only the middle half of each side, for a small subject that is always in the centre."""
    is_open = asked.input.region == WHOLE_PICTURE and not asked.input.size
    if not is_open or native_side(asked, work) < _LEAST_FOR_CENTRE:
        return None
    return recipe.changed(input=recipe.input.changed(region=_CENTRE))


def at_the_edge(centre: Recipe) -> Recipe:
    """The top quarter of each image, at the same scale as `centre`."""
    assert centre.input.size
    height, width = centre.input.size
    size = max(height // 2, 8), 2 * width
    return centre.changed(input=centre.input.changed(region=(0, 0, 1, 0.25), size=size))


def padded(asked: Recipe, recipe: Recipe, work: Workload) -> Recipe | None:
    """For images of mixed shapes: with bars, in a frame that most of them fill one way."""
    typical = work.typical
    if asked.input.fit != "stretch" or recipe.input.fit == "pad" or typical.spread < _MIXED_SHAPES:
        return None
    side, recipe = _side(recipe), recipe.changed(input=recipe.input.changed(fit="pad"))
    return _at(_PADDED_GROWTH * side, asked, recipe, work)


def with_patches(asked: Recipe, recipe: Recipe, work: Workload) -> Iterator[Recipe]:
    """A patch head, at sizes from the best down, of which the first that there is time for."""
    if (native := native_side(recipe, work)) < _LEAST_FOR_PATCHES:
        return
    recipe = with_head(recipe, "patches")
    if not asked.model.name and patch_size(str(recipe.model.name)):
        recipe = recipe.changed(model=recipe.model.changed(name=DEFAULT_MODEL, depth=_PATCH_BLOCKS))
    elif not asked.model.name and recipe.model.name == SMALL_MODEL:
        depth = recipe.model.depth or _PATCH_STAGES
        recipe = recipe.changed(model=recipe.model.changed(depth=depth))
    for side in _PATCH_SIDES:
        yield _at(min(side, native), asked, recipe, work)


def enlarged(asked: Recipe, recipe: Recipe, work: Workload, by_far: bool) -> Iterator[Recipe]:
    """Sizes from the best down, and none beyond the images' own."""
    largest = min(native_side(recipe, work), _LARGEST_SIDE)
    for growth in (_GROWTH**2, _GROWTH) if by_far else (_GROWTH,):
        larger = _at(min(growth * _side(recipe), largest), asked, recipe, work)
        if _side(larger) >= _LEAST_GROWTH * _side(recipe):
            yield larger


def for_longer_training(asked: Recipe, recipe: Recipe, work: Workload) -> Iterator[Recipe]:
    """Rising sizes, for a budget with time to spare after all the epochs that pay."""
    for side in _TRAINING_SIDES if asked.budget else ():
        if _LEAST_GROWTH * _side(recipe) < side <= 1.1 * native_side(recipe, work):
            yield _at(side, asked, recipe, work)


def for_students(asked: Recipe, probe: Recipe, work: Workload) -> Iterator[Recipe]:
    """Falling sizes, down to the least at which fine-tuning makes up for the lost pixels."""
    yield probe
    for side in () if asked.input.size else _STUDENT_SIDES:
        smaller = _at(side, asked, probe, work)
        if _LEAST_OF_THE_PROBES * _side(probe) <= _side(smaller) < _side(probe):
            yield smaller


def _side(recipe: Recipe) -> float:
    return math.sqrt(pixels_of(recipe))


def _at(side: float, asked: Recipe, recipe: Recipe, work: Workload) -> Recipe:
    entry = find_model(str(recipe.model.name))
    size = size_for(side, recipe, entry, work) if entry.takes_any_size else entry.size
    return recipe.changed(input=recipe.input.changed(size=asked.input.size or size))
