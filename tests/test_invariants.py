"""The rules of docs/architecture.md that no test of one part covers."""

import pickle
import shutil
import socket
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import regraft
from pictures import picture, write_classes, write_splits
from regraft.data import sketches
from regraft.data.catalog import Catalog
from regraft.data.listing import Split
from regraft.data.sources import read_source
from regraft.errors import InputError
from regraft.events import Progress, listening
from regraft.networks import modelfile
from regraft.planning import candidates, costs
from regraft.recipe.files import read_recipe
from regraft.recipe.schema import Probe, Recipe, Train
from regraft.scoring.metrics import wilson_interval
from regraft.storage import atomic_write, file_identity
from regraft.training import train_stage

TRAINING = Recipe(stages=[Train(epochs=3, batch_size=10, lr=0.003)])


def model_bytes(run):
    return Path(run, "model.safetensors").read_bytes()


def cold(fit, *arguments, **options):
    regraft.cache(clear=True)
    return fit(*arguments, **options)


def stopped_at(step):
    def stop(event):
        if isinstance(event, Progress) and (event.job, event.done) == ("Training", step):
            raise KeyboardInterrupt

    return listening(stop)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("split", ["test", "val"])
def test_held_out_pictures_have_no_part_in_the_plan_or_the_model(fit, tmp_path, split):
    a, b = (write_splits(tmp_path / name, train=12, **{split: 3}) for name in "ab")
    for seed in range(40):
        picture("grey", seed, (300, 40)).save(b / split / "red" / f"other{seed}.png")
    first, second = (fit(data, recipe=TRAINING, size=None, epochs=2) for data in (a, b))

    assert first.recipe == second.recipe
    assert model_bytes(first) == model_bytes(second)


def test_the_figure_is_from_the_saved_file(fit, photos, monkeypatch):
    def save_negated(classifier, path, save=modelfile.save_classifier):
        classifier.head.rescale(-1, np.zeros(3))
        save(classifier, path)
        classifier.head.rescale(-1, np.zeros(3))

    monkeypatch.setattr(modelfile, "save_classifier", save_negated)
    assert fit(photos).metrics.accuracy == 0


def test_features_that_learned_the_labels_are_never_cross_validated(fit, photos):
    parent = fit(photos, recipe=TRAINING)
    child = fit(photos, recipe="probe", start_from=parent)
    before, after = (Catalog.load(run.folder / "catalog.json.gz") for run in (parent, child))

    checked = np.load(child.folder / "choice-scores.npz")["rows"]
    assert np.array_equal(checked, after.rows(Split.CHOICE))
    assert len(checked)
    assert not set(checked) & set(before.rows(Split.TRAIN))


def test_a_later_stage_is_kept_when_it_wins(fit, tmp_path):
    data = write_classes(tmp_path, {"red": 40, "blue": 8})
    crippled = Probe(penalties=1e12)
    run = fit(
        data,
        recipe=Recipe(metric="loss", stages=[crippled, Train(epochs=8, batch_size=8, lr=0.01)]),
    )
    assert run.model.spec.architecture.tuned


def test_weights_of_unknown_history_never_claim_a_held_out_figure(fit, photos):
    shutil.copy(Path(fit(photos, recipe=TRAINING), "model.safetensors"), "lone.safetensors")
    child = fit(photos, start_from="lone.safetensors")

    assert child.metrics.role == fit(photos, start_from=child).metrics.role == "unchecked"
    assert regraft.evaluate(child, photos, progress=False).role == "unchecked"


def test_a_group_in_two_given_splits_trains_on_neither_and_evaluate_remembers_it(fit, tmp_path):
    paths = sorted(write_classes(tmp_path, {"red": 8, "blue": 8}).rglob("*.png"))
    rows = [
        f"{p},{p.parent.name},{'test' if i % 4 == 0 else 'train'},{i if i > 1 else 0}"
        for i, p in enumerate(paths)
    ]
    Path("a.csv").write_text("\n".join(["image,label,split,site", *rows]))
    run = fit("a.csv", group="site")
    (left_out,) = run.metrics.skipped
    assert (left_out.path, "same group" in left_out.reason) == (str(paths[1]), True)

    new = sorted(write_classes(Path("new"), {"red": 2}, first_seed=50).rglob("*.png"))
    Path("b.csv").write_text(f"image,label,site\n{new[0]},red,2\n{new[1]},red,99")
    assert regraft.evaluate(run, "b.csv", progress=False).images == 1
    assert regraft.evaluate(run, "new", progress=False).role == "unchecked"


