"""An image that is unlike the training images gets no label, wherever the model is used."""

import csv
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter
from typer.testing import CliRunner

import regraft
from pictures import picture, placed, specked, thing, write_classes, write_splits
from regraft.cli.app import build_app
from regraft.events import Note
from regraft.inference.onnx_runtime import channels_first, normalised, open_session

OWN = [picture(colour, 5000 + seed) for colour in ("red", "green", "blue") for seed in range(30)]
STRANGE = [thing(number) for number in range(12)]
FRAMES = [
    np.zeros((40, 40, 3), np.uint8),
    np.full((40, 40, 3), 255, np.uint8),
    np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8),
]
STORED = Path(__file__).parents[1] / "stored" / "format-1"


def novelty(model, pictures):
    return np.array([prediction.novelty for prediction in regraft.load(model).predict(pictures)])


def write(folder, pictures):
    Path(folder).mkdir(parents=True)
    for number, image in enumerate(pictures):
        image.save(Path(folder, f"{number:02}.png"))
    return folder


def test_strange_images_and_blank_frames_get_no_label(finished_run):
    for found in finished_run.predict(STRANGE + FRAMES):
        assert (found.unknown, found.label, found.novelty > 1) == (True, None, True)
        assert found.likeliest == max(found.probabilities, key=found.probabilities.get)
    own = finished_run.predict(OWN)
    assert sum(found.unknown for found in own) <= 1
    assert all(found.label == found.likeliest for found in own if not found.unknown)


@pytest.mark.parametrize("case", ["fine-tuned", "transformer", "position", "out of fold"])
def test_every_kind_of_model_checks_and_reports_what_it_predicts(case, fit, photos, tiny_vit):
    options = {
        "fine-tuned": {"epochs": 2, "settings": {"train.must_win": False}},
        "transformer": {"model": tiny_vit},
        "position": {"settings": {"head.kind": "position"}},
    }
    run = fit(photos / "train" if case == "out of fold" else photos, **options.get(case, {}))
    with (run.folder / "predictions.csv").open() as file:
        stated = {row["path"]: float(row["novelty"]) for row in csv.DictReader(file)}
    again, stated = novelty(run, list(stated)), np.array(list(stated.values()))

    assert (novelty(run, FRAMES) > 1).all()
    assert (novelty(run, STRANGE) > 1).mean() > 0.8
    assert (novelty(run, OWN) > 1).mean() < 0.03
    if case == "out of fold":  # the saved model has seen these images, and the score has not
        assert stated.mean() > again.mean()
    else:
        assert stated == pytest.approx(again, abs=0.05)
        assert run.model.spec.architecture.tuned == (case == "fine-tuned")


@pytest.mark.slow
def test_a_patch_head_knows_its_defects_but_not_other_things(fit):
    data = {"train": specked(60, 0, 64)[:2], "test": specked(40, 1, 64)[:2]}
    run = fit(data, size=64, settings={"head.kind": "patches"})
    assert run.metrics.unknown_rate < 0.05
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 4), (64, 8))
    assert (novelty(run, [stripes, stripes.T, *FRAMES]) > 1).all()


def test_a_position_head_does_not_know_a_usual_thing_in_a_new_place(fit):
    run = fit(placed(200, 0), size=64, settings={"head.kind": "position"})
    images, _ = placed(20, 1)
    assert (novelty(run, images) > 1).mean() < 0.1
    assert (novelty(run, np.roll(images, (-16, -16), axis=(1, 2))[::4]) > 1).all()


def test_a_multi_label_model_gives_no_labels(fit):
    labels = [["warm"]] * 30 + [["cool", "green"]] * 30 + [["cool"]] * 30
    run = fit((OWN, labels), settings={"data.guess_groups": False})
    own, strange = run.predict([picture("green", 1), STRANGE[0]])
    assert (set(own.labels), own.unknown) == ({"cool", "green"}, False)
    assert (strange.labels, strange.unknown) == ((), True)


def test_the_rate_changes_which_images_are_unknown_but_not_the_accuracy(fit, tmp_path):
    data = write_splits(tmp_path, train=60, test=60)
    off, high = (fit(data, unknown_rate=rate) for rate in (0, 0.2))

    assert off.metrics.accuracy == high.metrics.accuracy
    assert (off.metrics.unknown_rate, 0.05 < high.metrics.unknown_rate < 0.3) == (0, True)
    assert [(p.unknown, p.novelty) for p in off.predict(FRAMES)] == [(False, None)] * 3
    with pytest.raises(regraft.InputError, match="unknown_rate"):
        fit(data, unknown_rate=5)


def test_blank_frames_are_known_to_a_model_that_learned_them(fit, tmp_path):
    data = write_classes(tmp_path, {"red": 20})
    write(data / "off", [Image.new("RGB", (48, 40), (level,) * 3) for level in range(0, 40, 2)])
    (found,) = fit(data, settings={"data.guess_groups": False}).predict(FRAMES[0] + 9)
    assert found.label == "off"


