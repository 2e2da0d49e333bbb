"""Allowance: the time that a run has left for its trials and its plan, and what fits in it."""

import copy
import math

from regraft import clock
from regraft.planning.candidates import fewest_images
from regraft.planning.costs import Workload, pace_of, pixels_of
from regraft.recipe.schema import Recipe
from regraft.runtime.devices import Device

MARGIN = 0.06  # of a budget is left spare, as estimates err
START_SECONDS = 2.3  # taken as spent at least, so that a quick start does not change the plan

_MOST_SECONDS = 280  # without a budget, unless the usual plan itself needs more
_FEWER = 0.9


class Allowance:
    """It begins after the scan. Trials are charged at their estimates, so that a warm cache does
    not change the plan. With a budget, the clock counts too."""

    def __init__(
        self,
        asked: Recipe,
        draft: Recipe,
        work: Workload,
        device: Device,
        began: float,
        can_resize: bool,
    ) -> None:
        """`can_resize` says that the number of training images may change: it cannot where that
        would change the held-out ones."""
        self._draft, self._work, self._device = draft, work, device
        self._began, self._has_budget = began, bool(asked.budget)
        self._spent = START_SECONDS + self._done_by_scan(draft)
        self._extracted: dict[object, int] = {}
        self.margin = MARGIN * (asked.budget or _MOST_SECONDS)
        if asked.budget:
            self._seconds = asked.budget - self.margin
        else:
            self._seconds = max(_MOST_SECONDS, self._spent + 1.25 * self.cost(draft))
        self._can_resize = can_resize and self._has_budget and not asked.data.limit

    @property
    def left(self) -> float:
        on_the_clock = clock.now() - self._began if self._has_budget else 0
        return self._seconds - max(self._spent, on_the_clock)

    def images(self, recipe: Recipe) -> int:
        return min(recipe.data.limit or self._work.training, self._work.training)

    def cost(self, recipe: Recipe) -> float:
        """Of the rest of a run with this plan."""
        work, images, pixels = self._work, self.images(recipe), pixels_of(recipe)
        pace = pace_of(recipe, self._device)
        seconds = work.seconds(recipe, pixels, pace, images) - self._done_by_scan(recipe)
        return seconds - self._reused(recipe) * pixels * pace.probing / work.processes

    def trial_cost(self, recipe: Recipe, images: int) -> float:
        return self._work.trial_seconds(recipe, pace_of(recipe, self._device), images)

    def allows(self, recipe: Recipe, images: int, fallback: Recipe | None) -> bool:
        """Whether a trial leaves time to finish the recipe that was tried, or else `fallback`."""
        left = self.left - self.trial_cost(recipe, images)
        after = copy.copy(self)
        after.charge(recipe, images)
        return all(after.fitted(plan, images, left) for plan in (recipe, fallback) if plan)

    def charge(self, recipe: Recipe, images: int) -> None:
        self._spent += self.trial_cost(recipe, images)
        if not recipe.trains:
            self._extracted = self._extracted | {_features_of(recipe): images}

    def fitted(self, recipe: Recipe, fewest: int, seconds: float) -> Recipe | None:
        """With as many training images as there is time for, if that is at least `fewest`."""
        if self._can_resize:
            recipe = recipe.changed(data=recipe.data.changed(limit=None))
        fewest, drafted = max(fewest, fewest_images(self._work)), self.images(self._draft)
        while self.cost(recipe) > seconds:
            images = math.floor(_FEWER * self.images(recipe))
            if images < drafted < self.images(recipe):  # these need no second scan
                images = drafted
            if not self._can_resize or images < fewest:
                return None
            recipe = recipe.changed(data=recipe.data.changed(limit=images))
        return recipe

    def _reused(self, recipe: Recipe) -> float:
        """The images whose features a trial has cached. Other images give another readout."""
        kept = self.images(recipe) / self.images(self._draft)
        if recipe.stages[0].trains or (kept != 1 and recipe.head.kind != "pooled"):
            return 0
        return self._extracted.get(_features_of(recipe), 0) * min(kept, 1)

    def _done_by_scan(self, recipe: Recipe) -> float:
        """The seconds of the recipe's run that the scan for the draft has already spent."""
        work, drafted = self._work, self.images(self._draft)
        images = min(self.images(recipe), drafted)
        seconds = work.describing(images)
        if self.images(recipe) == drafted:
            seconds += work.relating(images)
        if recipe.input == self._draft.input:
            reading = work.reading(self._draft, pixels_of(recipe), images)
            seconds += work.scanned_share(images) * reading
        return seconds


def _features_of(recipe: Recipe) -> object:
    return recipe.model, recipe.head.kind, recipe.input
