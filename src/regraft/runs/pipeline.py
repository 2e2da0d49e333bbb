"""One run, from the user's data to a finished run folder. The steps are in `steps.py`."""

from contextlib import ExitStack
from pathlib import Path

from regraft import clock
from regraft.data.lineage import Seen
from regraft.errors import explaining_lack_of_memory
from regraft.events import RunFinished, RunStarted, emit, listening, only_progress
from regraft.runs import steps
from regraft.runs.reporting import Stopwatch, report_run
from regraft.runs.request import Request
from regraft.runs.tuning import Search
from regraft.runtime.group import ALONE, ProcessGroup
from regraft.runtime.openmp import spin_briefly
from regraft.scoring.scores import Scores


@explaining_lack_of_memory()
def run(
    request: Request, processes: ProcessGroup = ALONE, search: Search | None = None
) -> tuple[Path, Scores | None]:
    """Every process of the group runs this, and only the main one writes.

    Each step refuses what it can before a slower one begins. Returns the run folder, and scores
    on validation images, by which one run can be chosen over another.
    """
    began, stopwatch = clock.now(), Stopwatch()
    spin_briefly()
    asked, resumed = processes.on_main(request.resolve, search is not None)
    if resumed and steps.has_finished(resumed, request.data, asked, processes):
        return resumed, None

    with listening(stopwatch), ExitStack() as stack:
        listing = steps.list_images(request.data, asked)
        recipe, lineage = steps.inherit(asked, listing)
        unlabelled = steps.list_unlabelled_images(listing, recipe)
        if not resumed:
            recipe = steps.choose_levels(recipe, listing, lineage)

        stack.enter_context(steps.torch_loaded(listing, recipe))
        device = steps.open_device(request.device, recipe, processes)
        if search and not resumed:
            recipe = search.suited(recipe, listing, device)
        draft, backbone = steps.draft(recipe, listing, device, request.module, began, unlabelled)

        scan = steps.scan(listing, draft.plan, processes)
        if earlier := resumed or request.splits_from:
            related, catalog = None, steps.split_as_in(earlier, scan, processes)
        else:
            related = steps.relate(scan, draft.plan, processes)
            catalog = steps.split(listing, scan, related, draft.plan, lineage, processes)

        plan, backbone, trials = steps.run_trials(draft, backbone, listing, catalog, device, began)
        if plan.data.limit != draft.plan.data.limit:  # the winner has time for other images
            with only_progress():
                scan = steps.scan(listing, plan, processes)
                related = steps.relate(scan, plan, processes)
        if related and not plan.splits_like(draft.plan):
            catalog = steps.split(listing, scan, related, plan, lineage, processes)
        steps.decode(plan, catalog, processes)
        more = steps.scan_unlabelled(unlabelled, scan, catalog, plan, processes)
        model, context = steps.build_model(plan, backbone, catalog, device, lineage.weights, more)

        study = search.study if search else None
        stored = asked, context, Seen.of(scan, catalog, lineage, more), trials, study
        with steps.open_run(request.out, resumed, *stored) as folder:
            emit(RunStarted(folder))
            at_random = steps.try_random_split(model, context, scan)
            if search:
                outcome, context = search.run(context, folder, request.module, lineage.weights)
            else:
                outcome = steps.train(model, context, folder)
                outcome = steps.calibrate(outcome, context)
            outcome = steps.learn_unknown(outcome, context)
            steps.save(outcome, context, folder)
            outcome = steps.reload(outcome, context, folder, request.module)

            scores = steps.score(outcome, context, lineage)
            results = outcome, scores, context, scan, related, at_random, stopwatch, study
            processes.on_main(report_run, folder, *results)
    emit(RunFinished(folder))
    return folder, outcome.validation or outcome.unseen
