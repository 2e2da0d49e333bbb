"""The probe stage: one frozen pass, and a solved head."""

import numpy as np

from regraft.data.listing import Split
from regraft.errors import InputError
from regraft.events import Epoch, Note, emit
from regraft.flags import setting, usage
from regraft.networks.classifier import Classifier
from regraft.probing.linear import LinearHead
from regraft.probing.patches import PatchProber, PatchSolution
from regraft.probing.probe import Prober
from regraft.probing.timing import solving_seconds
from regraft.recipe.schema import Probe
from regraft.recipe.targets import TARGETS, Target
from regraft.scoring.metrics import compute_metrics
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Rows
from regraft.training.checkpoints import Checkpoints, TrainerState
from regraft.training.context import Context
from regraft.training.stage import Cost, Stage, Work

_MOSTLY_ALONE = 0.9  # groups per image


class ProbeStage(Stage[Probe]):
    def for_target(self, target: Target) -> Probe:
        depths = self.settings.depth_weights
        if TARGETS[target].takes_any_head:
            return self.settings
        if depths != Probe().depth_weights and any(depths):
            raise InputError(
                f"{usage(target=target)} takes a head on the final features only. Use "
                f"{setting('probe.depth_weights', 0)}."
            )
        return self.settings.changed(depth_weights=0)

    def cost(self, work: Work) -> Cost:
        extracting = self.settings.views * work.images * work.pixels * work.pace.probing
        solving = solving_seconds(self.settings, work.images, work.classes, work.device, work.head)
        return Cost(extracting, solving * work.repeats)

    def run(
        self, kept: Classifier, state: TrainerState, context: Context, checkpoints: Checkpoints
    ) -> tuple[Classifier, Scores | None]:
        probed, fitted, held = self._solve(kept, context.catalog.rows(Split.TRAIN), context)
        # On the rows that later epochs are judged on, if there are any, so that curves compare.
        validation = context.validate(probed)
        shown = validation or held
        checked = (shown.loss, shown.accuracy) if shown else ()
        emit(Epoch(state.stage, 0, fitted.loss, fitted.accuracy, *checked))

        if validation and not state.is_beaten_by(context.merit(validation)):
            return kept, None
        state.kept_stage = state.stage
        return probed, held

    def finish(
        self, kept: Classifier, unseen: Scores | None, context: Context
    ) -> tuple[Classifier, Scores | None]:
        """The rows that were set aside have done their job, so the head learns from them too."""
        catalog = context.catalog
        if kept.spec.architecture.tuned or catalog.chooses_on != Split.CHOICE:
            return kept, unseen
        kept, _, held = self._solve(kept, catalog.rows(Split.TRAIN, Split.CHOICE), context)
        return kept, held

    def score(self, saved: Classifier, context: Context) -> Scores:
        if context.catalog.role != Role.OUT_OF_FOLD:
            return super().score(saved, context)
        rows = context.catalog.rows(Split.TRAIN)
        return self.prober(saved, context).out_of_fold(rows, saved.spec.task)

    def at_random(self, classifier: Classifier, context: Context) -> float | None:
        """The headline metric of one quick solve on folds that ignore the groups.

        None if the groups are too few to matter, or the features would be extracted only for this.
        """
        catalog, settings = context.catalog, self.settings
        rows = np.flatnonzero(catalog.listing.splits)
        if len(np.unique(catalog.groups[rows])) > _MOSTLY_ALONE * len(rows):
            return None
        penalty = sorted(settings.penalties)[len(settings.penalties) // 2]
        quick = settings.changed(depth_weights=max(settings.depth_weights), penalties=penalty)
        prober = ProbeStage(quick).prober(classifier, context)
        if not (
            prober.features.is_cached and (scores := prober.at_random(rows)) and len(scores.rows)
        ):
            return None
        return compute_metrics(scores, catalog.classes.names).headline

    def prober(self, classifier: Classifier, context: Context) -> Prober | PatchProber:
        given = context.features(classifier), context.catalog, context.plan
        shape = classifier.spec.architecture.readout
        if shape and shape.patches:
            return PatchProber(*given, self.settings, shape, context.device)
        settings = self.settings.changed(depth_weights=1) if shape else self.settings
        return Prober(*given, settings, context.device)

    def _solve(
        self, classifier: Classifier, rows: Rows, context: Context
    ) -> tuple[Classifier, Scores, Scores | None]:
        """The classifier with a new head; its scores on `rows`; and scores to make choices on.

        Those are out of fold, unless the backbone has been trained on these rows: its features
        would flatter every head, so the choice rows serve instead.
        """
        catalog, device = context.catalog, context.device
        check_on = catalog.choice_rows if classifier.spec.architecture.tuned else None
        head, fitted = self.prober(classifier, context).solve(rows, check_on)
        head = device.group.broadcast(head)

        emit(Note(f"Probe on {len(rows):,} images: {head.describe()}."))
        held = catalog.scores(head.held_rows, head.held_logits)
        return with_head(classifier, head), fitted, held if len(held.rows) else None


def with_head(classifier: Classifier, head: LinearHead | PatchSolution) -> Classifier:
    is_final_only = isinstance(head, LinearHead) and not head.depth_weight
    taps = () if is_final_only else classifier.readable_taps
    result = Classifier(classifier.spec.with_architecture(taps=taps), classifier.backbone)
    state = dict(head.state)
    if result.spec.outputs == 1:
        state |= {name: state[name].diff(dim=0) for name in ("last.weight", "last.bias")}
    result.head.load_state_dict(state)
    return result
