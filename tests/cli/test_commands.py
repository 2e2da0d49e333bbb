import csv
import json
import os
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pictures import write_classes
from regraft.api.fit import fit
from regraft.cli.app import build_app

app = build_app()


def regraft(*arguments):
    return CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "regraft", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, encoding="utf-8")

    assert "predict" in result.stdout
    assert "torch" not in result.stderr


def test_fit_ends_with_the_figure_the_classes_and_the_next_command(tiny_resnet, tmp_path):
    data = write_classes(tmp_path, {"red": 6, "blue": 6}, names={"red": "[bold]red"})
    result = regraft("fit", data, "--model", tiny_resnet, "--size", 32, "--out", "my run")

    assert result.exit_code == 0
    assert "Accuracy 100.0%" in result.stdout
    assert "[bold]red" in result.stdout
    assert "my run" in result.stdout.split("Next: regraft predict ")[1]


def test_json_is_one_document_with_progress_elsewhere(photos, tiny_resnet):
    result = regraft(
        "fit", photos, "--model", tiny_resnet, "--size", "32x48", "--set", "probe.folds=3", "--json"
    )
    document = json.loads(result.stdout)

    assert document.keys() >= {
        "classes",
        "split",
        "images",
        "accuracy",
        "balanced_accuracy",
        "ece",
        "skipped",
    }
    assert "32 × 48" in result.stderr
    assert json.loads(regraft("evaluate", document["run"], photos, "--json").stdout)["images"] == 18


def test_predict_answers_in_order_and_exits_1_for_an_unreadable_input(finished_run, photos):
    red, blue = photos / "test/red/red1000.png", photos / "test/blue/blue100[01].png"
    result = regraft(
        "predict", finished_run.folder, red, "no.png", blue, "--top", 2, "--csv", "a.csv", "--json"
    )
    answers = json.loads(result.stdout)
    with open("a.csv") as file:
        rows = list(csv.DictReader(file))

    assert result.exit_code == 1
    assert [answer.get("label") for answer in answers] == ["red", None, "blue", "blue"]
    assert (answers[1].keys(), len(answers[0]["probabilities"])) == ({"path", "error"}, 2)
    assert [row["label"] for row in rows] == ["red", "", "blue", "blue"]
    assert regraft("predict", finished_run.folder, red).exit_code == 0


def test_bad_input_gets_one_message_status_2_and_no_folder(photos, finished_run, tiny_resnet):
    Path("empty").mkdir()
    write_classes(Path("single"), {"red": 3})
    small = "--model", tiny_resnet, "--size", 32
    cases = {
        'no folder or file "singel" (did you mean "single"?)': ("fit", "singel"),
        "no labelled images": ("fit", "empty"),
        "only one class": ("fit", "single"),
        'did you mean "resnet18"': ("fit", photos, "--model", "resnet18x"),
        "never overwritten": ("fit", photos, "--out", finished_run.folder),
        "--resume needs --out": ("fit", photos, "--resume"),
        'no device "tpu"': ("fit", photos, "--device", "tpu"),
        'no layer "layr4"': ("fit", photos, *small, "--set", "train.layers=layr4"),
        "two exclusive classes": ("fit", photos, *small, "--set", "head.one_logit=true"),
        "cannot take images of 16": ("fit", photos, "--model", "vgg-a", "--size", 16),
        "no run folder": ("predict", "runs/none", photos),
        "not a whole model file": ("predict", photos / "test/red/red1000.png", photos),
        ".csv file": ("predict", finished_run.folder, photos, "--csv", "a.jpg"),
    }
    for message, arguments in cases.items():
        result = regraft(*arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        assert message in result.stderr
    assert not Path("runs").exists()


@pytest.mark.slow
def test_no_network_and_no_weights_says_what_to_do(photos, tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "regraft", "fit", photos]
    result = subprocess.run(command, env=offline, capture_output=True, text=True)

    assert result.returncode == 2
    assert "could not be downloaded" in result.stderr


def test_listings():
    assert "resnet18.tv_in1k" in regraft("models").stdout
    assert json.loads(regraft("models", "resnet18", "--json").stdout)["layers"]["layer4"] == 8393728
    assert "frozen-binary" in regraft("recipes").stdout
    assert tomllib.loads(regraft("recipes", "cifar10").stdout)["stages"][0]["epochs"] == 20
    assert json.loads(regraft("cache", "--json").stdout)["folder"] == os.environ["REGRAFT_CACHE"]


@pytest.mark.slow
def test_the_demo_learns_with_the_real_default_model(default_weights, monkeypatch):
    monkeypatch.setattr(
        "regraft.api.demo.fit", partial(fit, settings={"data.limit": 400, "input.size": 56})
    )
    metrics = json.loads(regraft("demo", "--json").stdout)

    assert metrics["classes"][0] == "T-shirt/top"
    assert metrics["accuracy"] > 0.75
