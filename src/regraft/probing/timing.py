"""How long solving a head takes, in seconds fitted to the timings that reports give."""

from regraft.parallel import cores
from regraft.probing.linear import SEARCH_CLASSES, SEARCH_ROWS, needs_every_fold
from regraft.probing.streaming import MOST_VALUES, passes_for
from regraft.recipe.schema import Probe

_MOST_AXES = 3400  # the width of the default backbone's features


def solving_seconds(settings: Probe, rows: int, classes: int, on_cpu: bool) -> float:
    compared = min(classes, SEARCH_CLASSES)
    searched = min(rows * compared // classes, SEARCH_ROWS)
    depths = sum(1 if weight else 0.3 for weight in settings.depth_weights)  # 0 reads less
    seconds = depths * _one_solve(searched, compared, 1 + (len(settings.penalties) - 1) / depths)
    if rows * _MOST_AXES > MOST_VALUES:
        per_row = (1.5e-4 + 3e-7 * classes) * (1 if on_cpu else 0.3)
        seconds += _one_solve(_MOST_AXES, 2, 1) + passes_for(rows) * rows * per_row
    elif rows > 1.25 * searched:
        seconds += _one_solve(rows, classes, 1)
    if settings.views > 1:
        seconds += _one_solve(2 * rows, classes, 1)
    return seconds / min(cores(), 8) ** 0.75


def _one_solve(rows: int, classes: int, penalties: float) -> float:
    axes, folds = min(rows, _MOST_AXES), 1 if needs_every_fold(rows, classes) else 0.4
    finding_axes = 6e-11 * axes**3 + 2.5e-11 * rows * axes * _MOST_AXES
    return finding_axes + penalties * folds * rows * axes * (1.2e-7 + 1e-8 * classes)
