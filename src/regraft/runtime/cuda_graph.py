"""A training step as a CUDA graph: one launch in place of hundreds.

With small images or batches, a GPU finishes each kernel sooner than Python can ask for the next.
"""

from collections.abc import Callable

import torch
from torch import Tensor


class GraphedStep:
    """Records `step` without running it. A call then runs it on other tensors of the same shapes.

    It must have run before, read nothing back from the GPU and keep its weights where they are.
    """

    def __init__(
        self, step: Callable[..., Tensor], optimizer: torch.optim.Optimizer, *inputs: Tensor
    ) -> None:
        self._graph, self._inputs = torch.cuda.CUDAGraph(), [one.clone() for one in inputs]
        for group in optimizer.param_groups:
            group["capturable"] = True
        try:
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._output = step(*self._inputs)
        finally:
            for group in optimizer.param_groups:
                group["capturable"] = False  # as a checkpoint may be resumed on any device

    def __call__(self, *inputs: Tensor) -> Tensor:
        for recorded, given in zip(self._inputs, inputs, strict=True):
            recorded.copy_(given)
        self._graph.replay()
        return self._output.clone()
