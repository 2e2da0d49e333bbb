import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import regraft
from pictures import picture, write_splits
from regraft.errors import InputError, Interrupted
from regraft.events import Epoch, Progress, RunningLoss, listening
from regraft.recipe.schema import Augment, Head, Probe, Recipe, Train

EVERYTHING = Recipe(
    head=Head(dropout=0.2),
    augment=Augment(mirror=True, crop_area=(0.5, 1), rotate=10, hue=0.02, mixup=0.2),
    stages=[
        Train(epochs=1, layers="head", batch_size=8, lr=0.01),
        Train(epochs=3, batch_size=4, accumulate=2, ema=0.9, schedule="cosine", clip=1, lr=1e-3),
    ],
)


def weights(folder, name="model.safetensors"):
    return safetensors.torch.load_file(Path(folder, name))


def assert_identical(a, b):
    assert (Path(a) / "model.safetensors").read_bytes() == (
        Path(b) / "model.safetensors"
    ).read_bytes()
    assert (Path(a) / "history.jsonl").read_text() == (Path(b) / "history.jsonl").read_text()


def training(**stage):
    return Recipe(stages=[Train(**{"epochs": 2, "batch_size": 10, "lr": 1e-3, **stage})])


def test_frozen_layers_keep_their_weights_and_statistics(fit, photos, tiny_resnet):
    run = fit(photos, recipe=training(layers="layer4"))
    published = weights(tiny_resnet)

    moved = {
        name.split(".")[0]
        for name, value in run.model.backbone.net.state_dict().items()
        if not torch.equal(value, published[name])
    }
    assert moved == {"layer4"}
    assert run.model.spec.architecture.tuned


def test_batch_norm_statistics_can_stay_while_its_weights_train(fit, photos, tiny_resnet):
    trained, published = (
        fit(photos, recipe=training(batch_norm="frozen")).model.backbone.net.bn1,
        weights(tiny_resnet),
    )
    assert torch.equal(trained.running_mean, published["bn1.running_mean"])
    assert not torch.equal(trained.bias, published["bn1.bias"])


@pytest.mark.parametrize("change", [{}, {"ema": 0.9}, {"epochs": 3, "stop_loss": 1000}])
def test_precise_batch_norm_describes_plain_images_in_trained_layers(fit, tiny_resnet, change):
    images = np.random.default_rng(0).integers(256, size=(60, 32, 32, 3), dtype=np.uint8)
    parts = {"train": images[:40], "val": images[40:50], "test": images[50:]}
    data = {split: (part, np.arange(len(part)) % 2) for split, part in parts.items()}
    stage = Train(epochs=1, batch_size=16, batch_norm="precise", layers=("conv1", "bn1"))
    augment = Augment(rotate=30, brightness=0.5)
    recipe = Recipe(
        precision="fp32", augment=augment, stages=[stage.changed(keep="last", **change)]
    )
    model = fit(data, recipe=recipe).model
    net, pixels = model.backbone.net, torch.from_numpy(images[:40]).permute(0, 3, 1, 2)

    first = net.conv1[0](model.normalise(pixels)).mean((0, 2, 3))
    assert torch.allclose(net.conv1[1].running_mean, first, atol=1e-4)
    untrained = weights(tiny_resnet)["layer1.0.bn1.running_mean"]
    assert torch.equal(net.layer1[0].bn1.running_mean, untrained)


def test_training_starts_from_the_probes_logits(fit, photos, events):
    stages = [Probe(), Train(epochs=1, layers="head", batch_size=60, log_every=1)]
    run = fit(photos, recipe=Recipe(precision="fp32", stages=stages))

    (first_step,) = (event for event in events if isinstance(event, RunningLoss))
    assert first_step.loss == pytest.approx(run.history[0].train_loss, rel=1e-2)


def test_a_probe_that_is_not_beaten_stays_and_learns_from_every_training_image(
    fit, photos, finished_run
):
    run = fit(photos, epochs=1, settings={"train.lr": 1e-3})
    assert run.model.spec.architecture.tuned is False
    assert torch.equal(run.model.head.last.weight, finished_run.model.head.last.weight)


