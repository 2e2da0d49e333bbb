"""Trials: short runs on one sample of the training images, and how two of them compare.

The sample has none of the held-out images, and its folds keep each group whole. Features go to
the cache, so the run that follows does not extract the winner's again.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from regraft import clock
from regraft.data.catalog import Catalog
from regraft.data.listing import Split
from regraft.data.sampling import round_robin_order
from regraft.errors import NotFinite
from regraft.events import Note, emit, job, only_progress
from regraft.inference.decisions import balancing_offsets
from regraft.networks.build import starting_backbone, starting_model
from regraft.networks.classifier import Classifier
from regraft.planning.costs import TRIAL_IMAGES_A_CLASS, TRIAL_PROBE
from regraft.planning.defaults import with_backbone, with_defaults
from regraft.probing.probe import folds_of
from regraft.recipe.plan import Plan
from regraft.recipe.schema import Probe, Recipe, Train
from regraft.recipe.targets import TARGETS
from regraft.recipe.trial_record import Tried
from regraft.runtime.devices import Device
from regraft.runtime.group import ALONE
from regraft.scoring.calibration import fit_temperature
from regraft.scoring.metrics import compute_metrics
from regraft.scoring.scores import Scores
from regraft.scoring.task import Floats, Rows, class_counts, log_prior
from regraft.training.context import Context
from regraft.training.learner import Learner
from regraft.training.loader import Loader, cache_pixels
from regraft.training.optimizers import lr_factor
from regraft.training.probe_stage import ProbeStage, with_head
from regraft.training.readout_fitting import fit_readout, readout_rows

_FOLDS, _MOST_RELATED = 5, 20


@dataclass(frozen=True, eq=False)
class Trial:
    recipe: Recipe
    losses: Floats  # for each row of the sample; NaN for one that was not scored
    record: Tried
    model: Classifier
    context: Context

    @property
    def error(self) -> float:
        return 1 - self.record.score


class Trials:
    """Runs candidates on a sample of at most `images` of these `rows`. Only this process works."""

    def __init__(self, draft: Plan, catalog: Catalog, rows: Rows, images: int, device: Device):
        self._device = replace(device, group=ALONE)
        depths = 1 if TARGETS[draft.target].takes_any_head else 0
        self._probe_stage = ProbeStage(TRIAL_PROBE.changed(depth_weights=depths))
        for_readouts = readout_rows(catalog, draft.seed)
        rows = _sample(catalog, rows, images, draft.seed)
        self.images, self.done, self.has_diverged = len(rows), list[Trial](), False

        # Readouts are fitted on the same images as in the run. Their labels are not read here.
        used = np.concatenate([rows, np.setdiff1d(for_readouts, rows)])
        self._readout_rows = np.argsort(used)[np.searchsorted(np.sort(used), for_readouts)]
        self._rows, listing = np.arange(len(rows)), catalog.listing.take(used)
        present = listing.classes.take(np.flatnonzero(listing.counts(self._rows)))
        splits = np.where(np.arange(len(used)) < len(rows), Split.TRAIN, Split.NONE)
        listing = replace(listing.relabelled(present), splits=splits.astype(np.int8))
        self.catalog = Catalog(listing, catalog.digests[used], catalog.groups[used])

        labels = listing.labels[self._rows]
        is_balanced = draft.balance and not listing.multi_label
        self._weights = np.ones(len(rows))
        if is_balanced:
            self._weights = 1 / class_counts(labels, len(present))[labels]
        guess = np.zeros(len(present)) if is_balanced else log_prior(labels, len(present))
        self.guessing = self._losses(self._rows, np.broadcast_to(guess, (len(rows), len(present))))

    def probe(self, recipe: Recipe) -> Trial:
        """Cross-validate the recipe's backbone, size and head."""
        began, plan = clock.now(), self._plan(recipe)
        context, catalog = Context.of(plan, self.catalog, self._device), self.catalog
        backbone = starting_backbone(plan, None)
        with only_progress():
            cache_pixels(context.pixels, np.arange(len(catalog.digests)), ALONE)
            model = starting_model(plan, backbone, catalog.classes, catalog.task, None)
            fit_readout(model, context, self._readout_rows)
            head, _ = self._probe_stage.prober(model, context).solve(self._rows, None)
        scores = catalog.scores(head.held_rows, head.held_logits)
        return self._recorded(recipe, scores, model, context, began)

    def finetune(self, start: Trial, first: Probe, recipe: Recipe) -> Trial | None:
        """The recipe's train stage after `first`, scored on one fold. None if it diverges."""
        began, stage = clock.now(), recipe.stages[-1].changed(compile=False)
        assert isinstance(stage, Train)
        assert stage.lr != "find"
        splits = self.catalog.listing.splits.copy()
        folds = folds_of(self.catalog, self._rows, _FOLDS, recipe.seed)
        is_held = folds == folds.min()
        splits[self._rows[is_held]] = Split.CHOICE
        listing = replace(self.catalog.listing, splits=splits)
        catalog = replace(self.catalog, listing=listing, chooses_on=Split.CHOICE)
        context = Context.of(self._plan(recipe), catalog, self._device)

        with only_progress():
            prober = ProbeStage(first).prober(start.model, context)
            head, _ = prober.solve(self._rows[~is_held], self._rows[is_held])
            learner = Learner(with_head(start.model, head), stage, stage.lr, context)
            loader = Loader(stage, 0, context)
            steps = math.ceil(stage.epochs * len(loader))
            learner.begin_training()
            with job("Trying fine-tuning", steps) as advance:
                for step, batch in enumerate(loader.first(steps)):
                    learner.step(batch, lr_factor(stage, step, steps))
                    advance(1)
            learner.end_epoch(context)
            try:
                scores = context.validate(learner.to_score())
            except NotFinite:
                self.has_diverged = True
                return None
        assert scores
        scores = scores.take(~np.isnan(start.losses[scores.rows]))
        return self._recorded(recipe, scores, start.model, context, began)

    def ratio(self, losses: Floats, others: Floats) -> float:
        """Of the mean losses, on the rows that both have."""
        weights = self._weights * ~np.isnan(losses + others)
        return float(np.nansum(weights * losses) / max(np.nansum(weights * others), 1e-12))

    def lead(self, losses: Floats, others: Floats) -> float:
        """By how many standard errors `losses` are lower. Related images count as one, up to a
        limit: a few large groups alone would give no usable error."""
        both = ~np.isnan(losses + others)
        gains, weights = (others - losses)[both], self._weights[both] / self._weights[both].sum()
        groups = np.unique(self.catalog.groups[self._rows[both]], return_inverse=True)[1]
        pieces = -(-np.bincount(groups) // _MOST_RELATED)
        groups = groups * pieces.max() + np.arange(len(groups)) % pieces[groups]
        mean = gains @ weights
        return float(
            mean / max(np.linalg.norm(np.bincount(groups, weights * (gains - mean))), 1e-9)
        )

    def _plan(self, recipe: Recipe) -> Plan:
        recipe = with_backbone(recipe, str(recipe.model.name))
        return with_defaults(recipe, self.catalog.listing, self._device)

    def _recorded(
        self, recipe: Recipe, scores: Scores, model: Classifier, context: Context, began: float
    ) -> Trial:
        catalog, task = self.catalog, scores.task
        offsets = balancing_offsets(context.plan, catalog, self._rows, scores.logits.shape[1])
        logits = scores.logits + offsets
        logits = logits / fit_temperature(task, logits, scores.labels) - offsets
        losses = self._losses(scores.rows, logits)
        weights = self._weights[scores.rows]

        metrics = compute_metrics(scores, catalog.classes.names)
        stage = recipe.stages[-1]
        record = Tried(
            description=context.plan.describe_model()
            + (f", fine-tuned for {stage.epochs:g} epochs" if isinstance(stage, Train) else ""),
            images=len(scores.rows),
            score=metrics.mean_average_precision if task.multi_label else metrics.balanced_accuracy,
            loss=float(losses[scores.rows] @ weights / weights.sum()),
            fine_tuned=recipe.trains,
            seconds=round(clock.now() - began, 1),
        )
        emit(Note(f"Trial: {record.description}: {record.score:.1%}, loss {record.loss:.3f}."))
        self.done.append(Trial(recipe, losses, record, model, context))
        return self.done[-1]

    def _losses(self, rows: Rows, logits: Floats) -> Floats:
        logs, answers = self.catalog.task.questions(logits, self.catalog.labels[rows])
        losses = np.full(len(self._rows), np.nan)
        losses[rows] = -logs[np.arange(len(answers)), answers].reshape(len(rows), -1).mean(axis=1)
        return losses


def _sample(catalog: Catalog, rows: Rows, images: int, seed: int) -> Rows:
    """Rare classes keep their images. Of many classes, it has as many as leave each enough."""
    random = np.random.default_rng(seed)
    rows, most = random.permutation(rows), max(images // TRIAL_IMAGES_A_CLASS, 2)
    if not catalog.listing.multi_label and len(rows) > images:
        counts = catalog.listing.counts(rows)
        classes = random.permutation(len(counts))
        classes = classes[
            np.argsort(-np.minimum(counts[classes], TRIAL_IMAGES_A_CLASS), kind="stable")
        ]
        rows = rows[np.isin(catalog.labels[rows], classes[:most])]
    return np.sort(rows[round_robin_order(catalog.labels[rows])[:images]])
