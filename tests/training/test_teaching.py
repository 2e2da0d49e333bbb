"""Distillation, and unlabelled images."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import regraft
from pictures import picture, view, write_classes, write_things
from regraft.data.catalog import Catalog
from regraft.data.lineage import Seen
from regraft.data.listing import Split
from regraft.errors import InputError
from regraft.events import Note
from regraft.training import loader, train_stage
from regraft.training.trainer import Trainer


@pytest.fixture
def taught(fit, tiny_resnet):
    def train(data, settings=None, **options):
        teacher = {"train.teacher.name": tiny_resnet, "train.teacher.size": 48}
        return fit(data, epochs=1, settings=teacher | (settings or {}), **options)

    return train


@pytest.fixture
def lessons(monkeypatch):
    given, lessons_from = [], train_stage.lessons_from
    monkeypatch.setattr(
        train_stage, "lessons_from", lambda *a: given.append(lessons_from(*a)) or given[-1]
    )
    return given


def seen_by(run):
    return Seen.load(run.folder / "seen.npz", run.folder / "catalog.json.gz")


def more_photos(count=8):
    return write_classes(Path("more"), dict.fromkeys(("blue", "green", "red"), count), 5000)


def test_the_student_learns_what_the_teacher_says_of_unlabelled_images(taught, photos, lessons):
    run = taught(
        photos, {"train.must_win": False, "data.guess_groups": False}, unlabelled=more_photos()
    )
    (given,) = lessons

    assert given.labels[-24:].tolist() == [0] * 8 + [1] * 8 + [2] * 8
    assert given.logits.argmax(axis=1).tolist() == given.labels.tolist()
    assert run.model.spec.architecture.tuned
    assert run.metrics.accuracy == 1
    assert regraft.evaluate(run, "more", progress=False).role == "trained on"


def test_with_all_the_weight_the_student_follows_the_teacher_and_not_the_labels(
    taught, photos, monkeypatch
):
    lessons_from = train_stage.lessons_from

    def shifted(*given):
        found = lessons_from(*given)
        found.logits[:] = np.roll(found.logits, 1, axis=1)
        return found

    monkeypatch.setattr(train_stage, "lessons_from", shifted)
    settings = {"train.teacher.weight": 1, "train.lr": 1e-3, "calibrate": False}
    monkeypatch.setattr("regraft.training.trainer.with_taught_head", lambda kept, *_: kept)
    history = taught(photos, settings | {"train.epochs": 8, "train.rates.head": 0.02}).history
    assert history[-1].validation_accuracy < 0.2 < history[0].validation_accuracy


def test_a_later_run_does_not_need_the_unlabelled_images(taught, fit, photos):
    first = taught(photos, unlabelled=more_photos(2))
    shutil.rmtree("more")
    assert fit(photos, start_from=first).recipe.data.unlabelled is None


def test_a_student_that_loses_to_its_probe_is_not_kept(taught, photos):
    assert not taught(photos).model.spec.architecture.tuned  # the probe makes no mistakes


def test_nothing_that_is_related_to_a_held_out_image_is_learned_from(taught, events, monkeypatch):
    def name(label, number, shot):
        return f"{'test' if number < 10 else 'train'}/{label}/{97 * number % 41}x{shot}.png"

    data = write_things(Path("data"), name, shots=range(2))
    more = shutil.copytree(data / "test", Path("more"))
    for number in range(60):  # the first 40 are other views of the labelled things
        view(number, 2).save(more / f"{chr(97 + number % 26)}{number * 7919 % 1000}.png")
    read, original = set(), loader.Loader._read

    def watch(self, chosen):
        catalog, labelled = self._context.unlabelled, len(self._rows)
        read.update(catalog.listing.paths[row - labelled] for row in chosen if row >= labelled)
        return original(self, chosen)

    monkeypatch.setattr(loader.Loader, "_read", watch)
    run = taught(data, unlabelled=more)
    catalog = Catalog.load(run.folder / "catalog.json.gz")
    number_of = {97 * number % 41: number for number in range(40)}
    outside = catalog.rows(Split.CHOICE, Split.TEST)
    held_out = {number_of[int(Path(catalog.listing.paths[r]).name.split("x")[0])] for r in outside}
    things = {n for n in range(60) for path in read if Path(path).stem[1:] == str(n * 7919 % 1000)}

    assert len(things) == len(read) == len(seen_by(run).unlabelled) >= 30
    assert not things & held_out
    assert any("20 that are copies" in e.text for e in events if isinstance(e, Note))


def test_a_group_pattern_applies_to_unlabelled_files(taught):
    for split, people in (("train", range(12)), ("test", range(12, 15)), ("more", range(13, 18))):
        for person in people:
            for colour in ("red", "blue"):
                folder = Path("more") if split == "more" else Path("data", split, colour)
                folder.mkdir(parents=True, exist_ok=True)
                seed = person + 100 * (split == "more")
                picture(colour, seed).save(folder / f"p{person}-{colour}.png")
    picture("red", 999).save("more/P13-back.png")  # which the pattern misses
    run = taught("data", {"data.guess_groups": False}, unlabelled="more", group=r"p\d+")
    assert len(seen_by(run).unlabelled) == 6


@pytest.mark.parametrize("folder", ["", "{label}/"])
def test_a_name_gives_a_held_out_thing_away_however_the_image_looks(taught, photos, folder):
    def name(label, number, shot):  # numbering restarts in each class
        return f"{'test' if number < 9 else 'train'}/{label}/{number // 2}x{shot}.png"

    data = write_things(Path("data"), name, shots=range(3))
    for seed, (label, number) in enumerate([("a", 2), ("b", 3), ("a", 4), ("b", 70), ("a", 71)]):
        path = Path("more", folder.format(label=label), f"{number}x7.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        view(500 + seed, 0).save(path)
    assert len(seen_by(taught(data, unlabelled="more")).unlabelled) == 2


def test_a_limit_is_filled_from_the_images_that_are_left(taught, photos):
    more = shutil.copytree(photos / "test", more_photos(2) / "copies").parent
    settings = {"data.unlabelled_limit": 5, "data.guess_groups": False}
    assert len(seen_by(taught(photos, settings, unlabelled=more)).unlabelled) == 5


def test_groups_from_a_column_cannot_be_kept_so_are_refused(taught, photos):
    rows = (f"{p},{p.parent.name},{n // 2}" for n, p in enumerate(photos.glob("train/*/*.png")))
    Path("labels.csv").write_text("\n".join(["path,label,patient_id", *rows]))
    with pytest.raises(InputError, match="may belong with held-out images"):
        taught("labels.csv", unlabelled=more_photos())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unlabelled": "missing"}, "does not exist"),
        ({"unlabelled": "empty"}, "holds no images"),
        ({"unlabelled": "more", "recipe": "probe"}, "needs a train stage"),
        ({"unlabelled": "more", "model": None}, "Say how small"),
        ({"unlabelled": "more", "model": None, "epochs": 1}, "Say how small"),
        ({"settings": {"train.teacher.name": "resnet81"}}, "There is no model"),
    ],
)
def test_unlabelled_images_that_cannot_be_used_are_refused(fit, photos, options, message):
    more_photos(1)
    Path("empty").mkdir()
    with pytest.raises(InputError, match=message):
        fit(photos, **options)


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_weights_unless_the_images_change(
    taught, photos, monkeypatch
):
    settings = {"train.epochs": 2, "train.must_win": False, "augment.mixup": 0.2}
    options = {"unlabelled": more_photos(), "resume": True}
    whole, save = taught(photos, settings, out="whole", **options), Trainer._save

    def stop(trainer):
        save(trainer)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patched.setattr(Trainer, "_save", stop)
        taught(photos, settings, out="run", **options)
    picture("red", 9000).save("more/new.png")
    with pytest.raises(InputError, match="unlabelled images have changed"):
        taught(photos, settings, out="run", **options)
    Path("more/new.png").unlink()

    files = [
        (run.folder / "model.safetensors").read_bytes()
        for run in (whole, taught(photos, settings, out="run", **options))
    ]
    assert files[0] == files[1]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["labels", "one logit"])
def test_other_tasks_are_taught_too(taught, case):
    colours = ["red", "blue"] * 30
    images = [picture(colour, seed) for seed, colour in enumerate(colours)]
    is_red = np.array(colours) == "red"
    labels = np.column_stack([is_red, ~is_red, is_red]) if case == "labels" else is_red
    settings = {"train.must_win": False, "head.one_logit": case == "one logit"}
    assert taught((images, labels), settings, unlabelled=more_photos(2)).metrics.headline == 1
