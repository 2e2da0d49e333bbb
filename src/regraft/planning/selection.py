"""Selection: which trials to run, in what order, and the plan that follows from them.

It starts with two cheap probes. Each further trial needs a reason in the results so far, and time
both for itself and for finishing the run. docs/budgets.md gives the reasons for the numbers.
"""

import math
from contextlib import suppress
from functools import partial

from regraft.errors import InputError
from regraft.events import Note, emit
from regraft.networks.registry import find_model, published_weights
from regraft.planning import variants
from regraft.planning.allowance import Allowance
from regraft.planning.candidates import SMALL_MODEL, choose, loss_with_fewer
from regraft.planning.costs import USUAL_SECONDS, Workload, pace_of, pixels_of
from regraft.planning.finetuning import epochs_of, finetuned, starting_probe, with_epochs
from regraft.planning.invariance import Invariance, small_shifts
from regraft.planning.limits import excess
from regraft.planning.trials import Trial, Trials
from regraft.recipe.schema import Augment, Recipe
from regraft.recipe.targets import TARGETS
from regraft.runtime.devices import Device
from regraft.scoring.task import Floats

_SOLVED, _GOOD, _POOR = 0.005, 0.03, 0.08  # errors
_CLEARLY, _LIKELY = 2.0, 1.0  # leads, in standard errors
# Ratios of two losses.
_UNLIKE_PHOTOS = 1.5  # the small network's to the usual one's, which on photos is far ahead
_CLOSE, _AS_GOOD, _FAR_BETTER = 1.15, 1.05, 0.55
_NEXT_TO_NOTHING = 0.1  # of what the centre tells
_MOSTLY_KNOWN = 0.4  # of the loss of guessing, saved
_CREDIT_POWER = -0.1  # of how much longer the run trains than its trial
_TRIAL_SHARE, _FEWEST_SEEN, _MOST_SEEN = 0.13, 1500, 3000  # of the time left; images, in a trial
_AUGMENT_SHARE, _PASSES_FOR_AUGMENT = 1 / 8, 2  # of the time left; in trials' times
_LEAST_SLOWER = 2  # training, than a frozen pass
_FEWEST_KEPT = 2 / 3  # of its probe's images, for fine-tuning that has had no trial
_UNCONSTRAINED_SHARE = 0.12  # of the time left, for a trial that cannot win
_SEEN_BY_FAVOURITE = 12_000  # images that its fine-tuning must keep the time for


def has_weights(name: str) -> bool:
    with suppress(InputError):
        published_weights(find_model(name))
        return True
    emit(Note(f"{name} is not tried, as its weights could not be downloaded."))
    return False


