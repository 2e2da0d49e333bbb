"""Taking out the mean error of rounded weights."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from regraft.exporting.bias_correction import BiasCorrection
from regraft.exporting.int8_layers import Quantiser
from regraft.exporting.onnx import set_opset
from regraft.inference.onnx_runtime import LOGITS, PIXELS, channels_first, open_session


def convolution(rng, side, groups, has_bias):
    constants = {"w": rng.normal(size=(6, 3 // groups, side, side)), "b": rng.normal(size=6)}
    constants["w"][0] = 0  # a dead channel
    names = ["w", "b"] if has_bias else ["w"]
    node = helper.make_node(
        "Conv", [PIXELS, *names], [LOGITS], "layer", group=groups, pads=[side // 2] * 4
    )
    given, result = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, channels, 6, 6])
        for name, channels in ((PIXELS, 3), (LOGITS, 6))
    )
    tensors = [numpy_helper.from_array(constants[name].astype("f"), name) for name in names]
    model = helper.make_model(helper.make_graph([node], "one", [given], [result], tensors))
    set_opset(model, 18)
    return model


def outputs(model, pixels):
    return open_session(model.SerializeToString()).run(None, {PIXELS: channels_first(pixels)})[0]


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([1, 3, 5]), st.sampled_from([1, 3]), st.booleans())
def test_rounding_changes_no_mean_even_at_the_edges(seed, side, groups, has_bias):
    rng = np.random.default_rng(seed)
    model = convolution(rng, side, groups, has_bias)
    pixels = rng.integers(200, 256, (4, 6, 6, 3), np.uint8)
    correction = BiasCorrection(model, pixels, 3, model.graph.node)
    corrected, exact = correction.applied(lambda _: True), outputs(model, pixels)
    weights = numpy_helper.to_array(corrected.graph.initializer[0])

    assert all(len(np.unique(channel)) <= 7 for channel in weights)
    assert (outputs(corrected, pixels) - exact).mean((0, 2, 3)) == pytest.approx(0, abs=0.01)
    assert correction.applied(lambda _: False) == model


def test_the_quantiser_keeps_the_weights_that_the_biases_were_corrected_for(tmp_path):
    rng = np.random.default_rng(0)
    model, pixels = convolution(rng, 3, 1, True), rng.integers(0, 256, (4, 6, 6, 3), np.uint8)
    quantiser = Quantiser(model, pixels, tmp_path)
    expected = quantiser._correction.applied(lambda _: True).graph.initializer[0]
    graph = onnx.load_model_from_string(quantiser.quantised(0)).graph
    found = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    whole, scale = (found[f"{expected.name}_{part}"] for part in ("quantized", "scale"))

    assert whole * scale[:, None, None, None] == pytest.approx(
        numpy_helper.to_array(expected), abs=1e-5
    )
