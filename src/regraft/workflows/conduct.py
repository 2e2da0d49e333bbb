"""From prepared data to a finished run folder. In a team, only the leader writes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.data.lineage import Seen
from regraft.events import Note, emit, listening
from regraft.recipe.files import as_toml, read_recipe, recipe_text
from regraft.recipe.overrides import overridden
from regraft.report.checkup import check_up
from regraft.report.page import Report
from regraft.report.pictures import Album
from regraft.scoring.metrics import measure
from regraft.scoring.scores import Role, Scores
from regraft.search.trials import Search, Trial
from regraft.storage import remove, write_json, write_text
from regraft.team import team
from regraft.workflows import outputs
from regraft.workflows.prepare import Prepared
from regraft.workflows.reporting import Stopwatch, facts_of, write_report

if TYPE_CHECKING:
    from regraft.training.stages import Outcome, Start
    from regraft.training.workspace import Workspace


def carry_out(prepared: Prepared, folder: Path, resuming: bool, stopwatch: Stopwatch) -> "Outcome":
    with begun(prepared, folder, None, resuming):
        outcome = train(prepared.start, prepared.space, folder)
        finish(prepared, outcome, folder, stopwatch)
    return outcome


@contextmanager
def begun(
    prepared: Prepared, folder: Path, search: Search | None, resuming: bool
) -> Iterator[None]:
    """Hold the folder, with the plan and the splits written into it."""

    def begin() -> None:
        stack.enter_context(outputs.claimed(folder))
        continues, catalog = resuming and not outputs.is_finished(folder), prepared.space.catalog
        if not continues:
            outputs.check_free(folder)  # again, now that no other run can begin here
        write_text(folder / outputs.RECIPE, as_toml(prepared.space.recipe))
        if continues:
            return
        write_text(folder / outputs.REQUEST, as_toml(prepared.request))
        Seen.of(prepared.survey.scan, catalog, prepared.lineage).save(folder / outputs.SEEN)
        search.save(folder / outputs.SEARCH) if search else remove(folder / outputs.SEARCH)
        catalog.save(folder / outputs.CATALOG)  # last: a folder that has it has begun

    with ExitStack() as stack:
        team().by_leader(begin)
        yield


def train(start: "Start", space: "Workspace", folder: Path, each_epoch: bool = True) -> "Outcome":
    """Run the stages, from the folder's checkpoint if it has one, and save the model there."""
    from regraft.networks.modelfile import save_classifier
    from regraft.training.checkpoints import Checkpoints
    from regraft.training.stages import run_stages

    checkpoints = Checkpoints(folder / outputs.CHECKPOINTS, each_epoch)
    with listening(outputs.History(folder) if team().leads else lambda event: None):
        outcome = run_stages(start, space, checkpoints, partial(_record_rate, folder))
    team().by_leader(lambda: save_classifier(outcome.classifier, folder / outputs.MODEL))
    return outcome


def finish(
    prepared: Prepared,
    outcome: "Outcome",
    folder: Path,
    stopwatch: Stopwatch,
    trials: Sequence[Trial] = (),
) -> None:
    """Score the saved model once, and write the report and the results."""
    from regraft.networks.modelfile import load_classifier
    from regraft.training.stages import final_scores

    if team().leads:
        reloaded = load_classifier(folder / outputs.MODEL, prepared.origin.module)
        outcome = replace(outcome, classifier=reloaded)
    scores = final_scores(outcome.classifier, prepared.space)
    if prepared.lineage.unchecked:
        scores = replace(scores, role=Role.UNCHECKED)
    team().by_leader(lambda: _write_results(prepared, outcome, scores, folder, stopwatch, trials))


def _write_results(
    prepared: Prepared,
    outcome: "Outcome",
    scores: Scores,
    folder: Path,
    stopwatch: Stopwatch,
    trials: Sequence[Trial],
) -> None:
    from regraft.training.checkpoints import LAST
    from regraft.training.preview import explain

    space, catalog, survey = prepared.space, prepared.space.catalog, prepared.survey
    split, groups = str(catalog.reports_on), catalog.groups[scores.rows]
    metrics = measure(scores, catalog.classes.names, split, catalog.listing.skipped, groups)
    checkup = check_up(survey.scan, survey.duplicates, catalog, filter(None, [outcome.unseen]))
    report = Report(
        folder.resolve().name,
        Album(catalog, space.pixels),
        metrics,
        scores,
        partial(explain, outcome.classifier, space.device),
        checkup,
        outputs.read_history(folder),
        kept=outcome.kept,
        needs=space.recipe.decisions,
        recipe=recipe_text(folder),
        facts=facts_of(space) | stopwatch.facts(),
        trials=trials,
        metric=str(space.recipe.metric),
    )
    write_report(folder, report)
    outputs.write_for_exports(folder, space.pixels, outcome.unseen)
    write_json(folder / outputs.CHECKUP, checkup.model_dump())
    outputs.write_results(folder, outcome.classifier.spec, catalog.listing, scores, metrics)
    (folder / outputs.CHECKPOINTS / LAST).unlink(missing_ok=True)


def _record_rate(folder: Path, stage: int, rate: float, curve: list[tuple[float, float]]) -> None:
    if team().leads:
        path = folder / "rate-test.csv"
        emit(Note(f"Learning rate: {rate:g}, from the range test in {path}."))
        write_text(path, "rate,loss\n" + "".join(f"{r:.3g},{loss:.5g}\n" for r, loss in curve))
        recipe = overridden(read_recipe(folder), {f"stages.{stage}.lr": rate})
        write_text(folder / outputs.RECIPE, as_toml(recipe))