def test_strays_in_the_training_data_and_padding_leave_the_check_on(fit, tmp_path):
    data = write_classes(tmp_path, {"red": 50, "blue": 50})
    write(data / "red" / "strays", [thing(99), *[Image.new("RGB", (48, 40))] * 2])
    run = fit(data, size="32x64", settings={"input.fit": "pad", "data.guess_groups": False})

    assert (novelty(run, FRAMES) > 1).all()
    assert (novelty(run, STRANGE) > 1).mean() > 0.7
    assert "unlike the rest" in (run.folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize("count", [1, 3])
def test_a_tiny_class_of_odd_images_is_known_and_leaves_the_check_on(count, fit, tmp_path):
    data = write_classes(tmp_path, {"red": 50, "blue": 50})
    odd = write(data / "odd", [thing(90 + number) for number in range(count)])
    run = fit(data, settings={"data.guess_groups": False})

    assert (novelty(run, odd) < 1).all()
    assert (novelty(run, STRANGE) > 1).mean() > 0.7


def test_a_model_of_the_first_format_calls_nothing_unknown():
    for found in regraft.load(STORED).predict(FRAMES):
        assert (found.label, found.unknown, found.novelty) == (found.likeliest, False, None)


def test_the_command_shows_it_and_says_when_a_batch_has_drifted(finished_run):
    def predict(folder, *options):
        return CliRunner().invoke(
            build_app(), ["predict", str(finished_run.folder), folder, *options]
        )

    result = predict(write("new", OWN[:2] + STRANGE), "--csv", "a.csv", "--plot", "a.png")
    with Path("a.csv").open() as file:
        rows = [(r["label"], r["unknown"], bool(r["likeliest"])) for r in csv.DictReader(file)]

    assert rows == [("red", "false", True)] * 2 + [("", "true", True)] * 12
    assert result.stdout.count("(unknown)") == 12
    assert "differ from the training images. Unknown: 12 of 14" in result.stderr
    assert "differ" not in predict(write("usual", OWN + STRANGE[:1])).stderr
    assert json.loads(predict("new", "--json").stdout)[-1]["unknown"] is True


def test_evaluate_counts_them_and_says_that_the_images_differ(finished_run, events):
    write("data/red", OWN[:12])
    write("data/blue", STRANGE)
    metrics = regraft.evaluate(finished_run, "data", out="scored", progress=False)

    assert metrics.unknown_rate == 0.5
    assert [metrics.per_class[name].unknown for name in ("red", "blue")] == [0, 12]
    assert "differ from the training images" in Path("scored/report.html").read_text("utf-8")
    assert any(isinstance(e, Note) and "differ from the training" in e.text for e in events)


def test_inspect_lists_unusual_and_poor_images(photos, tiny_resnet):
    data = shutil.copytree(photos / "train", "data") and Path("data")
    for path in data.rglob("*.png"):  # with sharp edges, as photos have
        Image.open(path).resize((12, 10)).resize((96, 80), Image.NEAREST).save(path)
    sharp = Image.open(data / "red" / "red0.png")
    Image.new("RGB", sharp.size, "white").save(data / "red" / "blank.png")
    ImageEnhance.Brightness(sharp).enhance(0.15).save(data / "red" / "dark.png")
    sharp.filter(ImageFilter.GaussianBlur(4)).save(data / "red" / "blurred.png")
    thing(0).resize((16, 16)).resize((96, 80), Image.NEAREST).save(data / "blue" / "other.png")
    checkup = regraft.inspect(data, model=tiny_resnet, size=96, progress=False)

    assert {Path(one.path).stem: one.fault for one in checkup.poor_images} == {
        "blank": "blank",
        "dark": "very dark",
        "blurred": "very blurred",
    }
    assert {"blank", "other"} <= {Path(one.path).stem for one in checkup.unusual[:4]}


@pytest.mark.slow
def test_the_onnx_file_its_script_and_int8_agree_with_the_run(
    finished_run, exported_file, monkeypatch, capsys
):
    pictures = OWN[:20] + STRANGE + FRAMES
    expected, session = novelty(finished_run, pictures), open_session(exported_file)
    small = regraft.export(finished_run, out="small.onnx", int8=True, progress=False)
    STRANGE[0].save("strange.png")
    monkeypatch.setattr(sys, "argv", ["script", str(exported_file), "strange.png"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "predict_onnx.py"))
    printed = capsys.readouterr()

    assert [o.name for o in session.get_outputs()] == ["probabilities", "logits", "novelty"]
    assert novelty(exported_file, pictures) == pytest.approx(expected, rel=0.01)
    assert (novelty(small.path, pictures) > 1).tolist() == (expected > 1).tolist()
    assert small.int8.unknown_agreement == 1
    assert (json.loads(printed.out), "Unknown" in printed.err) == ({}, True)


@pytest.mark.slow
def test_an_export_with_a_wrong_novelty_is_not_written(finished_run, monkeypatch):
    from regraft.exporting.onnx import _Whole

    def lowered(self, pixels, real=_Whole.forward):
        *others, novelty = real(self, pixels)
        return *others, 0.9 * novelty

    monkeypatch.setattr(_Whole, "forward", lowered)
    with pytest.raises(regraft.RegraftError, match="in novelty"):
        regraft.export(finished_run, out="m.onnx", progress=False)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("target", ["hailo", "onnx"])
@pytest.mark.slow
def test_the_host_of_a_chip_can_compute_it_as_the_manual_says(target, fit, photos):
    run = fit(photos, target=target, settings={"probe.depth_weights": 0})
    regraft.export(run, out="chip", target="hailo", progress=False)
    manual = (Path(__file__).parents[2] / "docs" / "unknown.md").read_text("utf-8")
    exec(manual.split("```py\n")[1].split("```")[0], host := {})

    spec, session, pictures = (
        run.model.spec,
        open_session(Path("chip/model.onnx")),
        OWN[:9] + FRAMES,
    )
    found = []
    for pixels in (spec.framing(one)[None] for one in pictures):
        (features,) = session.run(["features"], {"normalised_pixels": normalised(pixels, spec)})
        found.append(host["novelty"](channels_first(pixels)[0], features[0]))

    assert found == pytest.approx(novelty("chip/model.onnx", pictures), rel=0.01)
    assert [value > 1 for value in found] == [False] * 9 + [True] * 3
    if target == "hailo":
        assert regraft.export(run, int8=True, progress=False).int8.unknown_agreement == 1
        assert found == pytest.approx(novelty(run, pictures), rel=0.01)