class Selection:
    """`asked` is the recipe with its open choices, and `usual` the plan if no trial objects."""

    def __init__(
        self,
        asked: Recipe,
        usual: Recipe,
        trials: Trials,
        allowance: Allowance,
        work: Workload,
        device: Device,
        may_train: bool,
    ) -> None:
        self._may_train = may_train
        self._asked, self._usual, self._trials = asked, usual, trials
        self._allowance, self._work, self._device = allowance, work, device
        self._any_head = TARGETS[asked.target].takes_any_head
        self._credit: dict[Trial, float] = {}  # by which a fine-tuning trial's loss is multiplied
        self._augment: Augment | None = None
        self._ruled_out: list[Trial] = []
        self._reserved = -math.inf  # seconds that no further trial may take
        self.unconstrained: Trial | None = None  # what a small network is measured against

    def run(self) -> tuple[Recipe, Trial | None]:
        """The plan, and the trial that won if the plan is that trial's."""
        first = self._run(variants.small(self._asked, self._usual, self._work))
        if first.error + 1 / self._trials.images <= _SOLVED:
            return self._plan_of(first) or self._usual, first

        if padded := self._try(variants.padded(self._asked, first.recipe, self._work)):
            first = padded if self._lead(padded, first) > _CLEARLY else first
        cheap, favourite = self._try(self._small_network(first.recipe)), None
        is_student = first.recipe.model.name == SMALL_MODEL
        if (is_student and not self._asked.model.name) or self._asked.data.unlabelled:
            self._try_unconstrained(first)
        judge = self.unconstrained or first
        is_poor = judge.error > _POOR  # else more pixels may be enough
        bound = _UNLIKE_PHOTOS if is_poor and not (is_student and judge is first) else _CLOSE
        if cheap and self._ratio(cheap, judge) < bound:
            usual, favourite = self._for_other_images(first, cheap)
        elif is_student and self._may_train:  # the time goes to fine-tuning
            usual = first
        else:
            usual = self._for_photos(first)

        for trial in self._credit:  # later trials have taken some of its time
            self._credit[trial] = self._credit_for(trial)
        if favourite and (plan := self._finetuning_of(favourite)):
            return plan, favourite
        usual_plan = self._usual_plan(usual, is_small=usual is first)
        images = self._allowance.images(usual_plan[0])
        return self._clear_winner(usual, first, images, usual_plan[1] is usual) or usual_plan

    @property
    def first(self) -> Trial:
        return self._trials.done[0]

    def loss_without_constraints(self) -> float | None:
        """Against that of the first trial, if the default network has been tried."""
        return self._ratio(self.unconstrained, self.first) if self.unconstrained else None

    def mirroring_is_safe(self) -> bool:
        placed = (trial for trial in self._trials.done if trial.recipe.head.kind == "position")
        judge = next(placed, self.first)
        return not Invariance(judge.context, judge.model).swapped_classes("mirror")

    def _try_unconstrained(self, first: Trial) -> None:
        """It shows whether the images are like photos, and whether a teacher has more to teach."""
        recipe, allowance = variants.unconstrained(first.recipe, self._work), self._allowance
        is_quick = allowance.trial_cost(recipe, self._trials.images) < (
            _UNCONSTRAINED_SHARE * allowance.left
        )
        if is_quick and has_weights(str(recipe.model.name)):
            self.unconstrained = self._run(recipe)
            self._ruled_out.append(self.unconstrained)

    def _finetuning_of(self, favourite: Trial) -> Recipe | None:
        """The small network gains more from a whole run than a short trial on one fold can show.
        So if it starts as well as any, it is the others that must prove themselves."""
        if any(self._lead(trial, favourite) > _LIKELY for trial in self._ranked()):
            return None
        if favourite.recipe.trains:
            return self._plan_of(favourite)
        augment, allowance = self.augmentation(favourite), self._allowance
        plan = finetuned(favourite.recipe, augment, allowance, allowance.left)
        probe = self._plan_of(favourite)
        if plan and probe and allowance.images(plan) < _FEWEST_KEPT * allowance.images(probe):
            return None
        return plan

    def _clear_winner(
        self, usual: Trial, first: Trial, images: int, is_tried: bool
    ) -> tuple[Recipe, Trial] | None:
        """The best trial that clearly beats the usual plan's, and that there is time to follow.

        Its loss is adjusted if that leaves it fewer than the usual plan's `images`. More count
        for it only if the usual plan `is_tried` at its own size, as a larger one may gain as much.
        """
        winners = []
        for trial in self._ranked():
            if trial is not usual and (plan := self._plan_of(trial, is_final=True)):
                factor = loss_with_fewer(self._allowance.images(plan), images, self._work)
                if factor < 1:  # fine-tuning has had its credit
                    factor = (
                        self._of_learnable(factor, trial) if is_tried and not plan.trains else 1
                    )
                losses = factor * self._losses(trial)
                if self._beats(trial, losses, usual, first):
                    winners.append((self._trials.ratio(losses, usual.losses), plan, trial))
        return min(winners, key=lambda winner: winner[0])[1:] if winners else None

    def _beats(self, trial: Trial, losses: Floats, usual: Trial, first: Trial) -> bool:
        """A probe that is clearly ahead of the `first` is no fluke, so any lead will do for it."""
        trials = self._trials
        is_proven = not trial.recipe.trains and trials.lead(losses, first.losses) > _CLEARLY
        return trials.lead(losses, usual.losses) > (0 if is_proven else _CLEARLY)

    def _usual_plan(self, usual: Trial, is_small: bool) -> tuple[Recipe, Trial | None]:
        """At its full size, unless a trial has found that to be no better."""
        grown = self._grown(usual.recipe)
        is_tried = any(trial.recipe.input == grown.input for trial in self._trials.done)
        if is_small and not is_tried and pixels_of(grown) > pixels_of(usual.recipe):
            return grown, None
        plan = self._plan_of(usual, is_final=True) or min(
            usual.recipe, grown, key=self._allowance.cost
        )
        return plan, usual if plan.input == usual.recipe.input else None

    def _for_photos(self, first: Trial) -> Trial:
        """The usual backbone leads, so more pixels come first. Gives the best usual plan."""
        usual = self._at_full_size(first)
        if usual.error > _POOR and (usual is not first or not self._asked.budget):
            self._try_patches([usual.recipe])
            self._try_finetuning(usual)
        return usual

    def _for_other_images(self, first: Trial, cheap: Trial) -> tuple[Trial, Trial | None]:
        """Position, a closer look and fine-tuning may each matter more than the backbone.

        Gives the best usual plan, and the small network's best trial if it is the favourite.
        """
        start, wholes, favourite = first, [first.recipe, cheap.recipe], None
        if first.recipe.model.name == SMALL_MODEL:  # its patches are better than a ResNet's
            wholes.pop()
        if centred := self._only_the_centre(cheap):
            cheap = centred
            start = self._try(variants.centred(self._asked, first.recipe, self._work)) or first
        if self._best().error > _GOOD:
            self._try_patches(wholes[::-1] if centred else wholes, is_long_shot=bool(centred))

        if self._best().recipe.head.kind != "patches":
            if is_favoured := self._is_favoured(cheap):
                self._reserve_for(cheap)
            tuned = self._try_finetuning(cheap)
            if is_favoured and not self._trials.has_diverged:
                if not tuned:  # the time is too short for more trials
                    return first, cheap
                if self._lead(cheap, tuned) < _CLEARLY:
                    favourite = tuned if self._ratio(tuned, cheap) < 1 else cheap
            if start.recipe.model != cheap.recipe.model and (
                not tuned or self._ratio(tuned, start) > _FAR_BETTER
            ):
                if self._ratio(cheap, start) < _CLOSE:
                    placed = self._try(variants.with_head(start.recipe, "position"))
                    start = placed if placed and self._ratio(placed, start) < 1 else start
                self._try_finetuning(start)

        if self._ratio(self._best(), first) < _FAR_BETTER:
            return first, favourite
        if start.recipe.input.region != first.recipe.input.region:
            self._at_full_size(start)
            return first, favourite
        return self._at_full_size(first), favourite

    def _is_favoured(self, cheap: Trial) -> bool:
        is_free = self._may_train and not self._asked.model.name
        is_as_good = self._ratio(cheap, self._best()) < _AS_GOOD
        return is_free and is_as_good and self._knowledge(cheap) > _MOSTLY_KNOWN

    def _reserve_for(self, favourite: Trial) -> None:
        """Its first epochs gain more than any further trial is likely to, so they come first."""
        allowance = self._allowance
        if plan := finetuned(favourite.recipe, Augment(), allowance, allowance.left):
            seen = epochs_of(plan) * allowance.images(plan)
            self._reserved = allowance.cost(plan) * min(_SEEN_BY_FAVOURITE / seen, 1)

    def _only_the_centre(self, whole: Trial) -> Trial | None:
        """A closer look helps with defects too, and those can be anywhere. So a strip of the same
        area at the edge must tell next to nothing. That shows only if the centre tells much."""
        centred = self._try(variants.centred(self._asked, whole.recipe, self._work))
        if not centred:
            return None
        is_ahead = self._lead(centred, whole) > _CLEARLY
        tells_much = self._knowledge(centred) > _MOSTLY_KNOWN
        edge = is_ahead and tells_much and self._try(variants.at_the_edge(centred.recipe))
        if edge:
            self._ruled_out.append(edge)
            if self._knowledge(edge) < _NEXT_TO_NOTHING * self._knowledge(centred):
                return centred
        self._ruled_out.append(centred)
        return None

    def _at_full_size(self, small: Trial) -> Trial:
        """More pixels nearly always help, so they are given up only if they do worse."""
        grown = self._grown(small.recipe)
        if pixels_of(grown) <= pixels_of(small.recipe) and grown.model == small.recipe.model:
            return small
        if self._asked.budget and grown == self._usual and self._best() is small:
            allowance = self._allowance
            if (
                allowance.cost(grown) + allowance.trial_cost(grown, self._trials.images)
                > allowance.left
            ):
                return small  # it is the plan in any case, and there is no time for another
        large = self._try(grown, is_usual=self._best() is small)
        return large if large and self._ratio(large, small) < 1 else small

    def _try_patches(self, starts: list[Recipe], is_long_shot: bool = False) -> None:
        """On each network while that looks promising, or until one is far better than all else.
        Then padded, and larger while that pays."""
        before, best = self._best(), None
        for start in starts if self._any_head else ():
            recipes = variants.with_patches(self._asked, start, self._work)
            if is_long_shot and best is None:
                most, images = _TRIAL_SHARE * self._allowance.left, self._trials.images
                recipes = (r for r in recipes if self._allowance.trial_cost(r, images) < most)
            trial = next(filter(None, map(self._try, recipes)), None)
            if trial and (best is None or self._lead(trial, best) > _LIKELY):
                best = trial
            if best is None or self._ratio(best, before) > (1 if is_long_shot else _CLOSE):
                return
            if self._ratio(best, before) < _FAR_BETTER:
                break
        if best is None:
            return

        padded = self._try(variants.padded(self._asked, best.recipe, self._work))
        best = padded if padded and self._ratio(padded, best) < 1 else best
        while best.error > _SOLVED:
            sees_nothing = self._trials.lead(best.losses, self._trials.guessing) < _CLEARLY
            if not sees_nothing and self._lead(best, before) < _LIKELY:
                return
            larger = variants.enlarged(self._asked, best.recipe, self._work, sees_nothing)
            if not (trial := next(filter(None, map(self._try, larger)), None)):
                return
            before, best = best, trial

    def _try_finetuning(self, start: Trial) -> Trial | None:
        """A trial that is too short shows only the harm of its first steps, and is not run."""
        allowance, images = self._allowance, self._trials.images
        seconds = _TRIAL_SHARE * allowance.left
        if not self._may_train or start.recipe.head.kind == "patches":
            return None
        frozen = pixels_of(start.recipe) * pace_of(start.recipe, self._device).frozen
        if _FEWEST_SEEN * _LEAST_SLOWER * frozen > seconds:
            return None  # without taking the time to measure the speed of training
        full = finetuned(start.recipe, Augment(), allowance, allowance.left - 1.5 * seconds)
        if not full:
            return None
        one, two = (allowance.trial_cost(with_epochs(full, n), images) for n in (1, 2))
        epochs = round(min(seconds / (two - one), _MOST_SEEN / images), 1)
        if epochs * images < _FEWEST_SEEN:
            return None
        brief = with_epochs(full, epochs)
        left = allowance.left - allowance.trial_cost(brief, images)
        if left < self._reserved or not self._plan_of(self._best(), left):
            return None

        brief = brief.changed(augment=self.augmentation(start))
        allowance.charge(brief, images)
        trial = self._trials.finetune(start, starting_probe(full), brief)
        learns = trial and self._trials.lead(trial.losses, self._trials.guessing) > _CLEARLY
        if trial and learns and self._ratio(trial, start) < _CLOSE:
            self._credit[trial] = self._credit_for(trial)
        return trial

    def _credit_for(self, trial: Trial) -> float:
        """The run trains for longer. Its further images count less, as they help a probe too."""
        if not (plan := self._plan_of(trial)):
            return 1
        images = self._allowance.images(plan) / self._trials.images
        longer = epochs_of(plan) / epochs_of(trial.recipe) * math.sqrt(images)
        return self._of_learnable(max(longer, 1) ** _CREDIT_POWER, trial)

    def _of_learnable(self, factor: float, trial: Trial) -> float:
        """Where little can be learned, most of the loss stays, whatever the epochs and images."""
        share = min(max(self._knowledge(trial), 0) / _MOSTLY_KNOWN, 1)
        return float(1 - (1 - factor) * share)

    def augmentation(self, start: Trial) -> Augment:
        """In a hurry it is only shifts, as the time is better spent on epochs."""
        allowance, images = self._allowance, self._trials.images
        if self._augment is None:
            searching = _PASSES_FOR_AUGMENT * allowance.trial_cost(start.recipe, images)
            if searching > _AUGMENT_SHARE * allowance.left:
                return small_shifts(start.context.plan)
            allowance.charge(start.recipe, images)
            self._augment = Invariance(start.context, start.model, images).suited()
        return self._augment

    def _plan_of(
        self, trial: Trial, seconds: float | None = None, is_final: bool = False
    ) -> Recipe | None:
        """The whole run that a trial stands for, if there is time for it."""
        allowance, recipe = self._allowance, trial.recipe
        seconds = allowance.left if seconds is None else seconds
        if not recipe.trains:
            fitted = partial(allowance.fitted, recipe, self._trials.images)
            return fitted(seconds) or (fitted(seconds + allowance.margin) if is_final else None)

        probe = recipe.changed(stages=self._usual.stages, data=self._usual.data)
        plan = finetuned(probe, recipe.augment, allowance, seconds)
        for larger in variants.for_longer_training(self._asked, probe, self._work):
            grown = not excess(larger, self._work) and finetuned(
                larger, recipe.augment, allowance, seconds
            )
            if not (plan and grown) or (grown.stages, grown.data) != (plan.stages, plan.data):
                break
            plan = grown
        return plan

    def _grown(self, recipe: Recipe) -> Recipe:
        """A pooled probe at the size that the time left is best spent on."""
        allowance, usual = self._allowance, self._usual
        framed = recipe.input.changed(size=self._asked.input.size)
        is_whole = framed == self._asked.input
        if is_whole and allowance.cost(usual) <= allowance.left + allowance.margin / 2:
            return usual
        seconds = allowance.left if self._asked.budget else min(allowance.left, USUAL_SECONDS)
        fixed = usual.data.changed(limit=allowance.images(usual))
        opened = variants.with_head(recipe, "pooled").changed(input=framed, data=fixed)
        candidate = choose(opened, recipe.model.name, self._work, self._device, 0.9 * seconds)
        return candidate.applied_to(opened).changed(data=usual.data)

    def _small_network(self, first: Recipe) -> Recipe | None:
        if not self._any_head:
            return None
        recipe = variants.on_small_network(self._asked, first, self._work)
        return recipe if has_weights(str(recipe.model.name)) else None

    def _try(self, recipe: Recipe | None, is_usual: bool = False) -> Trial | None:
        """None if there is no such candidate, it is over a limit, or the time is too short."""
        if recipe is None or excess(recipe, self._work):
            return None
        has_maps = not self._asked.model.name or self.first.model.backbone.default_taps
        if recipe.head.kind != "pooled" and not has_maps:
            return None
        allowance, images = self._allowance, self._trials.images
        if allowance.left - allowance.trial_cost(recipe, images) < self._reserved:
            return None
        fallback = None if is_usual else self._plan_of(self._best())
        if fallback and fallback.trains:  # its epochs can give way a little
            fallback = with_epochs(fallback, 0.7 * epochs_of(fallback))
        return self._run(recipe) if allowance.allows(recipe, images, fallback) else None

    def _run(self, recipe: Recipe) -> Trial:
        self._allowance.charge(recipe, self._trials.images)
        return self._trials.probe(recipe)

    def _best(self) -> Trial:
        return self._ranked()[0]

    def _ranked(self) -> list[Trial]:
        done = [trial for trial in self._trials.done if trial not in self._ruled_out]
        return sorted(done, key=lambda trial: self._ratio(trial, done[0]))

    def _knowledge(self, trial: Trial) -> float:
        """The share of the loss of guessing that it saves."""
        return 1 - self._trials.ratio(trial.losses, self._trials.guessing)

    def _ratio(self, trial: Trial, other: Trial) -> float:
        return self._trials.ratio(self._losses(trial), self._losses(other))

    def _lead(self, trial: Trial, other: Trial) -> float:
        return self._trials.lead(self._losses(trial), self._losses(other))

    def _losses(self, trial: Trial) -> Floats:
        return self._credit.get(trial, 1) * trial.losses
