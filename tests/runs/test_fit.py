import csv
import json
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

import regraft
from pictures import picture, write_classes, write_splits
from regraft.errors import InputError
from regraft.events import Progress
from regraft.runs.run_folder import locked


def test_the_run_folder_has_its_files_and_a_resolved_recipe(finished_run):
    names = {path.name for path in finished_run.folder.iterdir()}
    metrics = json.loads((finished_run.folder / "metrics.json").read_text())

    assert names >= {
        "recipe.toml",
        "catalog.json.gz",
        "model.safetensors",
        "predictions.csv",
        "history.jsonl",
    }
    assert (metrics["split"], metrics["role"], metrics["images"], metrics["accuracy"]) == (
        "test",
        "held out",
        18,
        1,
    )
    assert metrics["per_class"]["red"].keys() >= {
        "precision",
        "recall",
        "f1",
        "support",
        "mean_confidence",
    }
    assert finished_run.recipe.precision
    assert finished_run.recipe.input.mean


def test_the_model_file_alone_predicts_offline_what_the_run_reported(finished_run, monkeypatch):
    shutil.copy(finished_run.folder / "model.safetensors", "alone.safetensors")
    with (finished_run.folder / "predictions.csv").open() as file:
        reported = list(csv.DictReader(file))
    monkeypatch.setattr(socket, "socket", None)

    predictions = regraft.load("alone.safetensors").predict([row["path"] for row in reported])

    assert [p.label for p in predictions] == [row["label"] for row in reported]
    assert [p.confidence for p in predictions] == pytest.approx(
        [float(r["confidence"]) for r in reported], abs=0.05
    )


def test_paths_images_and_arrays_get_the_same_answer_in_order(finished_run):
    image = picture("green", 500)
    image.save("a.png")
    results = finished_run.predict(["a.png", "missing.png", image, np.asarray(image)])

    assert [result.label for result in results] == ["green", None, "green", "green"]
    assert results[1].error
    assert results[0].probabilities == pytest.approx(results[3].probabilities, abs=1e-5)


@pytest.mark.parametrize("size", [None, "32x96"])
def test_a_transformer_trains_at_any_shape(fit, photos, tiny_vit, size):
    assert fit(photos, model=tiny_vit, size=size, epochs=1).metrics.accuracy == 1


def test_the_planned_size_has_the_pictures_shape(fit, tmp_path):
    for colour in ("red", "blue"):
        (tmp_path / colour).mkdir()
        for seed in range(3):
            picture(colour, seed, (900, 300)).save(tmp_path / colour / f"{seed}.jpg")
    assert fit(tmp_path, size=None).recipe.input.size == (128, 384)


def test_a_warm_cache_changes_nothing_and_only_new_images_are_embedded(
    fit, photos, tmp_path, events, monkeypatch
):
    data = shutil.copytree(photos, tmp_path / "data")
    fit(data)
    write_classes(data / "train", {"red": 2}, first_seed=700)
    events.clear()
    warm = fit(data)
    worked = {e.job: e.total for e in events if isinstance(e, Progress)}
    monkeypatch.setenv("REGRAFT_CACHE_GB", "0")
    regraft.cache(clear=True)

    assert worked == {
        "Reading images": 2,
        "Finding related images": 1,
        "Measuring roughness": 62,
        "Extracting features": 2,
        "Solving the head": 1,
    }
    for name in ("model.safetensors", "predictions.csv"):
        assert (warm.folder / name).read_bytes() == (fit(data).folder / name).read_bytes()


@pytest.mark.parametrize("epochs", [None, 2])
def test_test_labels_have_no_part_in_the_model(fit, photos, tmp_path, epochs):
    swapped = shutil.copytree(photos, tmp_path / "swapped")
    for old, new in (("red", "x"), ("blue", "red"), ("x", "blue")):
        (swapped / "test" / old).rename(swapped / "test" / new)
    right, wrong = fit(photos, epochs=epochs), fit(swapped, epochs=epochs)

    assert (right.folder / "model.safetensors").read_bytes() == (
        wrong.folder / "model.safetensors"
    ).read_bytes()
    assert wrong.metrics.accuracy == pytest.approx(1 / 3)


def test_meaningless_labels_score_chance_out_of_fold(fit, tmp_path):
    for index, name in enumerate("ab"):
        write_classes(tmp_path, {"grey": 60}, first_seed=100 * index, names={"grey": name})
    metrics = fit(tmp_path).metrics

    assert (metrics.role, metrics.images) == ("out of fold", 120)
    assert metrics.accuracy < 0.62


@pytest.mark.parametrize("epochs", [None, 1])
def test_a_class_of_one_image_trains_and_is_not_scored(fit, tmp_path, epochs):
    run = fit(write_classes(tmp_path, {"red": 12, "blue": 12, "green": 1}), epochs=epochs)
    assert run.metrics.per_class["green"].recall is None
    assert run.predict(tmp_path / "green")[0].label == "green"


