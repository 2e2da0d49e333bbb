"""The workflows on the pretend accelerator. `test_accelerator.py` runs these in a new process.

Ray's workers would not have the device, but a trial takes the same steps as `fit`.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient

import regraft
from pictures import write_splits
from pretend_accelerator import DEVICE, state
from regraft.events import Note
from regraft.images.framing import Framing
from regraft.inference.spec import Architecture
from regraft.networks.backbone import SkipInit, build_backbone
from regraft.networks.registry import find_model
from regraft.planning.speeds import speed_of
from regraft.probing import probe
from regraft.recipe.schema import Augment, Recipe, Train, Vgg
from regraft.runtime.devices import choose_device
from regraft.training.learner import Learner
from regraft.web.app import create_app

EVERY_CHANGE = Augment(
    mirror=True, flip=True, rotate=10, crop_area=(0.8, 1), brightness=0.1, hue=0.01, mixup=0.2
)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Few, as each operator is slow here."""
    return write_splits(tmp_path_factory.mktemp("data") / "photos", train=10, test=3)


@pytest.fixture
def fit(tiny_resnet, monkeypatch):
    monkeypatch.setattr("regraft.inference.batches._CPU_BATCH_PIXELS", 1)  # batches of 16
    monkeypatch.setattr("regraft.probing.patches._USUAL_EPOCHS", 4)  # each operator is slow here
    monkeypatch.setattr("regraft.probing.patches._FEWEST_STEPS", 30)
    monkeypatch.setattr("regraft.report.figures.Figure.save", lambda *_: None)
    state.update(room=10**9, convolutions=0)
    yield partial(regraft.fit, model=tiny_resnet, size=32, progress=False)
    assert state["convolutions"]


def logits(run):
    return np.load(run.folder / "scores.npz")["logits"]


def test_the_device_refuses_what_real_ones_do():
    values = torch.ones(2).to(DEVICE)
    with pytest.raises(AssertionError, match="mixed devices"):
        values + torch.ones(2)
    with pytest.raises(AssertionError, match="mixed devices"):
        torch.ones(2)[values.long()]
    with pytest.raises(AssertionError, match="foreach"):
        torch.nn.utils.get_total_norm([values], foreach=True)
    with pytest.raises(AssertionError, match="float64"):
        torch.ones(2, dtype=torch.float64).to(DEVICE)
    with ThreadPoolExecutor() as pool, pytest.raises(AssertionError, match="second thread"):
        pool.submit(values.sum).result()


@pytest.mark.parametrize(
    ("network", "head"),
    [("tiny_resnet", "pooled"), ("tiny_resnet", "patches"), ("tiny_vit", "position")],
)
def test_a_probe_scores_as_on_the_cpu(fit, photos, request, network, head):
    settings = {"head.kind": head, "precision": "fp32"}
    options = {"model": request.getfixturevalue(network), "settings": settings}
    ours, on_cpu = fit(photos, **options), fit(photos, device="cpu", **options)
    assert ours.metrics.accuracy == on_cpu.metrics.accuracy
    assert np.corrcoef(logits(ours).ravel(), logits(on_cpu).ravel())[0, 1] > 0.99


def test_out_of_fold_scores_and_a_streamed_probe(fit, photos, monkeypatch):
    assert fit(photos / "train").metrics.accuracy > 0.9
    monkeypatch.setattr(probe, "MOST_VALUES", 6000)
    assert fit(photos).metrics.accuracy > 0.9


def test_the_planner_measures_speeds_and_runs_trials(fit, tmp_path):
    run = fit(write_splits(tmp_path / "more", train=30, test=4), size=None)
    assert (run.folder / "planning.json").is_file()
    assert run.metrics.accuracy > 0.9


