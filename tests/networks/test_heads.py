"""Position and patch heads, through everything that a model goes through."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import regraft
from pictures import placed, specked
from regraft.errors import InputError
from regraft.images.framing import Framing
from regraft.networks.head import strongest_responses
from regraft.networks.readout import Readout, patches_shape, position_shape
from regraft.networks.tiles import Tiling
from regraft.probing import patches
from regraft.probing.patches import _with_sparse_gradient

POSITION = {"head.kind": "position", "model.depth": 3, "data.guess_groups": False}
PATCHES = POSITION | {"head.kind": "patches"}
PLACES = {"train": placed(80, 0), "test": placed(40, 1)}
SPECKS = {"train": specked(120, 0)[:2], "test": specked(40, 1)[:2]}


@pytest.fixture(scope="module")
def runs(fit, tmp_path_factory):
    return {
        "position": fit(PLACES, size=64, settings=POSITION, out=tmp_path_factory.mktemp("run")),
        "patches": fit(SPECKS, size=128, settings=PATCHES, out=tmp_path_factory.mktemp("run")),
    }


def probabilities(model, images):
    predictor = regraft.load(model)
    return np.array(
        [[p.probabilities[c] for c in predictor.classes] for p in predictor.predict(images)]
    )


@pytest.mark.parametrize(("kind", "data"), [("position", PLACES), ("patches", SPECKS)])
def test_it_learns_and_its_file_and_exports_agree(runs, kind, data):
    run, (images, labels) = runs[kind], data["test"]
    saved = probabilities(run, images)
    exported = regraft.export(run, out="a.onnx", progress=False)

    assert (saved.argmax(1) == labels).mean() == run.metrics.accuracy >= 0.95
    assert probabilities(exported.path, images) == pytest.approx(saved, abs=1e-3)
    with pytest.raises(InputError, match="stock model"):
        regraft.export(run, out="a.pth", progress=False)


@pytest.mark.parametrize(
    ("settings", "data"),  # among 120 images, one changed answer is more than int8 may lose
    [
        (POSITION, PLACES),
        (PATCHES, SPECKS | {"train": specked(400, 0)[:2]}),
    ],
)
@pytest.mark.slow
def test_int8_is_for_the_backbone_and_keeps_the_predictions(default_weights, fit, settings, data):
    random = np.random.default_rng(0)  # rounding would stand out in images without any grain
    data = {
        split: ((x + random.normal(0, 12, x.shape)).clip(0, 255).astype(np.uint8), y)
        for split, (x, y) in data.items()
    }
    images, labels = data["test"]
    run = fit(data, model="resnet18.tv_in1k", size=images.shape[1], settings=settings)
    small = regraft.export(run, int8=True, progress=False)

    assert small.int8.int8.bytes < small.int8.fp32.bytes / 2
    assert (probabilities(small.path, images).argmax(1) == labels).mean() >= 0.95


def test_a_patch_head_finds_what_pooling_misses(fit, runs):
    pooled = fit(SPECKS, size=128, settings={"probe.depth_weights": 0, "data.guess_groups": False})
    assert runs["patches"].metrics.loss < pooled.metrics.loss / 2


def test_heat_maps_show_the_speck_and_the_place(runs):
    def peaks(run, images, labels):
        maps = regraft.load(run).explain(images, labels)
        return np.column_stack(
            np.unravel_index(maps.reshape(len(maps), -1).argmax(1), maps.shape[1:])
        )

    images, labels, corners = (part[1::2] for part in specked(40, 1))
    assert (abs(peaks(runs["patches"], images, labels) - corners - 3).max(1) <= 24).mean() >= 0.9

    images, labels = PLACES["test"]
    centres = np.column_stack(np.divmod(labels, 2)) * 16 + 24
    assert np.median(abs(peaks(runs["position"], images, labels) - centres).max(1)) <= 12


@pytest.mark.parametrize(("kind", "data"), [("position", PLACES), ("patches", SPECKS)])
@pytest.mark.slow
def test_it_replays_and_is_trained_further(runs, kind, data):
    replay = regraft.fit(data, recipe=runs[kind], device="cpu", progress=False)
    child = regraft.fit(data, start_from=runs[kind], epochs=1, device="cpu", progress=False)

    files = [(run.folder / "model.safetensors").read_bytes() for run in (replay, runs[kind])]
    assert files[0] == files[1]
    assert child.model.spec.architecture.readout == replay.model.spec.architecture.readout
    assert child.metrics.accuracy >= 0.9


@pytest.mark.slow
def test_patches_out_of_fold_find_no_pattern_in_random_labels(fit, monkeypatch):
    monkeypatch.setattr(patches, "_FEWEST_STEPS", 80)
    images, labels, _ = specked(120, 2)
    shuffled = np.random.default_rng(0).permutation(labels)
    real, random = (
        fit((images, y), size=128, settings=PATCHES).metrics for y in (labels, shuffled)
    )

    assert (real.role, real.images) == ("out of fold", 120)
    assert real.accuracy >= 0.8
    assert random.accuracy_interval[0] < 0.5 < random.accuracy_interval[1]


@pytest.mark.slow
def test_patches_that_do_not_fit_in_memory_give_the_same_head(fit, runs, monkeypatch):
    monkeypatch.setattr(patches, "_MOST_VALUES", 0)
    streamed, images = fit(SPECKS, size=128, settings=PATCHES), SPECKS["test"][0]
    assert probabilities(streamed, images) == pytest.approx(
        probabilities(runs["patches"], images), abs=0.02
    )


def test_a_streamed_position_head_learns(fit, monkeypatch):
    monkeypatch.setattr("regraft.probing.probe.MOST_VALUES", 400_000)
    data = {"train": placed(300, 0, 32), "test": placed(40, 1, 32)}
    run = fit(data, size=48, settings=POSITION)

    assert run.model.head.width * 300 > 400_000
    assert run.metrics.accuracy >= 0.95


@pytest.mark.parametrize("settings", [POSITION, PATCHES], ids=["position", "patches"])
@pytest.mark.slow
def test_several_labels_and_one_logit(fit, settings, monkeypatch):
    monkeypatch.setattr(patches, "_FEWEST_STEPS", 80)
    images, labels, _ = specked(120, 0, 64)
    is_bright = images.mean((1, 2, 3)) > np.median(images.mean((1, 2, 3)))
    if settings is POSITION:
        images, places = placed(120, 0)
        labels, is_bright = places % 2, places > 1

    several = fit((images, np.column_stack([labels, is_bright]) > 0), size=64, settings=settings)
    one = fit((images, labels), size=64, settings=settings | {"head.one_logit": True})
    assert several.metrics.mean_average_precision > 0.8
    assert (one.model.spec.outputs, one.metrics.accuracy > 0.9) == (1, True)


@pytest.mark.slow
def test_a_transformer_takes_a_large_image_in_tiles(fit, monkeypatch):
    monkeypatch.setattr("regraft.networks.build.TILE_SIDE", 64)
    monkeypatch.setattr(patches, "_FEWEST_STEPS", 80)
    settings = PATCHES | {"model.pretrained": False, "model.depth": 1}
    run = fit(
        SPECKS, model="vit_tiny_patch16_224", size="128x150", recipe="probe", settings=settings
    )
    images = SPECKS["test"][0]
    exported = regraft.export(run, progress=False)

    assert (run.model.backbone.tiling.rows, run.model.backbone.tiling.columns) == (2, 3)
    assert run.metrics.accuracy >= 0.75
    assert probabilities(exported.path, images) == pytest.approx(
        probabilities(run, images), abs=1e-3
    )
    framed = np.stack([run.model.spec.framing(image) for image in images[:2]])
    assert regraft.load(run).explain(framed, np.array([1, 1])).shape == (2, 128, 150)


@given(st.integers(8, 200), st.integers(8, 200), st.sampled_from([4, 14]), st.integers(2, 9))
def test_tiles_cover_the_image_once_and_join_again(height, width, patch, patches_a_side):
    tiling = Tiling.of(Framing(height, width), patch, patch * patches_a_side)
    images = torch.arange(2.0 * height * width).view(2, 1, height, width) + 1
    tiles = tiling.cut(images)

    assert all(side % patch == 0 and side <= patch * patches_a_side for side in tiles.shape[2:])
    assert tiles.count_nonzero() == images.numel()
    assert torch.equal(tiling.joined(tiles)[:, :, :height, :width], images)


def test_a_readout_whitens_and_keeps_the_unusual_patch():
    torch.manual_seed(0)
    found = (torch.randn(4, 20, 20, 6) @ torch.randn(6, 6) + 5).permute(0, 3, 1, 2)
    readout = Readout(patches_shape(6, 20, 20, classes=2))
    of_position = Readout(position_shape(6, 8, 8, classes=2))
    for one in (readout, of_position):
        one.fit(one.places(found).flatten(0, 2))
    damped, covariance = (r.whitened(found).flatten(0, 2).T.cov() for r in (readout, of_position))
    found[0, :, 7, 9] += 50

    assert torch.allclose(covariance, covariance.diag().diag(), atol=0.01)
    assert 0.9 < covariance.diag().median() < 1.01
    assert torch.allclose(damped, damped.diag().diag(), atol=0.01)
    assert damped.diag().min() < damped.diag().max() / 10  # faint axes stay faint
    assert torch.equal(readout(found)[0, :6], readout.whitened(found)[0, 7, 9])


@given(st.integers(2, 64), st.integers(2, 64))
def test_heads_for_a_thousand_classes_stay_small(rows, columns):
    position, patch = (
        shape(1536, rows, columns, 1000) for shape in (position_shape, patches_shape)
    )
    width = Readout(position)(torch.zeros(1, 1536, rows, columns)).shape[1]
    assert 4 * 1000 * width <= 5e6
    assert 4 * patch.detectors * (patch.channels + 1000) <= 1e6


def test_a_network_without_inner_maps_or_stages_says_so(fit, photos):
    with pytest.raises(InputError, match="needs the inner feature maps"):
        fit(photos, model="vgg-a", settings={"head.kind": "patches"})
    with pytest.raises(InputError, match="cannot be cut"):
        fit(photos, settings={"model.depth": 7})


def test_another_size_from_a_trained_position_head_solves_it_again(fit):
    parent = fit(PLACES, size=32, recipe="small-cnn", epochs=1, settings=POSITION)
    child = regraft.fit(PLACES, start_from=parent, size=48, device="cpu", progress=False)

    assert [stage.kind for stage in child.recipe.stages] == ["probe", "train"]
    assert child.metrics.accuracy >= 0.95


def test_the_sparse_gradient_of_detectors_is_the_dense_one():
    torch.manual_seed(0)
    features, bias = torch.randn(5, 20 * 8), torch.randn(6)
    weight = torch.randn(8, 6, requires_grad=True)
    dense, sparse = (
        torch.autograd.grad(respond(features, weight, bias, 3).square().sum(), weight)[0]
        for respond in (strongest_responses, _with_sparse_gradient)
    )
    torch.testing.assert_close(sparse, dense, atol=1e-4, rtol=1e-4)
