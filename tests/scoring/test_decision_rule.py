"""Probabilities mean what they say, and preferences among classes are in the decision rule."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import expit, softmax
from typer.testing import CliRunner

import regraft
from regraft.cli.app import build_app
from regraft.scoring.calibration import fit_scaling
from regraft.scoring.label_issues import label_issues
from regraft.scoring.metrics import compute_metrics
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Task

LEVELS = {"good": 110, "defect": 134, "crack": 190}


def shades(seed=0, **counts):
    """Grey images whose brightness overlaps between the classes."""
    random, labels = np.random.default_rng(seed), np.repeat(list(counts), list(counts.values()))
    levels = random.normal([LEVELS[label] for label in labels], 12)
    pixels = levels[:, None, None] + random.normal(0, 4, (len(labels), 16, 16))
    return pixels.clip(0, 255).astype(np.uint8), labels


@pytest.fixture(scope="module")
def rare():
    return {"train": shades(good=950, defect=50), "test": shades(1, good=1900, defect=100)}


@pytest.fixture(scope="module")
def run(fit, rare, tmp_path_factory):
    return fit(rare, out=tmp_path_factory.mktemp("rare"))


def mean_probability(run, images):
    return np.mean([prediction.probabilities["defect"] for prediction in run.predict(images)])


def test_a_rare_class_has_true_probabilities_and_is_still_found(run, rare):
    assert mean_probability(run, rare["test"][0]) == pytest.approx(0.05, abs=0.02)
    assert run.metrics.per_class["defect"].recall > 0.7
    assert run.metrics.balanced_accuracy > run.metrics.balancing.plain_balanced_accuracy + 0.08


@pytest.mark.parametrize(
    "settings",
    [{"data.limit": 300}, {"head.one_logit": True}, {"train.epochs": 1}, {"balance": False}],
)
@pytest.mark.slow
def test_so_it_has_under_other_settings(fit, rare, settings):
    run = fit(rare, settings=settings)
    assert mean_probability(run, rare["test"][0]) == pytest.approx(0.05, abs=0.025)


@pytest.mark.slow
def test_a_child_run_balances_once_and_not_twice(fit, rare):
    parent = fit(rare, recipe="resnet-finetune", epochs=1, settings={"balance": True})
    child = fit(rare, start_from=parent, settings={"train.lr": 1e-30, "train.layers": "head"})
    recalls = [run.metrics.per_class["defect"].recall for run in (parent, child)]
    assert recalls[1] == pytest.approx(recalls[0], abs=0.02)


def test_the_onnx_file_and_its_example_apply_the_same_rule(run, rare):
    images = rare["test"][0][-100:]
    ours = run.predict(images)
    index = next(i for i, p in enumerate(ours) if p.label == "defect" and p.confidence < 0.4)
    Image.fromarray(images[index]).save("a.png")
    path = regraft.export(run, out="m.onnx", progress=False).path
    example = Path(__file__).parents[2] / "examples" / "predict_onnx.py"

    assert [p.label for p in regraft.load(path).predict(images)] == [p.label for p in ours]
    printed = subprocess.check_output([sys.executable, example, path, "a.png"])
    assert list(json.loads(printed)) == ["defect"]


def test_out_of_fold_predictions_follow_the_saved_threshold(fit):
    run = fit(shades(good=200, defect=60), min_recall={"defect": 0.95})
    threshold = run.model.spec.task.thresholds[0]
    with (run.folder / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))

    assert run.metrics.decisions.thresholds["defect"].threshold == threshold
    assert all((row["label"] == "defect") == (float(row["p(defect)"]) >= threshold) for row in rows)


def test_evaluate_says_first_that_a_stored_need_is_missed(fit):
    model = (
        fit(shades(good=200, defect=100), min_recall={"defect": 0.95}).folder / "model.safetensors"
    )
    Path("alone.safetensors").write_bytes(model.read_bytes())
    for index, image in enumerate(shades(2, good=60)[0]):  # half of them labelled as defects
        Path("new", ["good", "defect"][index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"new/{['good', 'defect'][index % 2]}/{index}.png")

    printed = CliRunner().invoke(build_app(), ["evaluate", "alone.safetensors", "new"]).stdout
    assert printed.strip().startswith("Need missed. Recall of “defect”")


def test_needs_for_every_class_are_each_checked_on_their_own_recall(fit):
    metrics = fit(shades(good=100, defect=100), min_recall={"good": 0.99, "defect": 0.99}).metrics
    assert [n.reached for n in metrics.needs] == [c.recall for c in metrics.per_class.values()]


def test_old_thresholds_do_not_swallow_a_new_class(fit):
    parent = fit(shades(good=200, defect=100), min_recall={"defect": 0.99})
    child = fit(shades(good=200, defect=100, crack=30), start_from=parent)
    assert child.metrics.per_class["crack"].recall > 0.8


@given(st.floats(0.3, 3), st.floats(0.5, 1.5), st.sampled_from(["one", "several", "multi"]))
def test_the_scaling_that_made_the_labels_is_found(temperature, strength, kind):
    random, width = np.random.default_rng(0), 1 if kind == "one" else 3
    evidence, prior = random.normal(0, 2, (4000, width)), np.array([-2.0, 0.0, 2.0])[:width]
    logits, draws = evidence / temperature + strength * prior, random.random((4000, width))
    labels = {
        "one": (draws < expit(logits))[:, 0].astype(int),
        "several": (draws[:, :1] > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1),
        "multi": draws < expit(logits),
    }[kind]
    task = Task("multi-label" if kind == "multi" else "single-label")
    assert fit_scaling(task, evidence, prior, labels) == pytest.approx(
        (temperature, strength), rel=0.15
    )


def scored(logits, labels, role=Role.HELD_OUT):
    return Scores.of(Task(), role, np.arange(len(labels)), labels, logits)


def test_a_classs_interval_is_wilsons_and_widens_for_groups():
    labels, right = np.repeat([0, 1], 100), np.arange(200) % 100 < 80
    scores = scored(np.eye(2)[np.where(right, labels, 1 - labels)], labels)
    alone, grouped = (
        compute_metrics(scores, "ab", groups=groups).per_class["a"]
        for groups in (None, np.arange(200) // 10)
    )
    assert (
        alone.recall_interval == alone.precision_interval == pytest.approx((0.711, 0.867), abs=1e-3)
    )
    assert grouped.recall_interval[0] < 0.5


def test_a_weak_model_accuses_no_label_and_a_good_one_finds_the_wrong_ones():
    random = np.random.default_rng(0)
    labels = random.integers(0, 50, 2000)
    weak, good = (random.normal(size=(2000, 50)) + gap * np.eye(50)[labels] for gap in (2.6, 7))
    noisy = np.where(np.arange(2000) < 100, (labels + 1) % 50, labels)

    def accused(logits, given):
        return {
            issue.row for issue in label_issues(scored(logits, given)) if issue.confidence > 0.9
        }

    assert len(accused(weak, labels)) <= 2
    assert len(accused(good, noisy) ^ set(range(100))) <= 5
