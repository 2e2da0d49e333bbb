"""A `.tflite` file in int8, up to its logits if they bear it. LiteRT's quantiser does it."""

import io
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools.flatbuffer_utils import (
    convert_object_to_bytearray,
    read_model_from_bytearray,
)
from litert_quantizer import Quantizer, qtyping
from litert_quantizer.calibrator import Calibrator
from litert_quantizer.recipe_manager import RecipeManager
from litert_quantizer.utils.qsv_utils import min_max_update
from numpy.typing import NDArray

from regraft.exporting.int8 import NOVELTY_WEIGHTS, Rounding
from regraft.exporting.litert.metadata import with_labels
from regraft.exporting.litert.translation import AROUND_THEM, CONVOLUTIONS
from regraft.exporting.onnx import leading_to, quiet
from regraft.exporting.weight_rounding import RoundedWeights
from regraft.inference.litert_runtime import SIGNATURE, litert_predictor, spec_in
from regraft.inference.onnx_runtime import LOGITS, PIXELS
from regraft.parallel import cores

_TO_THE_LOGITS = f"{CONVOLUTIONS}|{AROUND_THEM}"
_LARGEST_WEIGHT = 127


def rounding(source: onnx.ModelProto, translate: Callable[[onnx.ModelProto], bytes]) -> Rounding:
    """For the file that `translate` makes of `source`."""

    def tries(content: bytes, pixels: NDArray[np.uint8]) -> Iterator[tuple[str, bytes]]:
        """None has a layer of the backbone in float: an accelerator would hand its work back."""
        layers = leading_to([LOGITS], source.graph.node)
        weights = RoundedWeights(source, layers, pixels, _LARGEST_WEIGHT)
        if spec_in(content).architecture.for_chips:
            rounded = translate(weights.applied(lambda _: True))
            yield "The backbone and the head", _quantised(rounded, pixels, _TO_THE_LOGITS)
        rounded = translate(weights.applied(lambda node: node.op_type == "Conv"))
        yield "The backbone", _quantised(rounded, pixels, CONVOLUTIONS)

    return Rounding(litert_predictor, tries, _with_novelty_scaled)


def _quantised(content: bytes, pixels: NDArray[np.uint8], scopes: str) -> bytes:
    images = [{PIXELS: image[None].astype(np.float32)} for image in pixels]
    with quiet(), redirect_stderr(io.StringIO()):  # where it draws progress bars
        recipe = RecipeManager()
        recipe.add_static_config(scopes, qtyping.TFLOperationName.ALL_SUPPORTED, 8, 8)
        # By default it averages the images' ranges. That clips, and gave five times the error.
        calibrator = Calibrator(content, cores(), qsv_update_func=min_max_update)
        calibrator.calibrate({SIGNATURE: images}, recipe)
        quantiser = Quantizer(content, recipe.get_quantization_recipe())
        result = quantiser.quantize(calibrator.get_model_qsvs(), enable_progress_report=False)

    # It puts large buffers after the model, where the readers of metadata do not look.
    model = read_model_from_bytearray(np.frombuffer(result.quantized_model, np.uint8))
    return with_labels(bytes(convert_object_to_bytearray(model)), spec_in(content))


def _with_novelty_scaled(content: bytes, factor: float) -> bytes:
    changed = bytearray(content)
    model = schema.Model.GetRootAs(changed)
    tensors = map(model.Subgraphs(0).Tensors, range(model.Subgraphs(0).TensorsLength()))
    (tensor,) = (tensor for tensor in tensors if NOVELTY_WEIGHTS in tensor.Name().decode())
    model.Buffers(tensor.Buffer()).DataAsNumpy().view("<f4")[:] *= factor
    return bytes(changed)
