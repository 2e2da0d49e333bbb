"""The steps of `pipeline.run`, in its order. `inspect` and each trial take theirs from here too.

A step imports torch only when it is reached, so that a mistake in the data is refused at once.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.exposure import levels_for, note_lost_detail
from regraft.data.lineage import Lineage, Seen
from regraft.data.listing import Listing, Split
from regraft.data.names import named, read_class_names
from regraft.data.pixels import Pixels
from regraft.data.related.relating import Related, find_related
from regraft.data.sampling import limited, pilot_rows
from regraft.data.scan import Scan, scan_rows, scanning_ahead
from regraft.data.sources import Source, read_source
from regraft.data.sources.imagenet import WNID
from regraft.data.splits import make_catalog, with_trainable_classes
from regraft.data.unlabelled import apart_from_held_out, list_unlabelled, sample_of, searched_for
from regraft.errors import InputError
from regraft.events import Note, emit, listening
from regraft.exporting.exporter import exporter_for
from regraft.flags import option
from regraft.images.levels import Levels
from regraft.inference.decisions import (
    check_decisions,
    check_images_for_needs,
    with_needs_for_new_classes,
)
from regraft.recipe.files import as_toml
from regraft.recipe.plan import Plan
from regraft.recipe.policy import suited_to
from regraft.recipe.schema import Probe, Recipe
from regraft.recipe.targets import TARGETS
from regraft.recipe.trial_record import TrialRecord
from regraft.report.wording import grouping
from regraft.runs import run_folder
from regraft.runs.parent import Parent
from regraft.runtime.group import ALONE, ProcessGroup
from regraft.scoring.scores import Scores
from regraft.search.study import Study
from regraft.storage import digest, remove, write_json, write_text

if TYPE_CHECKING:
    from torch import nn

    from regraft.networks.backbone import Backbone
    from regraft.networks.classifier import Classifier
    from regraft.planning.planner import Draft
    from regraft.runtime.devices import Device
    from regraft.training.context import Context
    from regraft.training.stages import Outcome


def has_finished(
    folder: Path, data: Source, stored: Recipe, processes: ProcessGroup = ALONE
) -> bool:
    """Whether there is nothing left to resume. If so, refuses data that has changed since."""
    if not processes.on_main(run_folder.is_finished, folder):
        return False
    plan = Plan.of(stored)
    processes.on_main(_stored_catalog, folder, scan(read_source(data, plan.data), plan, processes))
    emit(Note(f"{folder} has finished already."))
    return True


def list_images(data: Source | Listing, recipe: Recipe) -> Listing:
    """List the data, with readable class names from a file or, for wnids, from timm."""
    if isinstance(data, Listing):
        return data
    listing = read_source(data, recipe.data)
    if recipe.data.class_names:
        names = read_class_names(Path(recipe.data.class_names), listing.classes)
    elif all(WNID.fullmatch(key) for key in listing.classes.keys):
        from regraft.networks.imagenet import imagenet_names

        names = imagenet_names()
    else:
        return listing
    return replace(listing, classes=named(listing.classes, names))


def inherit(recipe: Recipe, listing: Listing) -> tuple[Recipe, Lineage]:
    """Take over from `start_from`, if there is one. Refuses classes that cannot be trained."""
    lineage = Lineage()
    if recipe.start_from:
        parent = Parent.at(recipe.start_from)
        if parent.spec and (network := parent.network):
            has_new_classes = None in listing.classes.positions_in(parent.spec.class_list)
            recipe = suited_to(network, recipe, has_new_classes)
            recipe = with_needs_for_new_classes(recipe, listing.classes, parent.spec)
        lineage = parent.lineage(recipe)
    with_trainable_classes(listing, lineage.classes)
    return recipe, lineage


def list_unlabelled_images(labelled: Listing, recipe: Recipe) -> Listing | None:
    return list_unlabelled(labelled, recipe.data) if recipe.data.unlabelled else None


def choose_levels(recipe: Recipe, listing: Listing, lineage: Lineage) -> Recipe:
    """Decide the value range and the bands, unless earlier weights have learned others."""
    asked = Levels(recipe.input.value_range, recipe.input.bands)
    if lineage.learned and lineage.classes:
        return recipe
    return recipe.changed(input=recipe.input.changed(**asdict(levels_for(listing, asked))))


@contextmanager
def torch_loaded(listing: Listing, recipe: Recipe) -> Iterator[None]:
    """Importing torch and timm takes seconds on one core, so the others begin the scan.

    It also makes so many objects that collecting garbage among them would take a second more.
    """
    if "timm" in sys.modules or not gc.isenabled():
        yield
        return

    was_frozen = gc.get_freeze_count()
    gc.disable()
    try:
        levels = Levels(recipe.input.value_range, recipe.input.bands)
        with scanning_ahead(listing, recipe.seed, levels):
            import_module("regraft.planning.planner")
        gc.freeze()
        gc.enable()
        yield
    finally:
        if not was_frozen:
            gc.unfreeze()
        gc.enable()


def open_device(name: str | None, recipe: Recipe, processes: ProcessGroup = ALONE) -> Device:
    from regraft.runtime.devices import claim_device

    return claim_device(name, recipe.precision, processes)


def draft(
    recipe: Recipe,
    listing: Listing,
    device: Device,
    module: nn.Module | None,
    began: float,
    unlabelled: Listing | None = None,
) -> tuple[Draft, Backbone]:
    """Make the recipe's open choices as for everyday photos. A budget counts from `began`."""
    from regraft.networks.build import starting_backbone
    from regraft.planning.planner import make_draft

    drafted = device.group.on_main(
        make_draft, recipe, listing, device, began, len(unlabelled or ())
    )
    return drafted, starting_backbone(drafted.plan, module)


