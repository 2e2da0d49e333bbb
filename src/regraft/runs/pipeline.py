"""One run, from the user's data to a finished run folder. The steps are in `steps.py`."""

from pathlib import Path

from regraft import clock
from regraft.events import listening
from regraft.runs import steps
from regraft.runs.reporting import Stopwatch, report_run
from regraft.runs.request import Request
from regraft.runtime.group import ALONE, ProcessGroup
from regraft.scoring.scores import Scores


def run(request: Request, group: ProcessGroup = ALONE) -> tuple[Path, Scores | None]:
    """Every process of the group runs this, and only the main one writes.

    Each step refuses what it can before a slower one begins. Returns the run folder, and scores
    on validation images, by which one run can be chosen over another.
    """
    began, stopwatch = clock.now(), Stopwatch()
    asked, resumed = group.on_main(request.resolve)
    if resumed and steps.has_finished(resumed, request.data, asked, group):
        return resumed, None

    with listening(stopwatch):
        listing = steps.list_images(request.data, asked)
        recipe, lineage = steps.inherit(asked, listing)
        recipe, listing = steps.group_by_name(recipe, listing)

        device = steps.open_device(request.device, recipe, group)
        plan, backbone = steps.plan(recipe, listing, device, request.module, began)

        scan = steps.scan(listing, plan, group)
        if earlier := resumed or request.splits_from:
            related, catalog = None, steps.split_as_in(earlier, scan, group)
        else:
            related = steps.relate(scan, plan, group)
            catalog = steps.split(listing, scan, related, plan, lineage, group)
        model, context = steps.build_model(plan, backbone, catalog, device, lineage.weights)

        with steps.open_run(request.out, resumed, asked, context, scan, lineage) as folder:
            outcome = steps.train(model, context, folder)
            outcome = steps.calibrate(outcome, context)
            steps.save(outcome, context, folder)

            outcome = steps.reload(outcome, context, folder, request.module)
            scores = steps.score(outcome, context, lineage)
            group.on_main(report_run, folder, outcome, scores, context, scan, related, stopwatch)
    return folder, outcome.validation or outcome.unseen
