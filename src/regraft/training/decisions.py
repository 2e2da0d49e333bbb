"""The last choices of a run: its temperature and its thresholds."""

from regraft.data.listing import Classes
from regraft.recipe.schema import Recipe
from regraft.scoring.calibration import fit_temperature
from regraft.scoring.scores import Scores
from regraft.scoring.task import Task


def settle(scores: Scores, recipe: Recipe, classes: Classes) -> tuple[float, Task]:
    """The temperature and the Task to deploy, from images that the model was not fitted to."""
    if not (recipe.calibrate and len(scores.rows)):
        return 1.0, scores.task
    return fit_temperature(scores.task, scores.logits, scores.labels), scores.task
