"""`evaluate` with another model, and with classes that a model lacks."""

from pathlib import Path

import numpy as np
import pytest

import regraft
from pictures import write_classes
from regraft.scoring.comparing import paired_interval

ALL = ("blue", "green", "red")


@pytest.fixture(scope="module")
def older(fit, tmp_path_factory):
    """It lacks "green", has one logit, and has learned from images that the other has not."""
    folder = tmp_path_factory.mktemp("older")
    data = write_classes(folder / "data", {"blue": 6, "red": 6}, first_seed=5000)
    return fit(data, out=folder / "run", settings={"head.one_logit": True})


def test_a_class_that_the_model_lacks_counts_as_mistakes(older):
    data = write_classes(Path("new"), dict.fromkeys(ALL, 5), first_seed=7000)
    metrics = regraft.evaluate(older, data, progress=False)

    assert (metrics.lacks, metrics.accuracy) == (("green",), pytest.approx(2 / 3))
    with pytest.raises(regraft.InputError, match="lacks every class"):
        regraft.evaluate(older, write_classes(Path("other"), {"grey": 2}), progress=False)


def test_both_are_scored_on_what_neither_learned_from(finished_run, older, visit):
    data = write_classes(Path("new"), dict.fromkeys(ALL, 10), first_seed=7000)
    write_classes(data, {"red": 2}), write_classes(data, {"red": 3}, first_seed=5000)
    newer = regraft.evaluate(finished_run, data, against=older, out="out", progress=False)
    swapped = regraft.evaluate(older, data, against=finished_run, progress=False)
    against = newer.against

    assert (newer.images, swapped.images, len(newer.skipped)) == (30, 30, 5)
    assert (against.accuracy, against.lacks) == (swapped.accuracy, ("green",))
    assert against.difference == -swapped.against.difference == pytest.approx(1 / 3)
    assert 0 < against.difference_interval[0] < 1 / 3 < against.difference_interval[1]
    assert [(c.true, c.label) for c in against.changed] == [("green", "green")] * 10
    assert {name: c.change for name, c in against.per_class.items()} == {
        "blue": 0,
        "green": 1,
        "red": 0,
    }

    page = visit(Path("out/report.html").resolve().as_uri())
    assert "Better than" in page.inner_text("#against")
    assert page.locator("#against img").count() == 10
    with pytest.raises(regraft.InputError, match="cannot be compared"):
        regraft.evaluate(finished_run, older.folder.parent / "data", against=older, progress=False)


@pytest.mark.parametrize(("things", "views"), [(30, 1), (300, 1), (40, 8)])
def test_the_paired_interval_holds_the_true_difference(things, views):
    random, groups, held = np.random.default_rng(0), np.arange(things).repeat(views), []
    for _ in range(400):
        kind = random.choice(3, things, p=[0.15, 0.05, 0.8])[groups]
        low, high = paired_interval(kind != 1, kind != 0, groups)
        held.append(low <= 0.1 <= high)
    assert 0.92 <= np.mean(held) <= 0.99
