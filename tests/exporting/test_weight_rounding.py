"""Rounding weights so that a layer's results change little."""

from unittest.mock import patch

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from regraft.exporting.int8_layers import Quantiser
from regraft.exporting.onnx import set_opset
from regraft.exporting.weight_rounding import RoundedWeights
from regraft.inference.onnx_runtime import LOGITS, PIXELS, channels_first, open_session


def convolution(rng, side=3, groups=1, has_bias=True, **options):
    constants = {"w": rng.normal(size=(24, 3 // groups, side, side)), "b": rng.normal(size=24)}
    constants["w"][0] = 0  # a dead channel
    names = ["w", "b"] if has_bias else ["w"]
    node = helper.make_node("Conv", [PIXELS, *names], [LOGITS], "layer", group=groups, **options)
    given, result = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, channels, None, None])
        for name, channels in ((PIXELS, 3), (LOGITS, 24))
    )
    tensors = [numpy_helper.from_array(constants[name].astype("f"), name) for name in names]
    model = helper.make_model(helper.make_graph([node], "one", [given], [result], tensors))
    set_opset(model, 18)
    return model


def outputs(model, pixels):
    return open_session(model.SerializeToString()).run(None, {PIXELS: channels_first(pixels)})[0]


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    side=st.sampled_from([1, 3, 5]),
    groups=st.sampled_from([1, 3]),
    has_bias=st.booleans(),
    pads=st.lists(st.integers(0, 2), min_size=4, max_size=4),
    strides=st.lists(st.integers(1, 2), min_size=2, max_size=2),
    dilations=st.lists(st.integers(1, 2), min_size=2, max_size=2),
)
def test_rounding_changes_no_mean_even_at_the_edges(seed, **options):
    rng = np.random.default_rng(seed)
    model, pixels = convolution(rng, **options), rng.integers(200, 256, (4, 9, 10, 3), np.uint8)
    with patch("regraft.exporting.weight_rounding._PLACES", 200):
        weights = RoundedWeights(model, model.graph.node, pixels, 3)
    rounded = weights.applied(lambda _: True)
    errors = outputs(rounded, pixels) - outputs(model, pixels)

    assert all(len(np.unique(w)) <= 7 for w in numpy_helper.to_array(rounded.graph.initializer[0]))
    assert errors.mean((0, 2, 3)) == pytest.approx(0, abs=0.01)
    assert weights.applied(lambda _: False) == model


@pytest.mark.parametrize("block", [10, 256])
def test_weights_make_up_for_each_other_on_new_images(block, monkeypatch):
    monkeypatch.setattr("regraft.exporting.weight_rounding._BLOCK", block)
    rng = np.random.default_rng(0)
    model = convolution(rng)
    smooth = rng.integers(0, 240, (80, 1, 1, 1)) + rng.integers(0, 16, (80, 9, 9, 3))
    seen, new = np.split(smooth.astype(np.uint8), 2)

    def noise(pixels):
        rounded = RoundedWeights(model, model.graph.node, pixels, 7).applied(lambda _: True)
        return (outputs(rounded, new) - outputs(model, new)).std((0, 2, 3)).mean()

    assert noise(seen) < 0.6 * noise(0 * seen)  # with blank images, each goes to its nearest step


def test_a_convolution_and_its_activation_are_in_int8_together(exported_file, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)
    quantiser = Quantiser(onnx.load(exported_file), pixels, tmp_path)
    after = {name: node.name for name, node in quantiser._activations.items()}

    assert after
    for in_float in range(0, len(quantiser.layers), 3):
        nodes = onnx.load_model_from_string(quantiser.quantised(in_float)).graph.node
        merged = {after.get(name) for name in quantiser.layers[in_float:]}
        assert not merged & {node.name for node in nodes}


def test_the_quantiser_keeps_the_weights_that_the_biases_were_corrected_for(tmp_path):
    rng = np.random.default_rng(0)
    model, pixels = convolution(rng), rng.integers(0, 256, (4, 6, 6, 3), np.uint8)
    quantiser = Quantiser(model, pixels, tmp_path)
    expected = quantiser._rounded.applied(lambda _: True).graph.initializer[0]
    graph = onnx.load_model_from_string(quantiser.quantised(0)).graph
    found = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    whole, scale = (found[f"{expected.name}_{part}"] for part in ("quantized", "scale"))

    assert whole * scale[:, None, None, None] == pytest.approx(
        numpy_helper.to_array(expected), abs=1e-5
    )
