import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import ModelT
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx.helper import make_graph, make_model, make_node, make_tensor_value_info

import regraft
from pictures import picture, placed, specked
from regraft.errors import InputError
from regraft.exporting.litert.translation import translated
from regraft.exporting.onnx import set_opset
from regraft.inference.onnx_runtime import open_session

PICTURES = [picture(colour, 700 + seed) for colour in ("red", "blue", "grey") for seed in range(2)]
UNTRAINED = {"model.pretrained": False}


def export(run, out="m.tflite", **options):
    return regraft.export(run, out=out, progress=False, **options)


def assert_predicts_as(run, path, pictures=PICTURES, **options):
    ours, theirs = regraft.load(run, **options), regraft.load(path)
    for a, b in zip(ours.predict(pictures), theirs.predict(pictures), strict=True):
        assert b.probabilities == pytest.approx(a.probabilities, abs=1e-3)
        assert b.novelty == (a.novelty and pytest.approx(a.novelty, rel=0.01))


@pytest.fixture(scope="module")
def exported(finished_run, tmp_path_factory):
    return Path(export(finished_run, tmp_path_factory.mktemp("litert") / "m.tflite").path)


def test_the_file_predicts_as_the_run_and_holds_its_labels(exported, finished_run, photos):
    assert_predicts_as(finished_run, exported)
    assert regraft.evaluate(exported, photos, progress=False).accuracy == 1
    assert zipfile.ZipFile(exported).read("labels.txt") == b"blue\ngreen\nred\n"
    assert not any(mark in exported.read_bytes() for mark in (b"site-packages", b"pytest"))


def test_a_plain_interpreter_needs_only_pixels(exported):
    interpreter = Interpreter(str(exported))
    pixels = np.asarray(picture("red", 1).resize((32, 32)), np.float32)[None]
    found = interpreter.get_signature_runner()(pixels=pixels)

    assert found["probabilities"].argmax() == 2
    assert found["novelty"].shape == (1, 1)


@pytest.mark.slow
def test_predicting_imports_no_torch(exported, photos):
    command = [sys.executable, "-X", "importtime", "-m", "regraft", "predict", exported, photos]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "red" in done.stdout
    assert " torch" not in done.stderr


@pytest.mark.parametrize("kept", [0, 7, 0.5])
def test_a_file_that_is_cut_short_says_so(exported, kept):
    content = exported.read_bytes()
    Path("m.tflite").write_bytes(content[: int(kept * len(content)) if kept < 1 else kept])
    with pytest.raises(InputError, match=r"not a whole \.tflite file"):
        regraft.load("m.tflite")


def test_int8_has_every_convolution_in_int8_and_keeps_the_answers(finished_run, photos):
    figures = export(finished_run, int8=True, data=photos).int8
    interpreter = Interpreter("m.tflite")
    types = {tensor["index"]: tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    convolutions = [op for op in interpreter._get_ops_details() if op["op_name"] == "CONV_2D"]

    assert {types[index] for op in convolutions for index in op["inputs"][:2]} == {np.int8}
    assert not any(
        b.offset for b in ModelT.InitFromPackedBuf(Path("m.tflite").read_bytes()).buffers
    )
    assert figures.int8.bytes < 0.6 * figures.fp32.bytes
    assert figures.int8.score == regraft.evaluate("m.tflite", photos, progress=False).accuracy == 1
    assert zipfile.ZipFile("m.tflite").namelist() == ["labels.txt"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "mobilenetv3_small_050",
        "mobilenetv2_035",
        "test_efficientnet",
        "test_convnext",
        "test_vit",
        "test_byobnet",
        "vgg-a",
    ],
)
def test_every_family_is_exported(fit, photos, name):
    settings = UNTRAINED | {"model.vgg.top": "pool"}
    run = fit(photos, model=name, size="48x64", recipe="probe", settings=settings)
    assert_predicts_as(run, export(run).path)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["position", "patches", "tiles", "labels", "one logit", "grey"])
def test_every_head_and_task_is_exported(fit, case, monkeypatch):
    monkeypatch.setattr("regraft.probing.patches._FEWEST_STEPS", 20)
    monkeypatch.setattr("regraft.networks.build.TILE_SIDE", 64)
    images, labels = placed(40, 0) if case == "position" else specked(40, 0, 64)[:2]
    tiles = UNTRAINED | {"head.kind": "patches", "model.depth": 1}
    options = {
        "position": {"size": 76, "settings": {"head.kind": "position"}},
        "patches": {"size": 76, "settings": {"head.kind": "patches"}},
        "tiles": {"model": "vit_tiny_patch16_224", "size": "70x90", "settings": tiles},
        "one logit": {"settings": {"head.one_logit": True}, "unknown_rate": 0},
        "grey": {"settings": {"input.channels": 1}},
    }
    if case == "labels":
        labels = np.column_stack([labels, np.arange(40) % 3]) > 0
    data = {"train": (images, labels), "test": (images[:4] // 2, labels[:4])}
    run = fit(data, recipe="probe", **options.get(case, {}))
    assert_predicts_as(run, export(run).path, images[:6])


def test_a_network_that_cannot_be_exported_is_refused_before_training(fit, photos):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 32), torch.nn.Softplus(), torch.nn.Flatten())
    with pytest.raises(InputError, match="cannot be exported for LiteRT"):
        fit(photos, model=module, target="litert", out="run")
    assert not Path("run/model.safetensors").exists()


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(
    kind=st.sampled_from(["Conv", "MaxPool", "AveragePool"]),
    sides=pairs(4, 11),
    kernel=pairs(1, 4),
    strides=pairs(1, 3),
    pads=pairs(0, 2),
    switches=pairs(0, 1),
    groups=st.sampled_from([1, 2, 4]),
)
def test_any_window_gives_what_onnx_runtime_does(
    kind, sides, kernel, strides, pads, switches, groups
):
    assume(all(2 * pad <= side for pad, side in zip(pads, kernel, strict=True)))
    random, window = np.random.default_rng(0), {"kernel_shape": kernel, "strides": strides}
    window |= {
        "Conv": {"group": groups, "dilations": [1 + (switches[0] and max(kernel) < 3)] * 2},
        "MaxPool": {"ceil_mode": switches[0]},
        "AveragePool": {"ceil_mode": switches[0], "count_include_pad": switches[1]},
    }[kind]
    weight = random.standard_normal((8, 4 // groups, *kernel), np.float32)
    nodes = [
        make_node(kind, ["x", "w"][: 1 + (kind == "Conv")], ["map"], pads=pads * 2, **window),
        make_node("Flatten", ["map"], ["y"]),
    ]
    x, y = (make_tensor_value_info(*v) for v in (("x", 1, (1, 4, *sides)), ("y", 1, None)))
    model = make_model(
        make_graph(nodes, "g", [x], [y], [onnx.numpy_helper.from_array(weight, "w")])
    )
    set_opset(model, 22)
    model = onnx.shape_inference.infer_shapes(model)

    values = random.standard_normal((1, 4, *sides), np.float32)
    (expected,) = open_session(model.SerializeToString()).run(None, {"x": values})
    run = Interpreter(model_content=translated(model.graph, ["y"], {})).get_signature_runner()
    assert run(x=values.transpose(0, 2, 3, 1))["y"] == pytest.approx(expected, abs=1e-4)
