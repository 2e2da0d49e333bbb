"""A pilot: how well a backbone's frozen features suit the data, from a few hundred images."""

import math
from dataclasses import replace

import numpy as np

from regraft.data.catalog import Catalog
from regraft.data.listing import Listing
from regraft.data.sampling import pilot_rows
from regraft.data.scan import scan
from regraft.networks.build import starting_backbone, starting_model
from regraft.planning.candidates import DEFAULT_MODEL
from regraft.planning.defaults import with_backbone, with_defaults
from regraft.probing.probe import QUICK_PROBE
from regraft.recipe.schema import Input, Recipe
from regraft.runtime.devices import Device
from regraft.runtime.group import ALONE
from regraft.scoring.calibration import calibrated_loss
from regraft.training.context import Context
from regraft.training.probe_stage import ProbeStage

PILOT_IMAGES, _SIDE = 600, 98
_CLEARLY_BETTER = 0.7  # of the other backbone's loss; see docs/budgets.md


def default_is_clearly_better(recipe: Recipe, listing: Listing, device: Device) -> bool:
    """If its frozen features suit the data so much better, no training of the other catches up."""
    sample = listing.take(pilot_rows(listing, PILOT_IMAGES, recipe.seed))
    framed = recipe.input.changed(
        size=_SIDE, interpolation="bicubic", channels=3, mean=None, std=None
    )
    names = DEFAULT_MODEL, str(recipe.model.name)
    default, other = (pilot_loss(name, framed, sample, device) for name in names)
    return not default > _CLEARLY_BETTER * other


def pilot_loss(name: str, framed: Input, sample: Listing, device: Device) -> float:
    """The cross-validated loss of a quick probe on `sample`. Only this process takes part."""
    plan = with_defaults(with_backbone(Recipe(input=framed), name), sample, device)
    scanned = scan(sample, plan.framing)
    rows = np.arange(len(scanned.listing))
    catalog = Catalog(scanned.listing, scanned.digests, groups=rows)

    model = starting_model(plan, starting_backbone(plan, None), catalog.classes, catalog.task, None)
    context = Context.of(plan, catalog, replace(device, group=ALONE))
    scores = next(ProbeStage(QUICK_PROBE).prober(model, context).cross_validated(rows))
    if not len(scores.rows):
        return math.nan
    return calibrated_loss(scores.task, scores.logits, scores.labels)
