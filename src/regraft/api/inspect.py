"""`inspect`: looking at data before training on it."""

from regraft import options
from regraft.display.progress import showing_progress
from regraft.options import documented
from regraft.report.checkup import Checkup
from regraft.runs.inspection import run_inspection
from regraft.runs.request import Request


@documented
def inspect(
    data: options.Data,
    *,
    out: options.Out = None,
    recipe: options.Recipe = None,
    model: options.Backbone = None,
    size: options.Size = None,
    labels: options.Labels = None,
    group: options.Group = None,
    class_names: options.ClassNames = None,
    settings: options.Settings = None,
    device: options.Device = None,
    progress: bool = True,
) -> Checkup:
    """Check data for unreadable files, duplicates, leaks and likely wrong labels.

    It writes a page and plots to `out` (by default `runs/NAME-inspect-N`) and changes nothing in
    `data`. A later `fit` reuses its work. `recipe`, `model` and `size` decide the backbone that
    checks the labels, and the augmented batch that is shown.

    >>> regraft.inspect("photos/").suspect_labels[0]  # doctest: +SKIP
    Suspect(path='photos/cat/17.jpg', label='cat', suggested='dog', confidence=0.99)
    """
    request = Request.of(inspect, locals())
    with showing_progress(progress):
        return run_inspection(request)
