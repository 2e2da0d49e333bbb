"""Augmentation, schedules and parameter groups, against torch's and torchvision's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as tv

from pictures import picture
from regraft.images.framing import Framing
from regraft.recipe.schema import Augment, Train
from regraft.training.augment import DRAW, augment, draws_for
from regraft.training.loader import batches
from regraft.training.optimizers import build_optimizer, lr_factor

FRAMING = Framing(40, 48)
IMAGE = torch.from_numpy(np.array(picture("red", 0))).permute(2, 0, 1)


AT_THE_LIMIT = np.full(DRAW.itemsize // 8, 0.99999).view(DRAW)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"pad_crop": 4}, lambda x: tv.pad(x, 4)[:, 8:, 8:]),
        ({"rotate": 20}, lambda x: tv.rotate(x, 20, tv.InterpolationMode.BILINEAR)),
        ({"shear": 10}, lambda x: tv.affine(x, 0, [0, 0], 1, 10, tv.InterpolationMode.BILINEAR)),
        (
            {"scale": (1, 1.2)},
            lambda x: tv.affine(x, 0, [0, 0], 1.2, 0, tv.InterpolationMode.BILINEAR),
        ),
        ({"brightness": 0.1}, lambda x: tv.adjust_brightness(x, 1.1)),
        ({"contrast": 0.2}, lambda x: tv.adjust_contrast(x, 1.2)),
        ({"saturation": 0.2}, lambda x: tv.adjust_saturation(x, 1.2)),
    ],
)
def test_each_change_equals_torchvisions(settings, expected):
    ours = augment(IMAGE[None], Augment(**settings), FRAMING, AT_THE_LIMIT)[0]
    assert (ours - 255 * expected(IMAGE / 255)).abs().max() < 0.5


def test_each_image_gets_its_own_draw():
    mirrored = augment(
        IMAGE.expand(40, -1, -1, -1),
        Augment(mirror=True),
        FRAMING,
        draws_for(40, np.random.default_rng(0)),
    )
    same = sum(torch.equal(image, IMAGE) for image in mirrored)
    assert 10 < same < 30
    assert same + sum(torch.equal(image, IMAGE.flip(2)) for image in mirrored) == 40


def test_random_crops_stay_inside_the_picture_and_hue_spares_grey():
    grey = torch.full((50, 3, 46, 55), 200, dtype=torch.uint8)
    crops = augment(
        grey, Augment(crop_area=(0.1, 1), hue=0.5), FRAMING, draws_for(50, np.random.default_rng(0))
    )
    assert crops.shape == (50, 3, 40, 48)
    assert (crops[..., 2:-2, 2:-2] - 200).abs().max() < 0.5


@pytest.mark.parametrize("schedule", ["cosine", "one-cycle"])
def test_schedules_equal_torchs(schedule):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    schedulers = torch.optim.lr_scheduler
    theirs = (
        schedulers.CosineAnnealingLR(optimizer, 50)
        if schedule == "cosine"
        else schedulers.OneCycleLR(optimizer, 1, total_steps=50, cycle_momentum=False)
    )
    for step in range(50):
        assert lr_factor(Train(schedule=schedule), step, 50) == pytest.approx(
            theirs.get_last_lr()[0]
        )
        optimizer.step()
        theirs.step()


def test_warm_up_climbs_to_the_peak():
    assert [lr_factor(Train(warmup=0.4), step, 10) for step in range(5)] == [
        0.25,
        0.5,
        0.75,
        1,
        1,
    ]


def test_layer_decay_and_named_rates_reach_the_optimiser(finished_run):
    model = finished_run.model
    optimizer = build_optimizer(
        model, Train(layer_decay=0.5, rates={"head": 7}, weight_decay=0.1), 1.0
    )
    group_of = {p: group for group in optimizer.param_groups for p in group["params"]}
    net = model.backbone.net

    assert group_of[model.head.last.weight]["lr"] == 7
    assert (
        group_of[net.layer4[0].conv1.weight]["lr"] == 2 * group_of[net.layer3[0].conv1.weight]["lr"]
    )
    assert [group_of[p]["weight_decay"] for p in model.head.last.parameters()] == [0.1, 0]


@given(st.integers(2, 200), st.integers(2, 50))
def test_batches_cover_every_row_and_none_is_a_single_image(count, size):
    parts = [range(count)[place] for place in batches(count, size)]
    assert [row for part in parts for row in part] == list(range(count))
    assert all(2 <= len(part) <= size + 1 for part in parts)
