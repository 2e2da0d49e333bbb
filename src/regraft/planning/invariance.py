"""Which changes to an image leave its class alone, as a probe on training images finds."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from regraft.data.sampling import round_robin_order
from regraft.data.splits import training_side
from regraft.events import Note, emit, job
from regraft.inference.batches import Compute, batch_size, forward_batches
from regraft.networks.classifier import Classifier
from regraft.probing.linear import NEVER_HELD, Problem, best_head
from regraft.probing.probe import folds_of
from regraft.recipe.plan import Plan
from regraft.recipe.schema import Augment, Probe
from regraft.runtime.group import ALONE
from regraft.scoring.scores import Scores
from regraft.scoring.task import Floats, Rows, indicators, log_prior
from regraft.training.augment import augment, draws_for
from regraft.training.context import Context

Change = Callable[[NDArray[np.uint8]], NDArray[np.uint8]]

_FLIPS: dict[str, Change] = {
    "mirror": lambda pixels: pixels[:, :, ::-1].copy(),
    "flip": lambda pixels: pixels[:, ::-1].copy(),
}
_VERBS = {"mirror": "Mirroring", "flip": "Flipping top and bottom"}
_GENTLE = (
    Augment(rotate=10),
    Augment(scale=(0.9, 1.15)),
    Augment(brightness=0.2, contrast=0.2),
)
_PER_CLASS, _FEWEST_IMAGES, _MOST_IMAGES, _FOR_LOSS = 16, 320, 4000, 400
_SWAPPED, _ENOUGH_FOUND = 0.7, 5  # the share of a class's images that become one other class
_ENOUGH_BOTH_WAYS = 3  # images, where two classes become each other
_MOST_LOSS, _MOST_LOSS_WHEN_GENTLE = 1.12, 1.3  # against that of unchanged images
_MOST_RECALL_LOST = 0.15  # by any one class, under a gentle change
_MOST_KNOWLEDGE_LOST = 0.4  # of what the probe gains over knowing only the class frequencies
_OUTLINE_SIDE, _OUTLINE_CELL = 32, 4
_FOLDS, _JOB = 4, "Trying augmentations"


class Invariance:
    """Cross-validated probes, which score their held-out images as they are or changed."""

    def __init__(self, context: Context, classifier: Classifier | None, images: int = 0) -> None:
        """Without a `classifier`, the features are outlines, which need no trained network.

        A probe on few `images` is too weak to notice that a gentle change does harm.
        """
        self._context = context = replace(context, device=replace(context.device, group=ALONE))
        catalog, seed = context.catalog, context.plan.seed
        rows = np.random.default_rng(seed).permutation(training_side(catalog, seed))
        count = min(max(_PER_CLASS * len(catalog.classes), _FEWEST_IMAGES), _MOST_IMAGES)
        self._rows = rows = rows[round_robin_order(catalog.labels[rows])[: max(count, images)]]
        self._for_swaps = count

        self._extract: Compute = _outlines
        if classifier:
            self._extract = context.extractor(classifier)
            plain, widths = context.features(classifier).of(rows, _JOB), self._extract.widths
        else:
            plain = self._features(lambda pixels: pixels, rows)
            widths = [plain.shape[1]]

        self._folds, labels = folds_of(catalog, rows, _FOLDS, seed), catalog.labels[rows]
        problem = Problem(plain, widths, labels, catalog.task, len(catalog.classes), self._folds)
        has_position = bool(classifier and classifier.backbone.readout)
        problem = replace(problem, refit=False, has_position=has_position)
        self._prior = log_prior(labels, problem.classes)
        settings, offsets = Probe(depth_weights=(1,), penalties=(0.05,)), np.zeros(problem.classes)
        held = (np.where(self._folds == fold, 0, NEVER_HELD) for fold in range(_FOLDS))
        self._heads = [best_head(replace(problem, folds=f), settings, offsets, seed) for f in held]
        self._plain = self._scores(plain)

    def swapped_classes(self, flip: str) -> tuple[str, str] | None:
        """A class whose images this flip turns into another class's, and that other class."""
        return self._swapped(self._after(_FLIPS[flip], self._for_swaps))

    def suited(self) -> Augment:
        """Small shifts, and each other change under which the probe does about as well."""
        chosen = small_shifts(self._context.plan)
        for gentle in _GENTLE:
            changed = self._after(self._random(gentle), _FOR_LOSS)
            most = math.inf if self._spares_every_class(changed) else _MOST_LOSS_WHEN_GENTLE
            if self._tolerates(changed, most):
                chosen = chosen.changed(**gentle.model_dump(exclude_defaults=True))
        for name, flip in _FLIPS.items():
            flipped = self._after(flip, max(_FOR_LOSS, self._for_swaps))
            if self._tolerates(flipped) and not self._swapped(flipped):
                chosen = chosen.changed(**{name: True})
        if chosen.mirror and chosen.flip:
            turned = self._after(self._random(Augment(rotate=180)), self._for_swaps)
            if self._tolerates(turned) and not self._swapped(turned):
                chosen = chosen.changed(rotate=180)
        return chosen

    def _tolerates(self, changed: Scores, most: float = _MOST_LOSS) -> bool:
        plain = self._plain.take(np.arange(len(changed.rows)))
        guessing = plain.task.loss(np.broadcast_to(self._prior, plain.logits.shape), plain.labels)
        may_lose = min((most - 1) * plain.loss, _MOST_KNOWLEDGE_LOST * (guessing - plain.loss))
        return changed.loss - plain.loss <= max(may_lose, 0.01)

    def _spares_every_class(self, changed: Scores) -> bool:
        """A good probe has so little loss that any change multiplies it, so errors are counted."""
        truth, before, after = self._answers(changed)
        lost = (truth & before).sum(axis=0) - (truth & after).sum(axis=0)
        return bool((lost <= _MOST_RECALL_LOST * truth.sum(axis=0)).all())

    def _answers(self, changed: Scores) -> list[NDArray[np.bool_]]:
        """Each image's true classes, and those predicted for it before and after the change."""
        task, plain = changed.task, self._plain.take(np.arange(len(changed.rows)))
        predicted = (
            task.decide(task.probabilities(scores.logits - self._prior))
            for scores in (plain, changed)
        )
        return [indicators(labels, len(self._prior)) for labels in (changed.labels, *predicted)]

    def _swapped(self, changed: Scores) -> tuple[str, str] | None:
        names = self._context.catalog.classes.names
        truth, before, after = self._answers(changed)
        found = truth & before
        moved = (found & ~after).T.astype(np.float32) @ (after & ~truth)
        is_known = found.sum(axis=0) >= (truth.sum(axis=0) / 2).clip(_ENOUGH_FOUND)
        shares = moved / found.sum(axis=0).clip(1)[:, None]
        both_ways = np.minimum(shares, shares.T) * (moved + moved.T >= _ENOUGH_BOTH_WAYS)
        shares = np.maximum(shares * is_known[:, None], both_ways)
        source, target = np.unravel_index(shares.argmax(), shares.shape)
        return (names[source], names[target]) if shares.max() >= _SWAPPED else None

    def _random(self, settings: Augment) -> Change:
        plan, settings = self._context.plan, settings.changed(fill="reflect")
        random = np.random.default_rng(plan.seed)

        def change(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
            images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
            images = augment(images, settings, plan.framing, draws_for(len(pixels), random))
            return images.permute(0, 2, 3, 1).round().byte().contiguous().numpy()

        return change

    def _after(self, change: Change, count: int) -> Scores:
        return self._scores(self._features(change, self._rows[:count]))

    def _features(self, change: Change, rows: Rows) -> Floats:
        pixels = self._context.pixels
        with job(_JOB, len(rows)) as advance:
            batches = forward_batches(
                lambda batch: self._extract(change(batch)),
                pixels,
                rows,
                batch_size(pixels.framing),
                advance,
            )
            return np.concatenate([features for _, features in batches])

    def _scores(self, features: Floats) -> Scores:
        logits = np.empty((len(features), len(self._prior)), np.float32)
        for fold, head in enumerate(self._heads):
            inside = self._folds[: len(features)] == fold
            logits[inside] = head.logits(features[inside])
        return self._context.catalog.scores(self._rows[: len(features)], logits)


def small_shifts(plan: Plan) -> Augment:
    return Augment(pad_crop=max(min(plan.input.size) // 18, 1), fill="reflect")


def with_safe_flips(classifier: Classifier, context: Context) -> Augment:
    """The plan's augmentation, with each flip that is "if-safe" turned on or off.

    Pooled features can be blind to direction, and outlines to all but the plainest shapes, so
    either may forbid a flip.
    """
    plan, settings = context.plan, context.plan.augment
    if not (open_flips := [name for name in _FLIPS if getattr(settings, name) == "if-safe"]):
        return settings
    is_trained = (plan.model.pretrained or plan.start_from) and plan.head.kind != "patches"
    judges = [Invariance(context, model) for model in [None, classifier][: 1 + bool(is_trained)]]
    for name in open_flips:
        pair = next(filter(None, (judge.swapped_classes(name) for judge in judges)), None)
        settings = settings.changed(**{name: pair is None})
        if pair:
            emit(Note(f'{_VERBS[name]} makes "{pair[0]}" look like "{pair[1]}", so it is off.'))
    return settings


def _outlines(pixels: NDArray[np.uint8]) -> Floats:
    """Brightness, and how much it rises in each of four directions, on a coarse grid."""
    grey = torch.from_numpy(pixels).float().mean(3)[:, None]
    grey = F.instance_norm(
        F.interpolate(grey, (_OUTLINE_SIDE,) * 2, mode="bilinear", antialias=True)
    )
    slopes = torch.cat(torch.gradient(grey, dim=(2, 3)), dim=1)
    planes = torch.cat([grey, slopes.relu(), (-slopes).relu()], dim=1)
    return F.avg_pool2d(planes, _OUTLINE_CELL).flatten(1).numpy()
