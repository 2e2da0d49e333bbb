"""`preview`: one batch, as training would see it."""

from typing import TYPE_CHECKING

from regraft import options
from regraft.display.progress import showing_progress
from regraft.options import documented
from regraft.runs.inspection import preview_batch
from regraft.runs.request import Request

if TYPE_CHECKING:
    from regraft.report.figures import Figure


@documented
def preview(
    data: options.Data,
    *,
    recipe: options.Recipe = None,
    settings: options.Settings = None,
    progress: bool = True,
) -> "Figure":
    """A matplotlib figure of 32 training images as `recipe` would frame and augment them."""
    request = Request.of(preview, locals())

    from regraft.report.figures import tiles_figure

    with showing_progress(progress):
        return tiles_figure(preview_batch(request))
