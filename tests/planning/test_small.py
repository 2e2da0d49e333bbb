"""Plans under limits, and for chips. Speeds are given, so that no test reads the clock."""

import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import regraft
from pictures import placed
from regraft.data.sampling import Typical
from regraft.errors import InputError
from regraft.planning import limits, speeds
from regraft.planning.allowance import Allowance
from regraft.planning.candidates import DEFAULT_MODEL, SMALL_MODEL, choose
from regraft.planning.costs import Workload, pixels_of
from regraft.planning.speeds import Speed
from regraft.planning.students import student_plan
from regraft.recipe.policy import default_recipe
from regraft.runtime.devices import choose_device

CPU = choose_device("cpu", "fp32")
APART = {"data.guess_groups": False}
MEGABYTES = {None: 13.5, 3: 3.0, 2: 0.3}


@pytest.fixture(autouse=True)
def _known_speeds(monkeypatch):
    def measure(entry, architecture, device, use, side, layers):
        if entry.name == SMALL_MODEL:
            return Speed(1.4e-6 if use == "training" else 4e-7, MEGABYTES[architecture.depth])
        return Speed(2e-6, 0.1 if entry.folder else 345 if "base" in entry.name else 88)

    monkeypatch.setattr(speeds, "_measure", measure)
    monkeypatch.setattr("regraft.planning.costs.cores", lambda: 2)


def work_of(images=1500, unlabelled=0):
    return Workload(images, 500, 6, Typical(384, 512, 20_000), CPU, unlabelled)


def chosen(name=None, **settings):
    return choose(default_recipe({"budget": 600, **settings}), name, work_of(), CPU, 500)


@pytest.mark.parametrize(
    ("settings", "network"),
    [
        ({"max_megabytes": 100}, (DEFAULT_MODEL, None)),
        ({"target": "hailo"}, (SMALL_MODEL, None)),
        ({"max_megabytes": 20}, (SMALL_MODEL, None)),
        ({"max_megabytes": 13.8}, (SMALL_MODEL, 3)),  # the backbone alone would fit
        ({"max_megabytes": 2}, (SMALL_MODEL, 2)),
    ],
)
def test_the_largest_network_that_fits_is_chosen(settings, network):
    found = chosen(**settings)
    assert (found.entry.name, found.depth) == network


def test_the_latency_is_the_exports_and_not_torchs(monkeypatch):
    monkeypatch.setattr(limits, "_timed", lambda _, size: 1 + 1e-4 * math.prod(size))
    found = chosen(max_milliseconds=4, target="hailo")
    assert 2.5 < 1 + 1e-4 * math.prod(found.size) < 4


def test_a_refusal_names_a_model_that_would_do():
    with pytest.raises(InputError, match=f"88.0 MB or more.*{SMALL_MODEL} cut to depth 3 would do"):
        chosen("resnet50.tv_in1k", max_megabytes=5)
    with pytest.raises(InputError, match=f"Even {SMALL_MODEL}.*Raise the limit"):
        chosen(max_megabytes=0.1)


@pytest.mark.parametrize(
    ("target", "kind"),
    [
        ("onnx", "position"),
        *(
            pytest.param(*c, marks=pytest.mark.slow)
            for c in (("litert", "pooled"), ("onnx", "pooled"))
        ),
    ],
)
def test_a_file_is_no_larger_than_was_planned_and_not_much_smaller(fit, photos, target, kind):
    run = fit(
        photos, size=64, target=target, settings={"head.kind": kind, "probe.depth_weights": 1}
    )
    size = Path(regraft.export(run, progress=False).path).stat().st_size / 1e6
    work = Workload(60, 18, 3, Typical(40, 48, 1000), CPU)

    assert limits.excess(run.recipe.changed(max_megabytes=size), work)
    assert not limits.excess(run.recipe.changed(max_megabytes=1.4 * size), work)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["onnx", "litert"])
def test_an_untrained_export_can_be_timed(tiny_resnet, target):
    recipe = default_recipe({"model.name": tiny_resnet, "input.size": 64, "target": target})
    assert 0 < limits._timed(limits._Network.of(recipe, work_of()), (56, 56)) < math.inf


def test_a_network_that_the_chip_cannot_run_is_refused_before_any_trial(fit, tiny_vit, monkeypatch):
    monkeypatch.setattr("regraft.planning.planner.Trials", pytest.fail)
    with pytest.raises(InputError, match=f"is a transformer.*{SMALL_MODEL}"):
        fit(placed(120, 0, 32), model=tiny_vit, size=None, target="hailo", settings=APART)


def planned(images, budget, unlabelled=0, is_taught=False):
    asked, work = default_recipe({"budget": budget}), work_of(images, unlabelled)
    probe = default_recipe({"model.name": SMALL_MODEL, "input.size": "192x256"})
    allowance = Allowance(asked, probe, work, CPU, began=math.inf, can_resize=False)
    return student_plan(asked, probe, None, is_taught, allowance, work), allowance


@given(
    st.integers(100, 5000), st.integers(30, 3000), st.sampled_from([0, 300, 100_000]), st.booleans()
)
def test_a_students_plan_fits_the_time_and_must_beat_its_probe(images, budget, more, is_taught):
    plan, allowance = planned(images, budget, more, is_taught)
    assert plan or budget < images
    assert not plan or allowance.cost(plan) <= allowance.left
    assert not plan or [(s.kind, s.trains and s.must_win) for s in plan.stages] == [
        ("probe", False),
        ("train", True),
    ]


def test_less_time_takes_pixels_before_it_takes_epochs():
    long, short, shortest = (planned(1500, budget)[0] for budget in (1200, 450, 120))
    assert pixels_of(long) > pixels_of(short)
    assert min(long.stages[-1].epochs, short.stages[-1].epochs) >= 4.6
    assert shortest is None


def test_a_teacher_labels_as_many_images_as_the_time_allows():
    few, many = (planned(300, 600, more, is_taught=True)[0] for more in (200, 100_000))
    assert few.teachers == many.teachers != []
    assert few.data.unlabelled_limit is None
    assert 300 < many.data.unlabelled_limit < 5000
