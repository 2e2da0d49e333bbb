"""The planner's rules, on a device of a given speed: no test here reads the clock."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pictures import picture, write_classes
from regraft import clock
from regraft.data.catalog import Catalog
from regraft.data.listing import Split
from regraft.data.sampling import Typical, limited, pilot_rows
from regraft.data.scan import RECORD, Scan
from regraft.data.sources import read_source
from regraft.events import Note
from regraft.planning import candidates, costs, planner, rounding, speeds
from regraft.planning.allowance import Allowance
from regraft.planning.candidates import DEFAULT_MODEL, FAST_MODEL, LARGE_MODEL, choose
from regraft.planning.costs import Workload
from regraft.planning.finetuning import finetuned
from regraft.planning.planner import make_draft, make_plan
from regraft.planning.speeds import Speed
from regraft.recipe.files import read_recipe
from regraft.recipe.overrides import with_overrides
from regraft.recipe.policy import default_recipe
from regraft.recipe.schema import Augment, Probe
from regraft.runtime.devices import choose_device

SPEEDS = {
    DEFAULT_MODEL: Speed(5e-7, 88),
    FAST_MODEL: Speed(4e-8, 17),
    LARGE_MODEL: Speed(1.7e-6, 345),
}


CPU = choose_device("cpu")


@pytest.fixture(autouse=True)
def _known_speeds(monkeypatch):
    monkeypatch.setattr("regraft.planning.costs.cores", lambda: 2)
    for module in (costs, rounding):
        monkeypatch.setattr(module, "speed_of", speed_of)


def speed_of(entry, device, use="frozen", side=112, depth=None, layers=()):
    frozen = SPEEDS.get(entry.name, Speed(1e-7, 45))
    return replace(
        frozen, seconds_per_pixel=frozen.seconds_per_pixel * (3 if use == "training" else 1)
    )


def chosen(images, seconds, name=None, **settings):
    work = Workload(images, images // 10, 10, Typical(300, 400, 30_000), CPU)
    recipe = with_overrides(read_recipe("probe"), {"budget": seconds, **settings})
    return choose(recipe, name, work, choose_device("cpu"), seconds)


@given(st.integers(100, 100_000), st.integers(5, 3000), st.floats(1, 3))
def test_more_time_never_plans_a_worse_model(images, seconds, more):
    short, long = chosen(images, seconds), chosen(images, seconds * more)
    assert long.loss <= short.loss
    assert short.seconds <= seconds or short.training == 100


def test_the_backbone_grows_with_the_budget_and_keeps_the_pictures_shape():
    assert [chosen(2000, seconds).entry.name for seconds in (2.2, 40, 600)] == [
        FAST_MODEL,
        DEFAULT_MODEL,
        LARGE_MODEL,
    ]
    assert chosen(2000, 600).size == (196, 252)


def test_what_the_user_fixed_is_held():
    assert chosen(2000, 600, "resnet18.tv_in1k").entry.name == "resnet18.tv_in1k"
    assert chosen(2000, 15, **{"input.size": 224}).size == (224, 224)


def test_only_a_budget_leaves_images_out_and_a_replay_decides_nothing(monkeypatch):
    many = read_source(([np.asarray(picture("red", 0))] * 60_000, np.arange(60_000) % 2))
    device, probe = choose_device("cpu"), read_recipe("probe")

    assert make_draft(probe, many, device, clock.now()).plan.data.limit is None
    hurried = make_draft(probe.changed(budget="20s"), many, device, clock.now()).plan
    assert hurried.data.limit < 30_000

    monkeypatch.setattr(costs, "speed_of", None)
    assert make_draft(hurried, many, device, began=-1e9).plan == hurried


def test_a_budget_says_how_many_images_it_leaves_out(events):
    limit = planned(20_000, "10s").data.limit
    assert any(f"{limit:,} of the 20,000" in e.text for e in events if isinstance(e, Note))


def planned(images, budget, **settings):
    """As if there were too few different images for trials."""
    pictures = [np.asarray(picture("red", 0, (28, 28)))] * images
    listing = read_source((pictures, np.arange(images) % 2))
    recipe, device = default_recipe({"budget": budget, **settings}), choose_device("cpu")
    draft = make_draft(recipe, listing, device, clock.now())
    catalog = Catalog.unsplit(Scan(listing, np.zeros(images, RECORD)), np.zeros(images, int))
    return make_plan(draft, None, listing, catalog, device, clock.now())[0]


def test_spare_time_goes_to_fine_tuning_unless_the_stages_are_given():
    short, long = (planned(500, budget).stages for budget in ("10s", "10m"))

    assert [stage.kind for stage in short + long] == ["probe", "probe", "train"]
    assert planned(500, "10m", **{"probe.folds": 3}).stages == (Probe(folds=3),)


@given(st.integers(3000, 100_000), st.integers(20, 1000))
def test_fine_tuning_fits_the_time_or_is_not_planned(images, budget):
    asked, device = default_recipe({"budget": budget}), choose_device("cpu")
    usual = with_overrides(asked, {"model.name": "resnet18", "input.size": 64})
    work = Workload(images, 1000, 10, Typical(32, 32, 2000), CPU)
    allowance = Allowance(asked, usual, work, device, began=math.inf, can_resize=True)
    plan = finetuned(usual, Augment(), allowance, allowance.left)

    assert plan or allowance.left < 20
    assert not plan or allowance.cost(plan) <= allowance.left
    assert not plan or allowance.images(plan) >= 1000


@given(st.integers(2, 200), st.floats(0, 30))
def test_no_shortage_of_time_leaves_under_ten_images_per_class(classes, seconds):
    asked, device = default_recipe({"budget": 30}), choose_device("cpu")
    usual = with_overrides(asked, {"model.name": "resnet18", "input.size": 64})
    work = Workload(30 * classes, 1000, classes, Typical(32, 32, 2000), CPU)
    allowance = Allowance(asked, usual, work, device, began=math.inf, can_resize=True)
    plan = allowance.fitted(usual, 1, seconds)

    assert not plan or allowance.images(plan) >= 10 * classes


def test_the_pilots_images_are_never_held_out(fit, tmp_path):
    data = write_classes(tmp_path, {"blue": 20, "red": 20})
    run = fit(data, settings={"data.pilot": 25})
    listing = read_source(data)
    pilot = {listing.paths[row] for row in pilot_rows(listing, 25, seed=0)}

    catalog = Catalog.load(run.folder / "catalog.json.gz")
    scored = {catalog.listing.paths[row] for row in catalog.rows(Split.TEST)}
    assert len(scored) == 8
    assert not scored & pilot


def test_a_pilot_leaves_most_groups_free_and_a_limit_keeps_an_unsplit_sets_mix():
    listing = read_source(([np.zeros((8, 8), np.uint8)] * 3000, np.arange(3000) % 10 == 0))
    grouped = replace(listing, groups=[str(row % 30) for row in range(3000)])

    assert len({row % 30 for row in pilot_rows(grouped, 600, seed=0)}) == 10
    assert limited(listing, 1000, seed=0).counts().tolist() == pytest.approx([900, 100], abs=2)


def test_epochs_on_a_huge_set_do_not_shrink_its_pictures(monkeypatch):
    huge = Workload(1_300_000, 50_000, 1000, Typical(375, 500, 110_000), CPU)
    monkeypatch.setattr(Workload, "of", lambda *_, **__: huge)
    listing = read_source(([np.zeros((8, 8), np.uint8)] * 2, [0, 1]))
    asked = with_overrides(read_recipe("retrain"), {"model.name": "resnet50"})
    recipe = make_draft(asked, listing, choose_device("cpu"), 0).plan
    assert recipe.input.size == (192, 256)


def test_a_download_is_not_charged_to_the_budget(monkeypatch):
    readings = iter([0, 1, 61, 62])
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: next(readings)))
    monkeypatch.setattr(clock, "_downloads", [])
    began = clock.now()
    with clock.downloading():
        pass
    assert clock.now() - began == 2


def test_a_limit_spares_rare_classes_and_held_out_images(tmp_path):
    listing = read_source(write_classes(tmp_path, {"blue": 20, "red": 3}))
    listing = replace(listing, splits=np.int8([Split.TEST] * 5 + [Split.TRAIN] * 18))
    kept = limited(listing, 8, seed=0)

    assert (kept.counts().tolist(), int((kept.splits == Split.TEST).sum())) == ([10, 3], 5)
    assert "10 of its 18" in kept.skipped[0].reason


def test_a_speed_that_cannot_be_saved_is_still_measured_once(tiny_resnet, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("REGRAFT_CACHE", str(tmp_path / "file"))
    entry, device = candidates.find_model(tiny_resnet), choose_device("cpu")
    first = speeds.speed_of(entry, device)
    monkeypatch.setattr(speeds, "_measure", pytest.fail)
    assert speeds.speed_of(entry, device) == first


def test_a_speed_is_measured_once(tiny_resnet, monkeypatch):
    entry, device = candidates.find_model(tiny_resnet), choose_device("cpu")
    first = speeds.speed_of(entry, device)
    monkeypatch.setattr(speeds, "_measure", pytest.fail)

    assert speeds.speed_of(entry, device) == first
    assert 1 < first.megabytes < 2


@pytest.mark.parametrize("images", range(1000, 6000, 350))
def test_a_fast_gpu_keeps_the_best_plan_however_long_the_files_take_to_read(monkeypatch, images):
    for name, seconds in {DEFAULT_MODEL: 3e-8, FAST_MODEL: 4e-9}.items():
        monkeypatch.setitem(SPEEDS, name, Speed(seconds, 50))
    work = Workload(images, 0, 10, Typical(3000, 4000, 3_000_000), CPU)
    best = planner._without_a_budget(read_recipe("probe"), work, CPU)
    assert (best.entry.name, best.size) == (DEFAULT_MODEL, (196, 252))