def scan(listing: Listing, plan: Plan, processes: ProcessGroup = ALONE) -> Scan:
    """Hash and describe each image that the plan has time for."""
    scanned = _scan_whole(limited(listing, plan.data.limit, plan.seed), plan, processes)
    note_lost_detail(scanned)
    return scanned


def _scan_whole(listing: Listing, plan: Plan, processes: ProcessGroup) -> Scan:
    if len(set(processes.all_gather((len(listing), digest(listing.labels.tobytes()))))) > 1:
        raise InputError(f"The machines of this run see different images in {listing.name}.")

    rows = range(len(listing))[processes.share_of(len(listing))]
    own = scan_rows(listing, rows, plan.most_read_framing)
    return Scan.of(listing, processes.all_gather(own), plan.framing.levels)


def relate(scan: Scan, plan: Plan, processes: ProcessGroup = ALONE) -> Related:
    """Find the images that must stay on one side of every split."""
    related = processes.on_main(find_related, scan, plan.data)
    emit(Note(grouping(related.summary(related.groups))))
    return related


def split(
    listing: Listing,
    scan: Scan,
    related: Related,
    plan: Plan,
    lineage: Lineage,
    processes: ProcessGroup = ALONE,
) -> Catalog:
    """The images of `listing` that `data.pilot` counts are never held out."""
    pilot = {listing.paths[row] for row in pilot_rows(listing, plan.data.pilot or 0, plan.seed)}
    catalog = processes.on_main(
        lambda: make_catalog(scan, related, plan, lineage, pilot).with_items(())
    )
    emit(Note(catalog.describe()))
    return catalog.with_items(scan.listing.items)  # each process has its own


def split_as_in(folder: Path, scan: Scan, processes: ProcessGroup = ALONE) -> Catalog:
    """The splits that a run has made of these same images."""
    catalog = processes.on_main(_stored_catalog, folder, scan)
    emit(Note(catalog.describe()))
    return catalog.with_items(scan.listing.items)


def run_trials(
    drafted: Draft,
    backbone: Backbone,
    listing: Listing,
    catalog: Catalog,
    device: Device,
    began: float,
) -> tuple[Plan, Backbone, TrialRecord]:
    """Try other candidates on training images, where the recipe leaves the choice open."""
    from regraft.networks.build import starting_backbone
    from regraft.planning.planner import make_plan

    first = drafted.plan
    check_decisions(first.decisions, catalog)
    plan, record = device.group.on_main(
        make_plan, drafted, backbone, listing, catalog, device, began
    )
    if (plan.model, plan.input, plan.head) != (first.model, first.input, first.head):
        backbone = starting_backbone(plan, None)
    announce(plan, device)
    return plan, backbone, record


