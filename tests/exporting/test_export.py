import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch

import regraft
from pictures import picture, write_splits
from regraft.errors import InputError
from regraft.exporting import hailo, int8
from regraft.exporting import onnx as graph
from regraft.inference.onnx_runtime import open_session
from regraft.scoring.scores import Role, Scores
from regraft.scoring.task import Task

PICTURES = [picture(colour, 700 + seed) for colour in ("red", "blue", "grey") for seed in range(2)]
SCRIPT = Path(__file__).parents[2] / "examples" / "predict_onnx.py"


def probabilities(model, **options):
    predictor = regraft.load(model, **options)
    return np.array(
        [[p.probabilities[c] for c in predictor.classes] for p in predictor.predict(PICTURES)]
    )


def export(run, out, **options):
    return regraft.export(run, out=out, progress=False, **options)


@pytest.fixture
def exported(exported_file):
    return exported_file


@pytest.mark.slow
def test_a_later_opset_is_really_written_and_a_bare_convolution_gets_its_kernel(finished_run):
    model = onnx.load(export(finished_run, "a.onnx", opset=21).path)
    onnx.checker.check_model(model, full_check=True)
    first = next(node for node in model.graph.node if node.op_type == "Conv")
    first.ClearField("attribute")
    graph._tidy(model)

    assert model.opset_import[0].version == 21
    assert [(a.name, list(a.ints)) for a in first.attribute] == [("kernel_shape", [3, 3])]


def test_int8_may_not_lose_a_rare_class_unnoticed(finished_run):
    labels = np.repeat([0, 1], [997, 3])
    before, after = (
        Scores.of(Task(), Role.USED_FOR_CHOICES, np.arange(1000), labels, np.eye(3)[answers])
        for answers in (labels, 0 * labels)
    )
    is_good, effect = int8._judged(before, after, finished_run.model.spec)
    assert (is_good, "“green” is found less often" in effect) == (False, True)


@pytest.mark.parametrize(
    ("lost", "lead", "passes"), [(1, 0.1, True), (1, 5, False), (2, 0.1, False)]
)
def test_int8_may_lose_one_image_that_was_on_the_edge(finished_run, lost, lead, passes):
    rows = np.arange(70)
    before, after = (
        Scores.of(Task(), Role.USED_FOR_CHOICES, rows, rows % 3, lead * np.eye(3)[answers % 3])
        for answers in (rows, rows + (rows < lost))
    )
    assert int8._judged(before, after, finished_run.model.spec)[0] == passes


def test_one_portable_file_without_local_paths(exported, finished_run):
    model = onnx.load(exported)
    onnx.checker.check_model(model, full_check=True)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]

    assert list(exported.parent.iterdir()) == [exported]
    assert (model.ir_version, model.opset_import[0].version) == (8, 18)
    assert all("kernel_shape" in {a.name for a in node.attribute} for node in convolutions)
    assert not any(mark in exported.read_bytes() for mark in (b"site-packages", b".py", b"pytest"))
    assert probabilities(exported) == pytest.approx(probabilities(finished_run), abs=1e-4)


@pytest.mark.parametrize(
    "case", ["transformer", "one logit", "grey vgg", "multi-label", "own module"]
)
@pytest.mark.slow
def test_every_network_head_and_task_is_exported(case, fit, tiny_vit, tmp_path):
    data, nn = write_splits(tmp_path, ("red", "blue"), train=8, test=2), torch.nn
    if case == "multi-label":
        data = PICTURES * 2, [["a"], ["a", "b"], [], ["b"], ["a"], ["b"]] * 2
    options = {
        "transformer": {"model": tiny_vit, "size": "32x48", "settings": {"probe.depth_weights": 1}},
        "one logit": {"recipe": "frozen-binary", "epochs": 1},
        "grey vgg": {"model": "vgg-a-lrn", "epochs": 1, "settings": {"input.channels": 1}},
        "own module": {"model": nn.Sequential(nn.Conv2d(3, 4, 32), nn.Flatten())},
    }
    run = fit(data, **options.get(case, {}))
    export(run, "m.onnx", module=run.module)

    pixels = np.stack([run.model.spec.framing(p) for p in PICTURES]).transpose(0, 3, 1, 2)
    (direct,) = open_session(Path("m.onnx")).run(["probabilities"], {"pixels": np.float32(pixels)})
    assert direct == pytest.approx(probabilities(run, module=run.module), abs=1e-4)


def test_an_export_that_disagrees_is_not_written(finished_run, monkeypatch):
    real = graph._Whole.forward
    monkeypatch.setattr(graph._Whole, "forward", lambda self, pixels: real(self, pixels / 255))

    with pytest.raises(regraft.RegraftError, match="disagrees"):
        export(finished_run, "m.onnx")
    assert not list(Path().iterdir())


def test_predict_and_evaluate_on_the_file_import_no_torch(exported, photos):
    for command in (
        ["predict", exported, photos / "test"],
        ["evaluate", exported, photos, "--out", "scored"],
    ):
        python = [sys.executable, "-X", "importtime", "-m", "regraft"]
        done = subprocess.run(
            [*python, *command, "--json"], capture_output=True, text=True, check=True
        )
        assert "red" in json.dumps(json.loads(done.stdout))
        assert " torch" not in done.stderr


