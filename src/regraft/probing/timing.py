"""How long solving a head takes, in seconds fitted to the timings that reports give."""

from functools import partial

from regraft.parallel import cores
from regraft.probing.linear import SEARCH_CLASSES, SEARCH_ROWS, needs_every_fold
from regraft.probing.patches import epochs_for
from regraft.probing.streaming import MOST_VALUES, passes_for
from regraft.recipe.schema import HeadKind, Probe
from regraft.runtime.devices import Device

_WIDTHS = {"pooled": 3400, "position": 9000}  # of the default backbones' features
_PER_PATCH_ROW, _WITHOUT_BF16 = 5e-4, 2


def solving_seconds(
    settings: Probe, rows: int, classes: int, device: Device, head: HeadKind = "pooled"
) -> float:
    if head == "patches":
        per_row = _PER_PATCH_ROW * (_WITHOUT_BF16 if device.is_plain_cpu else 1)
        return epochs_for(rows) * rows * per_row / min(cores(), 8) ** 0.75
    width = _WIDTHS[head]
    one_solve = partial(_one_solve, width)
    compared = min(classes, SEARCH_CLASSES)
    searched = min(rows * compared // classes, SEARCH_ROWS)
    depths = sum(1 if weight else 0.3 for weight in settings.depth_weights)  # 0 reads less
    depths = 1 if head == "position" else depths
    seconds = depths * one_solve(searched, compared, 1 + (len(settings.penalties) - 1) / depths)
    if rows * width > MOST_VALUES:
        per_row = (1.5e-4 + 3e-7 * classes) * (0.3 if device.accelerated else 1)
        seconds += one_solve(width, 2, 1) + passes_for(rows) * rows * per_row
    elif rows > 1.25 * searched:
        seconds += one_solve(rows, classes, 1)
    if settings.views > 1:
        seconds += one_solve(2 * rows, classes, 1)
    return seconds / min(cores(), 8) ** 0.75


def _one_solve(width: int, rows: int, classes: int, penalties: float) -> float:
    axes, folds = min(rows, width), 1 if needs_every_fold(rows, classes) else 0.4
    finding_axes = 6e-11 * axes**3 + 2.5e-11 * rows * axes * width
    return finding_axes + penalties * (0.06 + folds * rows * axes * (5e-8 + 0.6e-8 * classes))
