"""Heads in the operators of a chip."""

import math

import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st

import regraft
from pictures import placed, specked
from regraft.exporting import hailo
from regraft.exporting.folding import folded
from regraft.networks.novelty import novelty_features

HEADS = {
    "final": {"probe.depth_weights": 0},
    "depths": {"probe.depth_weights": 1},
    "position": {"head.kind": "position"},
    "patches": {"head.kind": "patches"},
}


@pytest.fixture
def for_chip(fit, monkeypatch):
    monkeypatch.setattr("regraft.probing.patches._FEWEST_STEPS", 20)

    def train(head, target="hailo", **settings):
        images, labels = specked(40, 0, 64)[:2] if head == "patches" else placed(40, 0)
        data = {"train": (images, labels), "test": (images[:4] // 2, labels[:4])}
        settings |= HEADS[head]
        return fit(data, recipe="probe", size="76x96", target=target, settings=settings), images

    return train


@pytest.mark.parametrize("head", HEADS)
def test_folding_changes_neither_logits_nor_novelty(for_chip, head, monkeypatch):
    monkeypatch.setattr(hailo, "check", lambda _: None)
    model = for_chip(head)[0].model
    pixels, module = 255 * torch.rand(3, 3, 76, 96), folded(model)
    with torch.no_grad():
        logits, features = module(model.normalise(pixels))
        expected = model.logits_and_novelty(pixels)

    assert logits == pytest.approx(expected[0], rel=1e-3, abs=1e-2)
    assert module.novelty(features, pixels) == pytest.approx(expected[1], rel=1e-3)
    assert novelty_features(features, module.novelty.shape).shape == features.shape


@pytest.mark.parametrize(
    "head", ["position", *(pytest.param(h, marks=pytest.mark.slow) for h in ("depths", "patches"))]
)
def test_each_head_is_exported_for_hailo_and_pools_in_small_steps(for_chip, head):
    run, images = for_chip(head)
    regraft.export(run, out="chip", progress=False)
    nodes = onnx.load("chip/model.onnx").graph.node
    pools = [node for node in nodes if node.op_type.endswith("Pool")]
    sides = {side for node in pools for side in hailo._kernel_of(node)}

    assert {node.op_type for node in nodes} <= hailo.OPERATORS
    assert sides <= {*range(1, 9), 19}  # 76 pixels are 19 places, which no step divides
    ours, theirs = (regraft.load(model).predict(images[:5]) for model in (run, "chip/model.onnx"))
    for a, b in zip(ours, theirs, strict=True):
        assert b.probabilities == pytest.approx(a.probabilities, abs=1e-3)
        assert b.novelty == pytest.approx(a.novelty, rel=0.01)


@given(st.integers(1, 512))
def test_the_steps_cover_a_side_exactly(side):
    factors = list(hailo._factors(side))
    assert math.prod(factors) == side
    assert all(f <= 8 or all(f % divisor for divisor in range(2, f)) for f in factors)


@pytest.mark.slow
@pytest.mark.parametrize("head", HEADS)
def test_litert_is_in_int8_from_the_pixels_to_the_logits(for_chip, head, monkeypatch):
    monkeypatch.setattr("regraft.exporting.int8._judged", lambda *_: (True, ""))
    monkeypatch.setattr("regraft.exporting.int8._MOST_NOVELTY_ERROR", math.inf)
    run, _ = for_chip(head, "litert", **{"decisions.unknown_rate": 0})
    interpreter = Interpreter(regraft.export(run, int8=True, progress=False).path)
    types = {tensor["index"]: tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    operators = interpreter._get_ops_details()
    in_float = {op["op_name"] for op in operators if types[op["outputs"][0]] == np.float32}

    assert in_float <= {"DEQUANTIZE", "SOFTMAX", "RESHAPE", "DELEGATE"}


def test_a_run_for_a_chip_solves_the_head_of_an_earlier_run_again(fit, photos, monkeypatch):
    monkeypatch.setattr(hailo, "check", lambda _: None)
    parent = fit(
        photos, settings={"probe.depth_weights": 1, "train.epochs": 1, "train.must_win": False}
    )
    child = fit(photos, start_from=parent, target="hailo")

    assert child.model.spec.architecture.for_chips
    assert [stage.kind for stage in child.recipe.stages] == ["probe", "train"]
    assert child.metrics.accuracy == 1