@pytest.mark.parametrize("framing", ["stretch", "pad", "crop"])
def test_the_plain_script_gives_regrafts_answer(exported, framing, monkeypatch, capsys):
    model = onnx.load(exported)
    spec = json.loads(model.metadata_props[0].value)
    del spec["novelty"], model.graph.output[2]  # as in format 1; it would not know this framing
    spec["framing"].update(fit=framing, crop_fraction=0.875, region=[0, 0.5, 1, 1])
    onnx.helper.set_model_props(model, {"regraft": json.dumps(spec)})
    onnx.save(model, "m.onnx")
    picture("green", 9, (200, 300)).save("a.png")

    monkeypatch.setattr(sys, "argv", ["script", "m.onnx", "a.png"])
    runpy.run_path(str(SCRIPT))
    (ours,) = regraft.load("m.onnx").predict("a.png")

    assert json.loads(capsys.readouterr().out) == {
        ours.label: pytest.approx(ours.confidence, abs=0.02)
    }


@pytest.mark.parametrize(
    ("model", "opset"),
    [
        ("test_resnet", 11),
        ("mobilenetv3_small_050", 13),
        pytest.param("vgg-a", 17, marks=pytest.mark.slow),
    ],
)
def test_the_hailo_folder(fit, photos, model, opset):
    run = fit(
        photos,
        model=model,
        size="64x96",
        recipe="probe",
        settings={
            "model.pretrained": False,
            "probe.depth_weights": 0,
            "model.vgg.top": "pool",
            "input.mean": [0.485, 0.456, 0.406],
            "input.std": [0.229, 0.224, 0.225],
        },
    )
    export(run, "chip", target="hailo", opset=opset)
    written, vector = onnx.load("chip/model.onnx"), np.load("chip/test_vector.npz")
    operators = {node.op_type for node in written.graph.node}

    assert [(o.domain, o.version) for o in written.opset_import] == [("", opset)]
    assert [d.dim_value for d in written.graph.input[0].type.tensor_type.shape.dim] == [
        1,
        3,
        64,
        96,
    ]
    assert {"AveragePool", "Conv"} <= operators <= hailo.OPERATORS
    assert np.load("chip/calibration.npy").shape == (60, 64, 96, 3)
    assert (
        "normalization([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])"
        in Path("chip/model_script.alls").read_text()
    )
    assert Path("chip/labels.txt").read_text() == "blue\ngreen\nred\n"
    expected = run.model(torch.from_numpy(vector["pixels"]).permute(0, 3, 1, 2)).detach()
    assert vector["logits"] == pytest.approx(expected.numpy(), abs=0.02)


@pytest.mark.slow
def test_fitting_for_hailo_keeps_to_what_can_be_exported(fit, photos, tiny_vit):
    assert export(fit(photos, target="hailo"), "chip").target == "hailo"
    for model, cause in ((tiny_vit, "transformer"), ("test_convnext", "LayerNormalization")):
        with pytest.raises(InputError, match=cause):
            fit(
                photos,
                model=model,
                target="hailo",
                recipe="probe",
                settings={"model.pretrained": False},
            )
    with pytest.raises(InputError, match="inner feature maps"):
        export(fit(photos, settings={"probe.depth_weights": 1}), "other", target="hailo")


def test_a_state_dict_loads_strictly_into_the_stock_model(fit, photos):
    run = fit(photos, target="state-dict")
    result = export(run, "weights.pth")
    stock = timm.create_model("test_resnet", num_classes=3).eval()
    stock.load_state_dict(torch.load("weights.pth"), strict=True)
    pixels = torch.rand(2, 3, 32, 32) * 255

    assert torch.allclose(
        stock(run.model.normalise(pixels)), run.model(pixels), atol=1e-2, rtol=1e-3
    )
    assert result.constructor.startswith("timm.create_model('test_resnet")


@pytest.mark.parametrize(
    "backbone", ["tiny_resnet", pytest.param("tiny_vit", marks=pytest.mark.slow)]
)
def test_int8_is_smaller_and_as_accurate_even_after_the_data_has_moved(
    fit, photos, backbone, request
):
    run = fit(shutil.copytree(photos, "old"), model=request.getfixturevalue(backbone))
    regraft.cache(clear=True)
    Path("old").rename("new")
    with pytest.raises(InputError, match="with `data`"):
        export(run, "m.onnx", int8=True)

    figures = export(run, "m.onnx", int8=True, data="new").int8

    assert figures.int8.bytes < 0.6 * figures.fp32.bytes
    assert figures.int8.score == regraft.evaluate("m.onnx", photos, progress=False).accuracy == 1
    assert b"site-packages" not in Path("m.onnx").read_bytes()


@pytest.mark.slow
def test_int8_that_loses_too_much_keeps_more_in_float_and_then_gives_up(
    fit, photos, monkeypatch, events
):
    monkeypatch.setattr(int8, "_MOST_CHANGED", -1)
    with pytest.raises(regraft.RegraftError, match="loses too much"):
        export(fit(photos), "m.onnx", int8=True)

    tried = [int(e.text.split()[0]) for e in events if "layers in int8" in getattr(e, "text", "")]
    assert len(tried) > 3
    assert tried == sorted(set(tried), reverse=True)
    assert not Path("m.onnx").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opset": 11}, "11 to 17 for hailo"),
        ({"target": "hailo", "int8": True}, "is only for"),
        ({}, "exists already"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(finished_run, exported, options, message):
    with pytest.raises(InputError, match=message):
        export(finished_run, exported, **options)