def announce(plan: Plan, device: Device) -> None:
    stages = ", then ".join(stage.describe() for stage in plan.stages)
    device = replace(device, precision=plan.precision)
    emit(Note(f"Plan: {stages} on {plan.describe_model()} ({device})."))


def decode(plan: Plan, catalog: Catalog, processes: ProcessGroup = ALONE) -> None:
    """Cache the pixels that the scan has not. Each of several machines will read only a share."""
    from regraft.training.loader import cache_pixels

    if processes.size == processes.local_size:
        cache_pixels(Pixels(catalog, plan.most_read_framing), catalog.rows(*Split), processes)


def scan_unlabelled(
    unlabelled: Listing | None,
    labelled: Scan,
    catalog: Catalog,
    plan: Plan,
    processes: ProcessGroup = ALONE,
) -> Scan | None:
    """Those that the plan's teacher may label: none is related to a held-out image."""
    if not (unlabelled and plan.teachers):
        return None
    most = searched_for(plan.data.unlabelled_limit or len(unlabelled))
    chosen = unlabelled.take(sample_of(np.arange(len(unlabelled)), most, plan.seed))
    scanned = _scan_whole(chosen, plan, processes)
    rows = processes.on_main(apart_from_held_out, scanned, labelled, catalog, plan.data, plan.seed)
    listing, records = scanned.listing.take(rows), scanned.records[rows]
    return replace(scanned, listing=listing, records=records) if len(rows) else None


def build_model(
    plan: Plan,
    backbone: Backbone,
    catalog: Catalog,
    device: Device,
    weights: Path | None,
    unlabelled: Scan | None = None,
) -> tuple[Classifier, Context]:
    """The model to start from, and what its stages are run with. Refuses what would fail later."""
    from regraft.networks.build import starting_model
    from regraft.networks.modelfile import is_model_file
    from regraft.planning.invariance import with_safe_flips
    from regraft.planning.rounding import with_safe_rounding
    from regraft.training.context import Context
    from regraft.training.head_order import match_head_to_labels
    from regraft.training.readout_fitting import fit_readout, readout_rows
    from regraft.training.stages import stage_for

    check_images_for_needs(plan.decisions, catalog, plan.trains)
    model = starting_model(plan, backbone, catalog.classes, catalog.task, weights)
    for settings in plan.stages:
        stage_for(settings).check(model)
    if TARGETS[plan.target].is_tried_first:
        exporter_for(plan.target).check(model)

    context = with_safe_rounding(model, Context.of(plan, catalog, device))
    if unlabelled:
        apart = np.arange(len(unlabelled.listing))
        context = replace(context, unlabelled=Catalog.unsplit(unlabelled, apart))
    if backbone.readout:
        fit_readout(model, context, readout_rows(catalog, plan.seed))
    if weights and model.inherited_head and plan.stages[0].trains and not is_model_file(weights):
        match_head_to_labels(model, context)
    if plan.trains:
        augment = device.group.on_main(with_safe_flips, model, context)
        context = replace(context, plan=context.plan.changed(augment=augment))
    return model, context