def test_unreadable_files_are_skipped_and_named(fit, tmp_path):
    data = write_splits(tmp_path, train=4, test=2)
    (data / "train/red/empty.jpg").touch()
    (data / "test/red/cut.png").write_bytes((data / "train/red/red0.png").read_bytes()[:300])

    skipped = {Path(entry.path).name: entry.reason for entry in fit(data).metrics.skipped}
    assert skipped.pop("cut.png").startswith("image file is truncated")
    assert skipped == {"empty.jpg": "the file is empty"}


def test_odd_class_names_stay_text(fit, tmp_path):
    Path("names.json").write_text(
        json.dumps({"red": "=1+1", "blue": "T-shirt/top", "green": "불량"})
    )
    run = fit(write_splits(tmp_path, train=4, test=1), class_names="names.json")
    with (run.folder / "predictions.csv").open(encoding="utf-8-sig") as file:
        cells = [row["true"] for row in csv.DictReader(file)]

    assert run.metrics.classes == ("T-shirt/top", "불량", "=1+1")
    assert cells == ["T-shirt/top", "불량", "'=1+1"]
    assert regraft.evaluate(run, tmp_path, progress=False).per_class["=1+1"].support == 1


def test_runs_are_numbered_and_never_read_as_classes(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(write_classes(tmp_path / "parts", {"red": 3, "blue": 3}))
    first = fit(".")
    picture("red", 0).save(first.folder / "figure.png")
    second = fit(".")

    assert (second.folder, second.metrics.classes) == (Path("runs/parts-2"), ("blue", "red"))


def test_a_folder_in_use_or_with_other_files_is_refused(fit, photos):
    with locked(Path("busy")), pytest.raises(InputError, match="Another run"):
        fit(photos, out="busy")
    with pytest.raises(InputError, match="other files"):
        fit(photos, out=photos)


def test_evaluate_matches_classes_by_name(finished_run, tmp_path):
    data = write_classes(tmp_path / "new", {"red": 3, "green": 2}, first_seed=300)
    metrics = regraft.evaluate(finished_run, data, out="scored", progress=False)

    assert (
        metrics.accuracy,
        metrics.per_class["red"].support,
        metrics.per_class["blue"].support,
    ) == (1, 3, 0)
    assert json.loads(Path("scored/metrics.json").read_text())["images"] == 5
    (data / "red").rename(data / "Red")
    with pytest.raises(InputError, match='did you mean "red"'):
        regraft.evaluate(finished_run, data)


def test_evaluate_never_passes_off_training_images_as_unseen(finished_run, photos, tmp_path):
    mixed = write_classes(tmp_path, {"red": 25})  # the first 20 were trained on

    unseen = regraft.evaluate(finished_run, mixed, progress=False)
    seen = regraft.evaluate(finished_run, photos / "train", progress=False)

    assert (unseen.images, len(unseen.skipped), unseen.role) == (5, 20, "held out")
    assert (seen.images, seen.role) == (60, "trained on")


def test_evaluate_knows_resaved_pictures_and_groups_and_admits_when_it_cannot(fit, tmp_path):
    run = fit(write_classes(tmp_path / "old", {"red": 6, "blue": 6}), group=r"(\D+\d)\d*\.")
    new = write_classes(tmp_path / "new", {"red": 2}, first_seed=59)  # red59 is of the group red5
    picture("red", 0).save(new / "red" / "resaved.jpg", quality=90)
    picture("blue", 0).save(new / "red" / "alike.jpg", quality=90)  # another label: it is scored
    shutil.copy(run.folder / "model.safetensors", "alone.safetensors")

    metrics = regraft.evaluate(run, new, progress=False)

    assert {Path(entry.path).name for entry in metrics.skipped} == {"red59.png", "resaved.jpg"}
    assert regraft.evaluate("alone.safetensors", new, progress=False).role == "unchecked"


def test_an_imagenet_model_gives_timms_own_answers(tiny_resnet, tmp_path):
    theirs = timm.create_model(f"local-dir:{tiny_resnet}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    image = picture("red", 0, (300, 200))
    image.save(tmp_path / "n02119789_1.png")
    with torch.no_grad():
        expected = theirs(transform(image)[None]).softmax(1)[0]

    (ours,) = regraft.load(tiny_resnet).predict(image)
    metrics = regraft.evaluate(tiny_resnet, tmp_path, progress=False)

    assert ours.probabilities["kit fox"] == pytest.approx(float(expected[278]), rel=1e-3)
    assert metrics.per_class["kit fox"].support == 1
    assert metrics.top5_accuracy == float(278 in expected.topk(5).indices)


@pytest.mark.slow
def test_vgg_trains_from_scratch_on_wnid_folders(tmp_path):
    data = write_classes(
        tmp_path, {"red": 10, "blue": 10}, names={"red": "n02012849", "blue": "n01440764"}
    )
    run = regraft.fit(data, model="vgg-a", size=32, epochs=2, progress=False)

    assert run.metrics.classes == ("tench", "crane (n02012849)")
    assert run.model.feature_map(torch.zeros(1, 3, 32, 32)).shape == (1, 512, 1, 1)