@pytest.mark.parametrize(
    "stage",
    [
        {"optimizer": "sgd", "lr": 0.01, "clip": 1.0, "ema": 0.9},
        {"optimizer": "adamw", "lr": 0.001, "batch_norm": "precise", "accumulate": 2},
        {"optimizer": "adam", "lr": 0.001, "layers": ("head",)},
    ],
)
def test_training_has_the_losses_of_the_cpu(fit, photos, stage):
    stages = [Train(epochs=2, batch_size=16, **stage)]
    recipe = Recipe(precision="fp32", augment=EVERY_CHANGE, stages=stages)
    ours, on_cpu = (fit(photos, recipe=recipe, device=name).history for name in (None, "cpu"))
    assert [e.train_loss for e in ours] == pytest.approx([e.train_loss for e in on_cpu], rel=0.02)


def test_fine_tuning_is_resumed_and_built_on(fit, photos):
    with (
        patch.object(Learner, "end_epoch", side_effect=[None, KeyboardInterrupt]),
        pytest.raises(KeyboardInterrupt),
    ):
        fit(photos, epochs=3, out="run")
    run = fit(photos, epochs=3, out="run", resume=True)
    child = fit(photos, start_from=run, model=None, size=None, epochs=1)
    assert run.history[-1].epoch == 3
    assert child.metrics.accuracy > 0.9


def test_the_top_of_a_vgg_takes_any_size():
    for architecture in (
        Architecture(name="vgg-a", vgg=Vgg(top="classic")),
        Architecture(name="vgg11"),
    ):
        with SkipInit():
            backbone = build_backbone(architecture, Framing(64, 64))
        assert backbone.to(DEVICE).widths(()) == [4096]


def test_what_follows_a_run(fit, photos):
    run = fit(photos)
    answers = regraft.predict(run, photos / "test", plot="a.png", explain=True, progress=False)
    on_cpu = regraft.predict(run, photos / "test", device="cpu", progress=False)

    assert [a.confidence for a in answers] == pytest.approx([a.confidence for a in on_cpu], 1e-3)
    assert regraft.evaluate(run, photos, out="scored").accuracy == run.metrics.accuracy
    assert regraft.export(run, progress=False).difference < 1e-3
    assert regraft.embed(photos / "test", model=run, progress=False).embeddings.shape[0] == 9


def test_a_lack_of_memory_that_no_batch_size_helps_is_explained(fit, photos):
    state["room"] = 0
    with pytest.raises(regraft.RegraftError, match="too little memory for this model"):
        fit(photos)


def test_the_server_keeps_to_one_thread(fit, photos, monkeypatch):
    app, files = create_app(regraft.load(fit(photos)), None), list(photos.glob("test/*/*"))
    monkeypatch.setitem(state, "thread", None)
    with TestClient(app) as client, ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda f: client.post("/predict", files={"file": f.read_bytes()}), files)
        assert {reply.status_code for reply in replies} == {200}


def test_inspecting_and_comparing(fit, photos, tiny_resnet):
    checkup = regraft.inspect(photos, settings={"model.name": tiny_resnet, "input.size": 32})
    comparison = regraft.compare(photos, models=[tiny_resnet], size=32, progress=False)
    assert checkup.strong_suspects == 0
    assert comparison.models[0].accuracy > 0.9


@pytest.mark.parametrize("head", ["pooled", "patches"])
def test_every_pass_goes_on_when_memory_runs_out(fit, photos, tiny_resnet, events, head):
    state["room"] = 3
    run = fit(photos, epochs=1, settings={"head.kind": head})
    answers = regraft.predict(run, photos / "test", plot="a.png", explain=True, progress=False)

    assert run.metrics.accuracy > 0.9
    assert regraft.evaluate(run, photos).accuracy == run.metrics.accuracy
    assert len(answers) == 9
    assert speed_of(find_model(tiny_resnet), choose_device(), "training").seconds_per_pixel > 0
    assert any("Out of memory" in event.text for event in events if isinstance(event, Note))
    state["room"] = 0
    with pytest.raises(regraft.RegraftError, match="memory"):
        regraft.predict(run, photos / "test", progress=False)
