"""Features in int8: when they are used, and that nothing which is reported rests on them."""

from functools import partial

import numpy as np
import pytest
import timm
import torch

import regraft
from pictures import picture, thing
from regraft.images.framing import Framing
from regraft.networks.backbone import Backbone
from regraft.planning import speeds
from regraft.planning.speeds import Speed
from regraft.runtime import devices
from regraft.runtime.frozen import frozen_copy

COLOURS = "red", "green"


@pytest.fixture
def int8_takes(monkeypatch):
    """A processor without bf16, on which int8 takes this share of the time."""
    monkeypatch.setattr(devices, "_fastest_precision", lambda where: "fp32")

    def set_share(share):
        def measure(entry, architecture, device, use, side, layers):
            return Speed(2e-5 * (share if use == "int8" else 1), 2)

        monkeypatch.setattr(speeds, "_measure", measure)

    set_share(0.6)
    return set_share


@pytest.fixture
def fit(plain_vit, int8_takes):
    def run(data, settings=None, **options):
        settings = {"data.guess_groups": False, "data.near_duplicates": False} | (settings or {})
        options = {"model": plain_vit, "size": 32, "recipe": "probe", "device": "cpu"} | options
        return regraft.fit(data, settings=settings, progress=False, **options)

    return run


def coloured(count, first):
    labels = np.arange(count) % 2
    images = [np.asarray(picture(COLOURS[label], first + n)) for n, label in enumerate(labels)]
    return np.stack(images), labels


def varied(count=300):
    return {"train": coloured(count, 0), "test": coloured(12, 1000)}


def frozen_pair(**options):
    torch.manual_seed(0)
    net = timm.create_model("test_vit", img_size=64, num_classes=0, **options)
    for parameter in net.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter)
    freeze = partial(frozen_copy, Backbone(net, "test_vit", Framing(64, 64)))
    device = devices.choose_device("cpu", "fp32")
    return freeze(device), freeze(device, int8=True)


@pytest.mark.parametrize("options", [{}, {"init_values": 0.5}, {"qkv_bias": False}])
def test_rounded_blocks_agree_with_timms_and_ignore_the_rest_of_the_batch(options):
    exact, rounded = frozen_pair(**options)
    images, taps = torch.randn(5, 3, 64, 64), exact.default_taps
    louder = torch.cat([images[:1], 9 * images[1:]])
    theirs, ours = (torch.cat(net(images, taps), 1) for net in (exact, rounded))

    assert 0 < (ours - theirs).norm() < 0.03 * theirs.norm()
    assert torch.equal(torch.cat(rounded(louder, taps), 1)[0], ours[0])


@pytest.mark.parametrize("options", [{"qk_norm": True}, {"act_layer": "quick_gelu"}])
def test_unusual_blocks_are_not_rounded(options):
    exact, rounded = frozen_pair(**options)
    images = torch.randn(2, 3, 64, 64)
    assert torch.equal(exact(images)[0], rounded(images)[0])


def test_the_reported_scores_are_what_predict_gives_and_the_run_replays(fit):
    data = varied()
    run = fit(data)
    replay = regraft.fit(data, recipe=run, device="cpu", progress=False)
    exact = fit(data, {"precision": "fp32"})
    reported = np.load(run.folder / "scores.npz")["logits"]
    with torch.no_grad():
        pixels = [run.model.spec.framing.apply(picture) for picture in _pictures(data)]
        logits = run.model(torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2))

    assert (run.recipe.int8_features, exact.recipe.int8_features) == (True, None)
    assert run.metrics.accuracy == 1
    np.testing.assert_allclose(reported, logits, atol=2e-3)
    files = [(each.folder / "model.safetensors").read_bytes() for each in (run, replay, exact)]
    assert files[0] == files[1] != files[2]


def _pictures(data):
    return [picture(COLOURS[label], 1000 + n) for n, label in enumerate(data["test"][1])]


@pytest.mark.parametrize(("settings", "budget"), [({}, 600), ({"int8_features": True}, None)])
def test_images_that_differ_little_are_not_rounded(fit, settings, budget):
    random, scene = np.random.default_rng(0), np.asarray(thing(0)) // 2

    def alike(count):
        images = scene + random.integers(0, 2, (count, *scene.shape), np.uint8)
        return images, np.arange(count) % 2

    data = {"train": alike(300), "test": alike(12)}
    assert not fit(data, settings, budget=budget).recipe.int8_features


def test_a_patch_head_is_never_solved_on_rounded_features(fit):
    run = fit(varied(40), {"head.kind": "patches", "int8_features": True})
    assert not run.recipe.int8_features


@pytest.mark.parametrize(
    ("images", "share", "options"),
    [(40, 0.6, {}), (300, 0.95, {}), (300, 0.6, {"size": 16}), (300, 0.6, {"budget": 10})],
)
def test_rounding_must_save_time(fit, int8_takes, images, share, options):
    int8_takes(share)
    assert not fit(varied(images), **options).recipe.int8_features
