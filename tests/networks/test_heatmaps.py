import numpy as np
import pytest
import torch

import regraft
from regraft.networks.heatmaps import heat_maps


def patched(count, side, seed):
    """Noise with one red or blue patch. Gives pictures, labels and each patch's corner."""
    random, patch = np.random.default_rng(seed), side // 4
    images = (
        random.normal(120, 20, (count, side, side, 1))
        .repeat(3, axis=3)
        .clip(0, 255)
        .astype(np.uint8)
    )
    corners, labels = random.integers(side - patch, size=(count, 2)), np.arange(count) % 2
    for image, (y, x), label in zip(images, corners, labels, strict=True):
        image[y : y + patch, x : x + patch] = [(230, 30, 30), (30, 30, 230)][label]
    return images, labels, corners


def share_on_patch(run, side):
    images, labels, corners = patched(20, side, seed=1)
    maps = regraft.load(run, module=run.module).explain(images, labels)
    peaks = np.column_stack(np.unravel_index(maps.reshape(20, -1).argmax(1), (side, side)))
    return ((peaks >= corners) & (peaks < corners + side // 4)).all(1).mean()


@pytest.mark.parametrize("depth_weight", [0, 1])
@pytest.mark.slow
def test_the_default_transformer_looks_at_the_patch(default_weights, depth_weight):
    settings = {"probe.depth_weights": depth_weight}
    run = regraft.fit(patched(30, 112, seed=0)[:2], size=112, settings=settings, progress=False)
    assert share_on_patch(run, 112) >= 0.9


@pytest.mark.parametrize("depth_weight", [0, 1])
@pytest.mark.slow
def test_a_resnet_looks_at_the_patch(default_weights, depth_weight):
    data, settings = patched(30, 160, seed=0)[:2], {"probe.depth_weights": depth_weight}
    run = regraft.fit(data, model="resnet18.tv_in1k", size=160, settings=settings, progress=False)
    assert share_on_patch(run, 160) >= 0.9


@pytest.mark.parametrize("one_logit", [False, True])
def test_the_users_own_network_looks_at_the_patch(fit, one_logit):
    nn = torch.nn
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(3, 16, 5, 2, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    run = fit(
        patched(40, 64, seed=0)[:2], model=module, size=64, settings={"head.one_logit": one_logit}
    )
    assert share_on_patch(run, 64) >= 0.9


@pytest.mark.parametrize(
    "name",
    [
        "test_resnet",
        "test_convnext",
        "test_vit2",
        pytest.param("vgg-a", marks=pytest.mark.slow),
        "test_byobnet",
    ],
)
def test_every_family_has_a_map(fit, name):
    images, labels, _ = patched(8, 64, seed=0)
    run = fit(
        (images, labels),
        model=name,
        size=64,
        recipe="probe",
        unknown_rate=0,
        settings={"model.pretrained": False, "probe.folds": 2, "probe.depth_weights": 0},
    )
    maps = heat_maps(run.model, torch.from_numpy(images[:2]).permute(0, 3, 1, 2), torch.arange(2))

    assert maps.shape == (2, 64, 64)
    assert (maps.amin((1, 2)).tolist(), maps.amax((1, 2)).tolist()) == (
        [0, 0],
        pytest.approx([1, 1], abs=0.01),
    )