@contextmanager
def open_run(
    out: Path | None,
    resumed: Path | None,
    asked: Recipe,
    context: Context,
    seen: Seen,
    trials: TrialRecord,
    study: Study | None = None,
) -> Iterator[Path]:
    """Hold the run folder, with the request, the plan and the splits written into it."""
    catalog = context.catalog
    if study and not len(catalog.choice_rows):
        raise InputError(
            f"{catalog.listing.name} has too few images or groups to set some aside to rank "
            "trials on."
        )

    def begin() -> Path:
        if resumed and not run_folder.is_finished(stack.enter_context(run_folder.locked(resumed))):
            if context.plan.data.unlabelled:
                _check_unlabelled(resumed, seen)
            write_text(resumed / run_folder.RECIPE, as_toml(context.plan))
            return resumed

        stack.close()  # a run that has finished meanwhile is refused below
        name = catalog.listing.name + ("-tune" if study else "")
        folder = stack.enter_context(run_folder.new_folder(out, name))
        write_text(folder / run_folder.RECIPE, as_toml(context.plan))
        write_text(folder / run_folder.REQUEST, as_toml(asked))
        seen.save(folder / run_folder.SEEN)
        study.save(folder / run_folder.SEARCH) if study else remove(folder / run_folder.SEARCH)
        remove(folder / run_folder.PLANNING)
        if trials.candidates:
            write_json(folder / run_folder.PLANNING, trials.model_dump())
        catalog.save(folder / run_folder.CATALOG)  # last: a folder that has it has begun
        return folder

    with ExitStack() as stack:
        yield context.device.group.on_main(begin)


def try_random_split(model: Classifier, context: Context, scan: Scan) -> float | None:
    """What a probe would claim on splits that ignore the groups, where Regraft makes the splits."""
    from regraft.training.probe_stage import ProbeStage

    catalog, first = context.catalog, context.plan.stages[0]
    is_given = scan.listing.splits[catalog.rows(catalog.reports_on)].max() > Split.TRAIN
    if is_given or not isinstance(first, Probe):
        return None
    return ProbeStage(first).at_random(model, context)


def train(model: Classifier, context: Context, folder: Path, each_epoch: bool = True) -> Outcome:
    """Run the plan's stages, from the folder's checkpoint if it has one."""
    from regraft.training.checkpoints import Checkpoints
    from regraft.training.stages import run_stages

    processes = context.device.group
    checkpoints = Checkpoints(folder / run_folder.CHECKPOINTS, processes, each_epoch)
    with listening(partial(run_folder.record, folder) if processes.is_main else lambda event: None):
        return run_stages(model, context, checkpoints)


def calibrate(outcome: Outcome, context: Context) -> Outcome:
    """Scale the probabilities, and choose the decision rule."""
    from regraft.training.stages import calibrated

    return calibrated(outcome, context)


def learn_unknown(outcome: Outcome, context: Context) -> Outcome:
    """Fit the novelty, by which an image that is unlike the training images gets no label."""
    from regraft.training import unknown

    return replace(outcome, novelty=unknown.learn_unknown(outcome.classifier, context))


def save(outcome: Outcome, context: Context, folder: Path) -> None:
    from regraft.networks.modelfile import save_classifier

    context.device.group.on_main(save_classifier, outcome.classifier, folder / run_folder.MODEL)


def reload(outcome: Outcome, context: Context, folder: Path, module: nn.Module | None) -> Outcome:
    """Take the model from its file, so that what is scored is what was saved."""
    from regraft.networks.modelfile import load_classifier

    if not context.device.group.is_main:  # another machine may not see the folder
        return outcome
    return replace(outcome, classifier=load_classifier(folder / run_folder.MODEL, module))


def score(outcome: Outcome, context: Context, lineage: Lineage) -> Scores:
    """Score the most held-out split once, or else every image out of fold."""
    from regraft.training.stages import stage_for

    scores = stage_for(context.plan.stages[-1]).score(outcome.classifier, context)
    if scores.novelty is None and outcome.novelty:  # these rows were trained on
        scores = replace(scores, novelty=np.array([outcome.novelty[row] for row in scores.rows]))
    return replace(scores, role=lineage.role_of(context.catalog))


def _check_unlabelled(folder: Path, seen: Seen) -> None:
    stored = run_folder.read_seen(folder)
    if stored and not np.array_equal(stored.unlabelled, seen.unlabelled):
        raise InputError(
            f"The unlabelled images have changed since {folder} began, so it cannot be resumed. "
            f"Start a new run with another {option('out')}."
        )


def _stored_catalog(folder: Path, scan: Scan) -> Catalog:
    return Catalog.load(folder / run_folder.CATALOG).for_same_images(scan, folder)
