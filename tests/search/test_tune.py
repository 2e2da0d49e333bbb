"""Searches on real Ray, all of it on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

import regraft
from regraft.errors import InputError
from regraft.events import LiveTable, Note, listening
from regraft.recipe.schema import Recipe, Train

pytest.importorskip("ray")

RECIPE = Recipe(
    stages=[Train(epochs=4, layers="head", batch_size=16, optimizer="sgd", lr=0.1)], metric="loss"
)
CLUSTER = """
import sys
from regraft.search.ray_cluster import ray_at
with ray_at(None):
    import ray
    print(ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def tune(photos, tiny_resnet):
    options = {"recipe": RECIPE, "model": tiny_resnet, "size": 32, "device": "cpu"}
    return partial(regraft.tune, photos, progress=False, **options)


@pytest.mark.slow
def test_a_local_search_stays_on_loopback_survives_a_failure_and_ends_as_a_run(tune, photos, visit):
    hosts, programs, boards = set(), set(), []

    def look(event):
        if isinstance(event, LiveTable):
            boards.append(event)
            for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
                with suppress(psutil.Error):
                    programs.add(" ".join(process.cmdline()))
                    hosts.update(
                        end.ip
                        for c in process.net_connections()
                        for end in (c.laddr, c.raddr)
                        if end
                    )

    with listening(look):
        found = tune(space={"train.lr": [0.1, 1e-7, 1e-8, 1e30]}, trials=9, out="search")
    by_rate = {trial.settings["train.lr"]: trial for trial in found.trials}

    assert any("raylet" in program for program in programs)
    assert not any("dashboard.py" in program for program in programs)
    assert {host.removeprefix("::ffff:") for host in hosts} <= {"127.0.0.1", "::1"}
    assert (len(found.trials), found.best, len(boards[-1].rows)) == (4, by_rate[0.1], 4)
    assert (by_rate[1e30].status, "diverged" in by_rate[1e30].error) == ("failed", True)
    assert "stopped" in (by_rate[1e-7].status, by_rate[1e-8].status)

    replay = regraft.fit(photos, recipe=found.run, device="cpu", progress=False)
    assert (found.run.metrics.role, found.run.metrics.images) == ("held out", 18)
    assert found.run.metrics.loss == pytest.approx(replay.metrics.loss, rel=0.05)
    page = visit(Path("search/report.html").resolve().as_uri())
    assert page.locator("#trials tr").count() == 5


@pytest.mark.slow
def test_a_search_on_a_cluster_is_killed_and_resumes_without_repeating(photos, tiny_resnet):
    Path("space.toml").write_text(
        "train.lr = {log-uniform = [0.001, 0.1]}\ntrain.epochs = {integer = [2, 4]}"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as cluster:
        command = [sys.executable, "-m", "regraft", "tune", os.path.relpath(photos), "--json"]
        command += [
            "--model",
            tiny_resnet,
            "--size=32",
            "--space=space.toml",
            "--trials=6",
            "--method=random",
        ]
        command += [
            "--out=search",
            "--resume",
            "--device=cpu",
            "--address",
            cluster.stdout.readline().strip(),
        ]

        with subprocess.Popen(command) as first:
            while first.poll() is None and len(ended("search")) < 2:
                time.sleep(0.02)
            first.kill()
        before = ended("search")
        with pytest.raises(InputError, match="regraft tune"):
            regraft.fit(photos, out="search", resume=True)
        second = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)

    assert 2 <= len(before) < 6
    assert all(trial in ended("search") for trial in before)
    assert second.stderr.count("Trial ") == 6 - len(before)
    result = json.loads(second.stdout)
    assert (result["best"]["run"], len(result["trials"])) == ("search", 6)
    assert regraft.Run("search").recipe.stages[-1].lr == result["best"]["settings"]["train.lr"]


def ended(folder):
    path = Path(folder, "search.json")
    trials = json.loads(path.read_text())["trials"] if path.exists() else []
    return [trial for trial in trials if trial["status"] != "running"]


@pytest.mark.slow
def test_a_budget_ends_the_search_and_the_winner_keeps_its_needs_target_and_images(tune, events):
    options = {"min_recall": {"red": 0.5}, "target": "state-dict", "size": None}
    found = tune(trials=500, budget=1, **options)
    run = found.run

    assert len(found.trials) < 20
    assert any("budget is spent" in event.text for event in events if isinstance(event, Note))
    assert run.metrics.images == 18
    assert list(run.metrics.decisions.thresholds) == ["red"]
    assert (run.recipe.target, run.recipe.data.limit) == ("state-dict", None)


def test_a_gpu_that_only_ray_counts_is_not_asked_for(tune, monkeypatch):
    @contextmanager
    def as_on_a_mac(address):
        yield [{"CPU": 8, "GPU": 1}]

    def run_trials(study, searcher, runner, each, deadline):
        raise LookupError(runner.device, each.gpus)

    monkeypatch.setattr("regraft.runtime.hardware.device_counts", lambda: {"cpu": 1})
    monkeypatch.setattr("regraft.runs.tuning.ray_at", as_on_a_mac)
    monkeypatch.setattr("regraft.search.ray_tuner.run_trials", run_trials)
    with pytest.raises(LookupError) as asked:
        tune(device=None)
    assert asked.value.args == ("cpu", 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"train.rl": [1]}}, 'did you mean "train.lr"'),
        ({"space": {"train.lr": {"uniform": [0, 1]}}}, "train.lr cannot be 0"),
        ({"space": {"train.lr": {"log_uniform": [1, 0.1]}}}, "smaller number first"),
        ({"space": {"train.lr": 0.1}}, "list of choices"),
        ({"space": {"data.limit": [10, 20]}}, "cannot be searched"),
        ({"space": {"train.epochs": [1, 2]}, "epochs": 3}, "both in the space"),
        ({"space": "missing.toml"}, "Cannot read"),
        ({"trials": 0}, "from 1 up"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(tune, options, message):
    with pytest.raises(InputError, match=message):
        tune(**options)
    assert not Path("runs").exists()


def test_without_the_extra_it_gives_the_install_command(tune, monkeypatch):
    monkeypatch.setitem(sys.modules, "hyperopt", None)
    with pytest.raises(InputError, match=r"regraft\[search\]"):
        tune()