def test_accumulated_batches_make_the_step_of_one_large_batch(fit, photos):
    recipes = (
        training(layers="head", keep="last", batch_size=size, accumulate=24 // size)
        for size in (24, 8)
    )
    large, small = (fit(photos, recipe=recipe.changed(precision="fp32")) for recipe in recipes)
    assert torch.allclose(large.model.head.last.weight, small.model.head.last.weight, atol=1e-5)


def test_the_best_epoch_is_kept_and_every_nth_can_be_used(fit, photos):
    recipe = training(epochs=4, keep_every=1, optimizer="sgd", lr=0.3).changed(
        calibrate=False, metric="loss", decisions={"unknown_rate": 0}
    )
    run = fit(photos, recipe=recipe)
    best = min(run.history, key=lambda epoch: epoch.validation_loss).epoch

    snapshot = run.folder / "checkpoints" / f"stage-0-epoch-{best}.safetensors"
    assert snapshot.read_bytes() == (run.folder / "model.safetensors").read_bytes()
    assert len(list(snapshot.parent.iterdir())) == 4


def test_the_moving_average_lags_behind(fit, photos, tiny_resnet):
    start = weights(tiny_resnet)["bn1.bias"]
    plain, averaged = (fit(photos, recipe=training(keep="last", ema=ema)) for ema in (None, 0.99))
    distances = [(run.model.backbone.net.bn1.bias - start).norm() for run in (averaged, plain)]
    assert 0 < distances[0] < distances[1]


@pytest.mark.parametrize(("stop", "epochs"), [({"stop_loss": 100}, 1), ({"patience": 2}, 3)])
def test_stopping_early(fit, photos, stop, epochs):
    assert (
        len(fit(photos, recipe=training(epochs=9, layers="head", lr=1e-30, **stop)).history)
        == epochs
    )


def test_a_last_batch_of_one_image_does_not_break_batch_norm(fit, photos):
    assert fit(photos, recipe=training(batch_size=59, keep="last")).metrics.images == 18


def test_an_exploding_loss_stops_with_the_cause_and_saves_nothing_bad(fit, photos):
    with pytest.raises(regraft.RegraftError, match=r"diverged.*learning rate"):
        fit(photos, out="run", recipe=training(optimizer="sgd", lr=1e9, checkpoint_seconds=0))

    saved = torch.load("run/checkpoints/last.pt")["learner"]["model"]
    assert all(value.isfinite().all() for value in saved.values())
    assert not Path("run/model.safetensors").exists()


def test_a_found_rate_is_written_down_and_learns(fit, photos):
    run = fit(photos, recipe=training(lr="find", epochs=4))
    rates, losses = np.loadtxt(run.folder / "rate-test.csv", delimiter=",", skiprows=6).T
    assert run.recipe.stages[0].lr == pytest.approx(rates[losses.argmin()] / 10, rel=0.4)
    assert run.history[-1].train_loss < run.history[0].train_loss / 2


def test_replaying_a_recipe_repeats_the_run_and_a_seed_changes_it(fit, photos):
    first = fit(photos, recipe=EVERYTHING)
    replay = regraft.fit(photos, recipe=first.folder / "recipe.toml", device="cpu", progress=False)

    assert_identical(first, replay)
    assert fit(photos, recipe=EVERYTHING, seed=1).history != first.history


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGTERM, Interrupted), (signal.SIGINT, KeyboardInterrupt)]
)
def test_a_signal_saves_mid_epoch_and_resuming_gives_identical_weights(
    fit, photos, events, number, raised
):
    def interrupt(event):
        if event == Progress("Training", 10, 21):
            signal.raise_signal(number)

    whole = fit(photos, recipe=EVERYTHING)
    with listening(interrupt), pytest.raises(raised, match="resume=True"):
        fit(photos, out="run", recipe=EVERYTHING)
    events.clear()
    resumed = fit(photos, out="run", recipe=EVERYTHING, resume=True)

    assert_identical(whole, resumed)
    assert [(e.stage, e.epoch) for e in events if isinstance(e, Epoch)] == [(1, 2), (1, 3)]


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_with_identical_weights(fit, photos):
    whole = fit(photos, recipe=EVERYTHING, epochs=5, settings={"train.checkpoint_seconds": 0})
    command = [
        sys.executable,
        "-m",
        "regraft",
        "fit",
        photos,
        "--recipe",
        whole.folder,
        "--device",
        "cpu",
    ]
    command += ["--out", "run", "--resume"]

    moments, checkpoint, kills = random.Random(0), Path("run/checkpoints/last.pt"), 0
    for _ in range(2):
        started = time.time()
        with subprocess.Popen(command) as process:
            while process.poll() is None and not (
                checkpoint.exists() and checkpoint.stat().st_mtime > started
            ):
                time.sleep(0.01)
            time.sleep(moments.uniform(0, 0.2))
            process.kill()
        kills += not Path("run/metrics.json").exists()
    subprocess.run(command, check=True)

    assert kills
    assert_identical(whole, "run")
    assert not list(Path("run").rglob("*.partial"))


def test_resume_refuses_other_data_or_settings_and_leaves_a_finished_run_alone(fit, tmp_path):
    data = write_splits(tmp_path, train=4, test=2)
    written = (fit(data, out="run", resume=True).folder / "model.safetensors").stat().st_mtime_ns

    assert regraft.fit(data, out="run", resume=True, progress=False).metrics.images == 6
    assert Path("run/model.safetensors").stat().st_mtime_ns == written
    with pytest.raises(InputError, match=r"other settings \(seed\)"):
        fit(data, out="run", resume=True, seed=5)
    picture("red", 77).save(data / "train" / "red" / "red0.png")
    with pytest.raises(InputError, match="1 new or changed"):
        fit(data, out="run", resume=True)
