"""The steps of a run as far as the splits, on data that may be unfit to train on."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from regraft import clock
from regraft.data.catalog import Catalog
from regraft.data.lineage import Lineage
from regraft.errors import explaining_lack_of_memory
from regraft.events import Note, emit, listening
from regraft.recipe.files import read_recipe
from regraft.recipe.schema import Head, Probe, Recipe
from regraft.report.checkup import Checkup, check_up
from regraft.report.page import Report
from regraft.report.pictures import Gallery, Tile
from regraft.report.quality import poor_images
from regraft.runs import run_folder, steps
from regraft.runs.reporting import Stopwatch, batch_tiles, facts_of, write_report
from regraft.runs.request import Request
from regraft.runtime.openmp import spin_briefly
from regraft.scoring.scores import Scores
from regraft.storage import write_json

if TYPE_CHECKING:
    from regraft.data.related.relating import Related
    from regraft.data.scan import Scan
    from regraft.networks.backbone import Backbone
    from regraft.training.context import Context


@explaining_lack_of_memory()
def run_inspection(request: Request) -> Checkup:
    if request.out:
        run_folder.check_free(request.out)

    with listening(stopwatch := Stopwatch()):
        scan, related, backbone, context = _read(request)
        checkup = check_up(scan, related, context.catalog, *_cross_validate(backbone, context))
        checkup = checkup.model_copy(update={"poor_images": poor_images(context.pixels)})

        name = context.catalog.listing.name
        with run_folder.new_folder(request.out, f"{name}-inspect") as folder:
            checkup = checkup.model_copy(update={"folder": str(folder)})
            batch, facts = batch_tiles(context), facts_of(context) | stopwatch.facts()
            gallery = Gallery(context.pixels, scan)
            write_report(folder, Report(name, gallery, checkup=checkup, batch=batch, facts=facts))
            write_json(folder / run_folder.CHECKUP, checkup.model_dump())
    return checkup


def preview_batch(request: Request) -> list[Tile]:
    return batch_tiles(_read(request)[-1])


def _read(request: Request) -> tuple[Scan, Related, Backbone, Context]:
    spin_briefly()
    began, recipe = clock.now(), _recipe(request)
    listing = steps.list_images(request.data, recipe)
    recipe = steps.choose_levels(recipe, listing, Lineage())
    device = steps.open_device(request.device, recipe)
    draft, backbone = steps.draft(recipe, listing, device, request.module, began)
    steps.announce(plan := draft.plan, device)
    scan = steps.scan(listing, plan)
    related = steps.relate(scan, plan)

    from regraft.training.context import Context

    return scan, related, backbone, Context.of(plan, Catalog.unsplit(scan, related.groups), device)


def _recipe(request: Request) -> Recipe:
    """By default a probe's, with the augmentation that fine-tuning would use."""
    if request.named is None:
        default = read_recipe("probe").changed(augment=read_recipe("finetune").augment)
        request = replace(request, named=default)
    recipe = request.recipe()
    return recipe.changed(start_from=None, plan_stages=False, head=Head())


def _cross_validate(
    backbone: Backbone, context: Context
) -> tuple[Iterable[Scores], dict[int, float]]:
    """Scores to check the labels by, and the novelty of some rows."""
    from regraft.networks.build import starting_model
    from regraft.planning.rounding import with_safe_rounding
    from regraft.probing.probe import Prober
    from regraft.training.unknown import learn_unknown

    catalog, plan = context.catalog, context.plan
    if len(catalog.classes) < 2 or len(np.unique(catalog.groups)) < 3:
        return (), {}
    if not plan.model.pretrained:
        emit(Note(f"Labels are not checked, as {plan.model.name} has no pretrained weights."))
        return (), {}
    model = starting_model(plan, backbone, catalog.classes, catalog.task, None)
    context = with_safe_rounding(model, context)
    prober = Prober(context.features(model), catalog, plan, Probe(), context.device)
    unseen = prober.cross_validated(np.arange(len(catalog.listing)))
    return unseen, learn_unknown(model, context)
