"""Replaying a forward and backward pass as one CUDA graph.

With a small network or batch, Python takes longer to launch the kernels than they take to run.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from regraft.runtime.devices import Device

_PLAIN_CALLS = 3  # in which the libraries set themselves up, as they may not during a capture


class GraphedPass:
    """A `function` of tensors that sets the gradients of `parameters`, which must have none.

    Every call must give it the same shapes, and find the network in the same mode.
    """

    def __init__(
        self, function: Callable[..., Tensor], parameters: Iterable[nn.Parameter], device: Device
    ) -> None:
        self._function, self._parameters, self._device = function, list(parameters), device
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._calls += 1
        if self._calls == _PLAIN_CALLS + 1 and self._has_room():
            self._capture(inputs)
        if self._graph is None:
            return self._function(*inputs)

        for kept, given in zip(self._inputs, inputs, strict=True):
            kept.copy_(given)
        self._graph.replay()
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient
        return self._output.clone()

    def _has_room(self) -> bool:
        """A graph keeps its activations, beside those of scoring and of a shorter batch."""
        where = self._device.where
        peak = torch.cuda.max_memory_allocated(where) - torch.cuda.memory_allocated(where)
        return self._device.has_room_for(peak)

    def _capture(self, inputs: tuple[Tensor, ...]) -> None:
        """Nothing is computed yet."""
        self._inputs, graph = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            self._output = self._function(*self._inputs)
        self._graph, self._gradients = graph, [parameter.grad for parameter in self._parameters]
