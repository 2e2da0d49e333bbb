import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pictures import picture
from regraft.scoring.drift import UnknownCount
from regraft.scoring.novelty import Detector, roughness
from regraft.scoring.novelty_fitting import fit_detector
from regraft.scoring.novelty_thresholds import most_roughness, threshold_for


def near_a_plane(count, seed, width=60):
    """Three strong directions, and a little noise in all."""
    plane, draw = np.random.default_rng(0).normal(size=(3, width)), np.random.default_rng(seed)
    return np.float32(
        5 + draw.normal(size=(count, 3)) @ plane + draw.normal(0, 0.1, (count, width))
    )


def test_the_distance_is_that_of_probabilistic_pca():
    training, new = near_a_plane(600, 1), np.float32(near_a_plane(50, 2) + np.eye(50, 60))
    unit, others = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (training, new))
    variances, axes = np.linalg.eigh(np.cov(unit.T))
    variances = variances.clip(variances[-20])
    expected = np.linalg.norm((others - unit.mean(0)) @ axes / np.sqrt(variances), axis=1)

    ratios = fit_detector(training, [60]).distances(new)[:, 0] / expected
    assert ratios == pytest.approx(ratios.mean(), rel=0.05)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(1, 40), st.integers(0, 9))
def test_numpy_and_torch_agree_and_each_part_stands_alone(widths, count, seed):
    draw = np.random.default_rng(seed)
    training, new = (np.float32(draw.normal(size=(n, sum(widths)))) for n in (count, 5))
    detector, first = fit_detector(training, widths), slice(widths[0])
    distances = detector.distances(new)

    on_torch = Detector(*map(torch.tensor, detector)).distances(torch.tensor(new))
    alone = fit_detector(training[:, first], widths[:1]).distances(3 * new[:, first])
    assert on_torch.numpy() == pytest.approx(distances, abs=2e-3)
    assert alone[:, 0] == pytest.approx(distances[:, 0], abs=2e-3)


@pytest.mark.parametrize("rate", [0.005, 0.05])
@pytest.mark.parametrize(("groups", "size"), [(8, 1), (30, 1), (30, 20), (150, 1), (2000, 1)])
def test_new_images_exceed_the_threshold_at_the_rate_or_less(groups, size, rate):
    draw, numbers = np.random.default_rng(0), np.arange(groups).repeat(size)
    new = np.sort(draw.lognormal(0, 0.2, 200_000))
    thresholds = [
        threshold_for(draw.lognormal(0, 0.2, groups)[numbers], 0 * numbers, numbers, rate)
        for _ in range(400)
    ]
    reached = 1 - new.searchsorted(thresholds).mean() / len(new)

    assert reached <= 1.15 * rate
    assert reached > (0.8 if groups == 2000 else 0.05) * rate


@given(st.integers(60, 400), st.integers(1, 3), st.integers(0, 99))
def test_a_few_strays_do_not_raise_the_threshold(count, strays, seed):
    scores = np.append(np.random.default_rng(seed).lognormal(0, 0.1, count), [3.0] * strays)
    groups = np.arange(len(scores))
    assert scores[:count].mean() < threshold_for(scores, 0 * groups, groups, 0.005) < 1.7


def test_a_rare_class_does_not_get_every_unknown_image():
    draw, labels = np.random.default_rng(0), np.repeat([0, 1], [1980, 20])
    scores = draw.lognormal(labels, 0.1)
    threshold = threshold_for(scores, labels, np.arange(2000), 0.005)
    assert np.count_nonzero(scores > threshold) == 0


def test_a_tiny_class_does_not_raise_the_threshold():
    scores = np.append(np.random.default_rng(0).lognormal(0, 0.1, 150), [1.35, 1.4, 1.45])
    labels, groups = np.repeat([0, 1], [150, 3]), np.arange(153)
    alone = threshold_for(scores[:150], labels[:150], groups[:150], 0.005)
    assert threshold_for(scores, labels, groups, 0.005) == alone < 1.45


def test_one_of_the_few_things_of_a_rare_class_is_no_stray():
    groups, labels = np.arange(600) // 6, np.repeat([0, 1], [570, 30])
    scores = np.random.default_rng(0).lognormal(0, 0.05, 600) + (groups == 99)
    assert threshold_for(scores, labels, groups, 0.005) == scores.max()
    assert threshold_for(scores, 0 * labels, groups, 0.005) < 1.3


def test_flat_frames_and_noise_are_rough_and_photos_are_not():
    draw = np.random.default_rng(0)
    photos = np.stack([picture("grey", seed) for seed in range(50)])
    frames = [0 * photos[0], 0 * photos[0] + 255, draw.integers(0, 256, photos[0].shape)]
    nchw = np.float32(frames).transpose(0, 3, 1, 2)
    usual, found = roughness(np.float32(photos).transpose(0, 3, 1, 2)), roughness(nchw)

    assert found == pytest.approx(1, abs=0.1)
    assert roughness(np.pad(nchw, [(0, 0), (0, 0), (8, 8), (0, 30)])) == pytest.approx(found, 1e-3)

    with_blanks, one_class = np.append(usual, [1, 1]), np.zeros(52, int)
    assert usual.max() < most_roughness(with_blanks, one_class, 0.005) < found.min()
    assert most_roughness(with_blanks, np.repeat([0, 1], [50, 2]), 0.005) > found.max()


@pytest.mark.parametrize(
    ("unknown", "images", "drifted"),
    [(1, 1, False), (3, 3, True), (3, 200, False), (20, 200, True), (200, 10_000, False)],
)
def test_drift_is_far_more_unknown_images_than_chance_explains(unknown, images, drifted):
    assert UnknownCount(0.005, images, unknown).has_drifted == drifted
