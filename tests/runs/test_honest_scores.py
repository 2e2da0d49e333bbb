"""Data on which a random split gives too high a score. Its labels mean nothing, so 50% is true."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import regraft
from pictures import thing, write_classes, write_splits, write_things
from regraft.cli.app import build_app
from regraft.data.catalog import Catalog
from regraft.data.listing import Split
from regraft.data.related.sharing import fair_metrics
from regraft.data.sampling import limited
from regraft.data.sources import read_source
from regraft.errors import InputError
from regraft.recipe.schema import Recipe, Train
from regraft.scoring.metrics import Relations


def unnamed(label, number, shot):
    return f"{label}/{hashlib.md5(bytes([number, shot])).hexdigest()}.png"


def catalog_of(run):
    return Catalog.load(run.folder / "catalog.json.gz")


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    return write_things(tmp_path_factory.mktemp("things"), unnamed)


@pytest.fixture(scope="module")
def run(fit, things, tmp_path_factory):
    return fit(things, out=tmp_path_factory.mktemp("run"))


def test_chance_is_inside_the_interval_and_the_random_split_is_shown(fit, things, run, visit):
    low, high = run.metrics.accuracy_interval
    naive = fit(things, settings={"data.guess_groups": False}).metrics

    assert low < 0.5 < high < 0.8 < naive.accuracy
    assert run.metrics.related.random_split == pytest.approx(naive.accuracy, abs=0.1)
    page = visit((run.folder / "report.html").resolve().as_uri())
    assert "A random split would have claimed" in page.inner_text("#checks")
    assert "ready" not in page.inner_text("#verdict")
    assert page.locator("#related img").count() >= 12


def test_inspect_gives_the_same_groups(things, run, tiny_resnet):
    found = regraft.inspect(things, model=tiny_resnet, size=32, progress=False)
    assert len(found.groups) > 25
    assert found.groups == json.loads((run.folder / "inspect.json").read_text())["groups"]


def test_no_group_is_in_two_of_the_splits_that_training_uses(fit, things):
    catalog = catalog_of(fit(things, epochs=1))
    assert set(catalog.listing.splits) == {Split.TRAIN, Split.CHOICE, Split.TEST}
    pairs = set(zip(catalog.groups, catalog.listing.splits, strict=True))
    assert len(pairs) == len(set(catalog.groups)) < 50


def test_a_test_split_of_the_training_things_is_set_aside_and_never_trained_on(fit, tmp_path):
    write_things(tmp_path / "train", unnamed, shots=range(1, 5))
    write_things(tmp_path / "test", unnamed, shots=[0])
    run = fit(tmp_path)
    metrics = run.metrics

    assert (metrics.role, metrics.images, len(metrics.skipped)) == ("out of fold", 160, 40)
    assert metrics.accuracy_interval[0] < 0.5
    assert "own held-out images were not used" in (run.folder / "report.html").read_text("utf-8")
    assert len(regraft.inspect(tmp_path, recipe=run, progress=False).leaks) > 25
    assert regraft.evaluate(run, tmp_path, progress=False).related.shared > 32


def test_shared_test_images_are_not_scored_and_no_training_image_is_lost(fit, tmp_path):
    write_things(tmp_path / "train", unnamed, shots=range(1, 5))
    write_things(tmp_path / "test", unnamed, [*range(40), *range(100, 160)], shots=[0])
    run = fit(tmp_path)
    related = run.metrics.related

    assert len(catalog_of(run).training_rows) == 160
    assert related.shared_left_out
    assert related.shared >= 38
    assert related.with_shared > run.metrics.accuracy == pytest.approx(related.without_shared)
    assert regraft.evaluate(run, tmp_path, progress=False).images == run.metrics.images


def test_evaluate_knows_new_views_of_the_training_things(run, tmp_path):
    write_things(tmp_path, unnamed, [*range(40), *range(100, 140)], shots=[9])
    metrics = regraft.evaluate(run, tmp_path, progress=False)
    assert metrics.related.shared_left_out
    assert 25 < metrics.images <= 42


def test_a_child_never_holds_out_new_views_of_what_its_parent_learned(fit, tmp_path):
    def named(label, number, shot):
        return f"{label}/P{number}_{shot}.png"

    recipe = Recipe(stages=[Train(epochs=1, keep="last")])
    parent = fit(write_things(tmp_path / "old", named), recipe=recipe)
    data = write_things(tmp_path / "new", named, range(60), range(4, 7))
    child = fit(data, start_from=parent, seed=5)

    def things_in(run, split):
        catalog = catalog_of(run)
        return {Path(catalog.listing.paths[row]).name.split("_")[0] for row in catalog.rows(split)}

    assert things_in(child, Split.TEST)
    assert not things_in(child, Split.TEST) & things_in(parent, Split.TRAIN)


def test_a_need_is_not_called_met_on_a_class_that_is_wholly_shared(fit, tmp_path):
    write_splits(tmp_path, ("blue", "green"), train=30, test=30)
    for split, shots in (("train", range(4)), ("test", [5])):
        write_things(tmp_path / split, lambda _, t, s: f"defect/P{t}_{s}.png", range(12), shots)
    run = fit(tmp_path, min_recall={"defect": 0.5})

    assert run.metrics.related.shared_classes == ("defect",)
    assert "Need not yet confirmed" in (run.folder / "report.html").read_text("utf-8")


def test_an_easy_class_that_looks_alike_is_not_taken_for_inflation():
    listing = read_source(([np.asarray(thing(0))] * 200, np.repeat(["easy", "hard"], 100)))
    rows, labels = np.arange(200), listing.labels
    catalog, right = Catalog(listing, rows, rows), (labels == 0) | (rows % 2 == 0)
    scores = catalog.scores(rows, np.eye(2)[np.where(right, labels, 1 - labels)])
    _, metrics = fair_metrics(scores, rows < 110, Relations(True, 0, 0, ()), catalog, "test")

    assert metrics.related.without_shared == 0.5
    assert (metrics.images, metrics.accuracy) == (200, 0.75)


def test_a_split_that_shares_nothing_stays_whole(fit, photos):
    metrics = fit(photos).metrics
    assert (metrics.images, metrics.skipped, metrics.related.shared_left_out) == (18, (), False)


def test_groups_given_only_on_their_first_row_are_refused(things):
    paths = sorted(things.rglob("*.png"))
    rows = (f"{p},{p.parent.name},{'' if i % 4 else i}" for i, p in enumerate(paths))
    Path("t.csv").write_text("\n".join(["image,label,patient_id", *rows]))
    with pytest.raises(InputError, match='"patient_id" is blank in 120 rows, such as row 3'):
        read_source("t.csv")


def test_a_class_in_one_group_is_told_the_true_cause(tiny_resnet, tmp_path):
    write_classes(tmp_path, {"red": 30, "blue": 30})
    write_classes(tmp_path, {"green": 9}, first_seed=100)
    arguments = ["fit", str(tmp_path), "--model", tiny_resnet, "--size=32", r"--group=\D+\d\d?"]
    assert "“green” are in one group" in CliRunner().invoke(build_app(), arguments).stdout


def test_predictions_are_not_labels_until_they_are_checked(fit, finished_run, photos):
    regraft.predict(finished_run, photos / "train", csv="guessed.csv", progress=False)
    for use in (fit, lambda table: regraft.evaluate(finished_run, table)):
        with pytest.raises(InputError, match="a model's predictions"):
            use("guessed.csv")

    Path("checked.csv").write_text(Path("guessed.csv").read_text().replace("confidence", "was"))
    assert len(read_source("checked.csv")) == 60


def test_what_a_parent_chose_on_is_never_called_held_out(fit, tmp_path):
    data, stages = write_splits(tmp_path, train=10, val=3), [Train(epochs=1)]
    parent = fit(data, recipe=Recipe(stages=stages, data={"choose_on": "validation"}))
    child = fit(data, recipe=Recipe(stages=stages), start_from=parent)

    assert child.metrics.role == "used for choices"
    assert regraft.evaluate(child, data, progress=False).role == "used for choices"
    shutil.rmtree(parent.folder)
    assert fit(data, start_from=child).metrics.role == "used for choices"


def test_a_limit_keeps_every_label_of_a_multi_label_task():
    labels = [["common"]] * 300 + [["common", "rare"], ["rare", "rarer"]]
    listing = read_source(([np.asarray(thing(0))] * 302, labels))
    assert all(limited(listing, 10, seed).counts().all() for seed in range(5))
