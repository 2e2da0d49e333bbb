"""What a model can be exported as. Each target is written by its own module in `exporting/`."""

from dataclasses import dataclass
from typing import Literal

Target = Literal["onnx", "litert", "hailo", "state-dict"]


@dataclass(frozen=True)
class TargetRules:
    file_name: str  # in the run folder, unless the user gives another
    suffixes: tuple[str, ...] = ()  # none for a folder
    also_writes: tuple[str, ...] = ()  # files beside it, by what is added to its name
    opsets: range = range(0)
    needs_images: bool = False  # beyond the few that the run folder keeps
    takes_any_head: bool = False  # else `fit` keeps to the final features
    takes_transformers: bool = True
    for_chips: bool = False  # convolutional networks are pooled in ways that work in integers
    is_tried_first: bool = True  # by `fit`, before it trains
    has_int8: bool = False
    timed_as: Target = "onnx"  # for a limit on latency


TARGETS: dict[Target, TargetRules] = {
    "onnx": TargetRules(
        "model.onnx",
        (".onnx",),
        opsets=range(18, 23),
        takes_any_head=True,
        is_tried_first=False,
        has_int8=True,
    ),
    "litert": TargetRules(
        "model.tflite",
        (".tflite",),
        takes_any_head=True,
        for_chips=True,
        has_int8=True,
        timed_as="litert",
    ),
    "hailo": TargetRules(
        "hailo",
        opsets=range(11, 18),
        needs_images=True,
        takes_any_head=True,
        takes_transformers=False,
        for_chips=True,
    ),
    "state-dict": TargetRules("state-dict.pth", (".pth", ".pt"), also_writes=(".json",)),
}
RUNNABLE = ".onnx", ".tflite"  # the endings of the exports that `load` opens