def test_shots_named_for_one_part_stay_together_and_count_as_one(fit, tmp_path):
    for part, colour in enumerate(["red", "blue"] * 6):
        (tmp_path / colour).mkdir(exist_ok=True)
        for shot in range(4):
            picture(colour, 10 * part + shot).save(tmp_path / colour / f"PN{part}_shot{shot}.png")
    grouped, loose = (fit(tmp_path, settings={"data.guess_groups": on}) for on in (True, False))

    assert len(set(Catalog.load(grouped.folder / "catalog.json.gz").groups)) == 12
    assert grouped.metrics.accuracy_interval == pytest.approx(wilson_interval(12, 12))
    assert loose.metrics.accuracy_interval == pytest.approx(wilson_interval(48, 48))


def test_a_new_recall_need_joins_the_inherited_ones(fit, photos):
    child = fit(photos, start_from=fit(photos, min_recall={"red": 0.9}), min_recall={"blue": 0.8})
    assert child.recipe.decisions.min_recall == {"red": 0.9, "blue": 0.8}
    assert (
        child.metrics.decisions.thresholds["red"].flagged >= child.metrics.per_class["red"].recall
    )


def test_groups_beside_class_folders_are_never_dropped_silently(tmp_path):
    paths = write_classes(tmp_path, {"red": 2, "blue": 2}).rglob("*.png")
    (tmp_path / "meta.csv").write_text(
        "\n".join(["image,patient_id", *(f"{p.name},1" for p in paths)])
    )
    with pytest.raises(InputError, match="names groups"):
        read_source(tmp_path)


def test_the_search_for_copies_compares_a_bounded_number_a_picture(monkeypatch):
    compared, real = [], sketches._distances
    monkeypatch.setattr(
        sketches, "_distances", lambda s, a, b: compared.append(len(a)) or real(s, a, b)
    )

    def comparisons(count):
        compared.clear()
        noise = np.random.default_rng(0).normal(0, 0.5, (count, 144))
        sketches.close_pairs((np.arange(144) + noise).astype(np.float16))
        return sum(compared)

    assert 0 < comparisons(2000) < 5 * comparisons(500)


def test_numbered_classes_keep_their_stored_order(fit, tmp_path):
    names = {"red": "1", "green": "2", "blue": "100"}
    run = fit(write_classes(tmp_path / "a", dict.fromkeys(names, 8), names=names))
    some = write_classes(tmp_path / "b", {"green": 3, "blue": 3}, first_seed=50, names=names)
    metrics = regraft.evaluate(run, some, progress=False)
    assert (metrics.classes, metrics.accuracy) == (("1", "100", "2"), 1)


def test_the_default_framing_keeps_the_edge_of_a_wide_picture(finished_run):
    wide = Image.new("RGB", (600, 100))
    wide.paste("white", (0, 0, 30, 100))
    assert finished_run.model.spec.framing(wide)[:, 0].min() > 200


def test_decisions_are_written_before_they_are_used_and_never_made_again(fit, photos, monkeypatch):
    monkeypatch.setattr(candidates, "_SIDES", (56, 70))  # the size is open, but small
    options = {
        "recipe": TRAINING,
        "size": None,
        "settings": {"train.lr": "find"},
        "out": "run",
        "resume": True,
    }
    with stopped_at(0), pytest.raises(KeyboardInterrupt):
        fit(photos, epochs=1, **options)
    planned = read_recipe("run")
    monkeypatch.setattr(train_stage, "find_lr", None)
    monkeypatch.setattr(costs, "speed_of", None)

    assert isinstance(planned.stages[0].lr, float)
    assert fit(photos, epochs=1, **options).recipe == planned


