"""Fitting on arrays, Datasets, the user's own module, groups, imbalance and several labels."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torchvision import transforms

import regraft
from pictures import picture, write_classes
from regraft.data.catalog import Catalog
from regraft.errors import InputError


def arrays(count, first_seed=0):
    colours = ["red", "blue"] * count
    return np.stack([picture(c, first_seed + i) for i, c in enumerate(colours)]), colours


def test_arrays_alone_or_by_split(fit):
    assert fit(arrays(8)).metrics.images == 16
    images, labels = arrays(8)
    tensors = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    metrics = fit({"train": (tensors, labels), "test": arrays(3, 100)}).metrics
    assert (metrics.split, metrics.images, metrics.accuracy) == ("test", 6, 1)


@pytest.mark.parametrize("kept_bytes", [0, 10**9])
def test_a_dataset_gives_the_model_that_its_folder_does(
    fit, photos, finished_run, monkeypatch, kept_bytes
):
    monkeypatch.setattr("regraft.data.sources.memory._KEPT_BYTES", kept_bytes)
    data = {
        s: torchvision.datasets.ImageFolder(photos / s, transforms.ToTensor())
        for s in ("train", "test")
    }
    run = fit(data)

    assert run.metrics.classes == ("blue", "green", "red")
    assert torch.equal(run.model.head.last.weight, finished_run.model.head.last.weight)


@pytest.mark.parametrize(
    ("last", "reason"),
    [(transforms.Normalize(0.5, 0.2), "normalised already"), (transforms.RandomCrop(20), "random")],
)
def test_a_dataset_with_training_transforms_is_refused_with_the_reason(fit, photos, last, reason):
    dataset = torchvision.datasets.ImageFolder(
        photos / "train", transforms.Compose([transforms.ToTensor(), last])
    )
    with pytest.raises(InputError, match=reason):
        fit(dataset)


def test_the_users_own_module_gets_a_new_head_and_is_left_unchanged(fit, photos):
    nn = torch.nn
    module = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 99),
        nn.LogSoftmax(1),
    )
    before = module[0].weight.clone()

    run = fit(photos, model=module, recipe="resnet-finetune", settings={"train.lr": 0.05})

    assert (run.metrics.accuracy, run.model.head.last.in_features) == (1, 8)
    assert torch.equal(module[0].weight, before)
    assert regraft.load(run, module=module).predict(picture("red", 99))[0].label == "red"
    with pytest.raises(InputError, match="module=YourModule"):
        regraft.load(run)


@pytest.mark.slow
def test_groups_stop_a_model_from_scoring_by_recognising_the_part(fit, tmp_path):
    for part, shot in itertools.product(range(30), range(4)):
        view = np.asarray(picture("grey", part)) + np.random.default_rng(shot).normal(
            0, 8, (40, 48, 3)
        )
        (tmp_path / "ab"[part % 2]).mkdir(exist_ok=True)
        Image.fromarray(view.clip(0, 255).astype(np.uint8)).save(
            tmp_path / "ab"[part % 2] / f"p{part}_{shot}.png"
        )
    apart = {"data.near_duplicates": False, "data.guess_groups": False}

    assert fit(tmp_path, settings=apart).metrics.accuracy > 0.85
    assert fit(tmp_path, settings=apart, group=r"p(\d+)_").metrics.accuracy < 0.7
    catalog = Catalog.load(fit(tmp_path, group=r"p(\d+)_", epochs=1).folder / "catalog.json.gz")
    parts = [Path(path).name.split("_")[0] for path in catalog.listing.paths]
    assert len(set(zip(parts, catalog.listing.splits, strict=True))) == 30


@pytest.mark.parametrize("recipe", ["probe", "resnet-finetune"])
@pytest.mark.slow
def test_a_class_at_100_to_1_is_still_learned(fit, recipe):
    random = np.random.default_rng(0)

    def shades(counts):
        levels = np.concatenate(
            [random.normal(mean, 12, n) for mean, n in zip((110, 140), counts, strict=True)]
        )
        pixels = levels[:, None, None] + random.normal(0, 4, (len(levels), 16, 16))
        return pixels.astype(np.uint8), np.repeat(["common", "rare"], counts)

    data = {"train": shades([800, 8]), "test": shades([50, 50])}
    settings = (
        {}
        if recipe == "probe"
        else {
            "train.layers": "head",
            "train.optimizer": "adam",
            "train.lr": 0.01,
            "train.keep": "last",
        }
    )
    on, off = (
        fit(data, recipe=recipe, settings={**settings, "balance": b}).metrics for b in (True, False)
    )

    assert on.per_class["rare"].recall > max(0.6, off.per_class["rare"].recall + 0.15)


@pytest.mark.parametrize("recipe", ["probe", "finetune"])
def test_several_labels_an_image(fit, tmp_path, recipe):
    rows = ["image,labels"]
    for seed, (red, blue) in enumerate(list(itertools.product((0, 1), repeat=2)) * 15):
        pixels = np.asarray(picture("grey", seed)) // 2 + [120 * red, 0, 120 * blue]
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{seed}.png")
        rows.append(f'{seed},"{["red"] * red + ["blue"] * blue}"')
    (tmp_path / "labels.csv").write_text("\n".join(rows))

    run = fit(tmp_path, recipe=recipe)
    nothing, both = run.predict([tmp_path / "0.png", tmp_path / "3.png"])

    assert run.metrics.mean_average_precision > 0.95 > run.metrics.baseline
    assert (nothing.as_json()["labels"], set(both.labels)) == ([], {"red", "blue"})
    assert len(run.model.spec.task.thresholds) == 2
    assert regraft.evaluate(run, tmp_path, out="scored", progress=False).multi_label


def test_inspect_describes_data_that_fit_refuses(tiny_resnet, tmp_path):
    for split in ("train", "test"):
        write_classes(tmp_path / split, {"red": 3})
    found = regraft.inspect(tmp_path, settings={"model.name": tiny_resnet}, progress=False)
    assert (found.classes, len(found.leaks), found.suspect_labels) == (("red",), 3, [])


def test_inspect_finds_what_was_planted_and_changes_nothing(tiny_resnet, tmp_path):
    data = write_classes(tmp_path / "train", {"red": 20, "blue": 20}).parent
    write_classes(data / "test", {"red": 3, "blue": 3}, first_seed=100)
    picture("blue", 50).save(data / "train/red/wrong.png")
    picture("red", 100).resize((96, 80)).save(data / "train/red/leak.jpg", quality=90)
    (data / "train/blue/empty.png").touch()
    before = {path: path.stat().st_mtime_ns for path in data.rglob("*")}

    found = regraft.inspect(
        data, out="seen", settings={"model.name": tiny_resnet}, recipe="finetune", progress=False
    )

    assert found.counts == {"train": {"blue": 20, "red": 22}, "test": {"blue": 3, "red": 3}}
    assert [{Path(path).name for path in paths} for paths in found.leaks] == [
        {"leak.jpg", "red100.png"}
    ]
    assert found.duplicates == found.leaks
    assert (Path(found.suspect_labels[0].path).name, found.suspect_labels[0].suggested) == (
        "wrong.png",
        "blue",
    )
    assert (len(found.skipped), found.modes, found.sizes.width) == (1, {"RGB": 48}, (48, 48, 96))
    assert {"batch.png", "suspects.png", "duplicates.png", "report.html"} < {
        p.name for p in Path("seen").iterdir()
    }
    assert before == {path: path.stat().st_mtime_ns for path in data.rglob("*")}