@pytest.mark.parametrize(
    "change", [(",red,train,0", ",blue,train,0"), ("train,0", "test,0"), ("train,0", "train,1")]
)
def test_resume_refuses_another_label_split_or_group(fit, photos, change):
    paths = sorted(photos.rglob("*.png"), reverse=True)
    rows = (f"{p},{p.parent.name},{p.parent.parent.name},{i}" for i, p in enumerate(paths))
    table = "\n".join(["image,label,split,patient_id", *rows])
    Path("t.csv").write_text(table)
    with stopped_at(7), pytest.raises(KeyboardInterrupt):
        fit("t.csv", recipe=TRAINING, out="run")

    Path("t.csv").write_text(table.replace(*change, 1))
    with pytest.raises(InputError, match="labels, splits, groups"):
        fit("t.csv", recipe=TRAINING, out="run", resume=True)


@pytest.mark.parametrize(
    "settings",
    [{"precision": "bf16"}, {"input.mean": 0.1}, {"input.fit": "pad"}, {"probe.views": 2}],
)
def test_a_warm_cache_never_serves_another_setting(fit, photos, settings):
    fit(photos, settings={"precision": "fp32"})
    settings = {"precision": "fp32", **settings}
    assert model_bytes(fit(photos, settings=settings)) == model_bytes(
        cold(fit, photos, settings=settings)
    )


def test_a_warm_cache_never_serves_other_weights_or_labels(fit, photos, tiny_resnet):
    model, rows = (
        shutil.copytree(tiny_resnet, "model"),
        [f"{p},{p.parent.name}" for p in photos.rglob("*.png")],
    )
    Path("t.csv").write_text("\n".join(["image,label", *rows]))
    fit("t.csv", model=model)

    weights = safetensors.torch.load(Path("model/model.safetensors").read_bytes())
    weights["bn1.bias"] += 1
    safetensors.torch.save_file(weights, "model/model.safetensors")
    Path("t.csv").write_text("\n".join(["image,label", *rows]).replace(",red", ",blue", 5))
    assert model_bytes(fit("t.csv", model=model)) == model_bytes(cold(fit, "t.csv", model=model))


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    def fail_halfway():
        with atomic_write(tmp_path / "a") as scratch:
            scratch.write_text("half")
            raise OSError

    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError):  # noqa: PT011
        fail_halfway()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


@pytest.mark.slow
def test_images_are_only_read_and_the_network_is_not_used(fit, photos, monkeypatch):
    def tree():
        return {path: file_identity(path) for path in photos.rglob("*")}

    before, connections = tree(), []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connections.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: connections.append(address))
    run = fit(photos, epochs=1)
    regraft.inspect(photos, recipe=run, progress=False)
    regraft.evaluate(run, photos, progress=False)
    regraft.predict(regraft.export(run, progress=False).path, photos, progress=False)

    assert (tree(), connections) == (before, [])


@pytest.mark.parametrize("name", ["checkpoints/last.pt", "seen.npz", "samples.npy"])
def test_no_stored_file_can_run_code(fit, photos, finished_run, name):
    shutil.copytree(finished_run, "run")
    path = Path("run", name)
    path.parent.mkdir(exist_ok=True)
    torch.save(Trap(), path) if name.endswith(".pt") else path.write_bytes(pickle.dumps(Trap()))
    Path("run/metrics.json").unlink()
    uses = {
        "checkpoints/last.pt": lambda: fit(photos, out="run", resume=True),
        "seen.npz": lambda: regraft.evaluate("run", photos),
        "samples.npy": lambda: regraft.export("run"),
    }
    with pytest.raises(InputError, match=path.name):
        uses[name]()
    assert not Path("sprung").exists()


def test_a_link_in_an_archive_never_leads_outside_and_is_named(fit, photos, tmp_path):
    picture("red", 999).save(tmp_path / "outside.png")
    with tarfile.open("a.tar", "w") as tar:
        tar.add(photos, "p")
        link = tarfile.TarInfo("p/train/red/link.png")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside.png")
        tar.addfile(link)
    assert [Path(entry.path).name for entry in fit("a.tar").metrics.skipped] == ["link.png"]
