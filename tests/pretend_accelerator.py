"""An accelerator that computes on the CPU, and refuses what CUDA or MPS would.

Importing this changes torch for good, so it is for a process of its own.
"""

import threading

import torch
from torch.utils import _pytree as pytree
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from regraft.runtime import hardware

KIND = "pretend"
_setup_privateuseone_for_python_backend(KIND)
DEVICE, CPU, aten = torch.device(KIND, 0), torch.device("cpu"), torch.ops.aten
torch.pretend.manual_seed = torch.default_generator.manual_seed
torch.pretend.get_amp_supported_dtype = lambda: [torch.float16]
hardware.device_counts = lambda: {KIND: 1, "cpu": 1}

state = {
    "room": 10**9,  # the images that a convolution can take
    "convolutions": 0,
    "thread": threading.current_thread(),  # with None, the next to come has the device
}

_INDEXING = aten.index.Tensor, aten._index_put_impl_.default


def _refuse_misuse(operator, tensors):
    thread = threading.current_thread()
    state["thread"] = state["thread"] or thread
    # A backward pass runs in a thread of torch's own, which Python did not start.
    if thread is not state["thread"] and not isinstance(thread, threading._DummyThread):
        raise AssertionError(f"{operator} in a second thread")
    is_indexed = operator in _INDEXING and isinstance(tensors[0], OnDevice)
    may_mix = is_indexed or operator is aten.copy_.default
    for tensor in tensors:
        if isinstance(tensor, OnDevice) and tensor.dtype == torch.float64:
            raise AssertionError(f"{operator} in float64")
        if not isinstance(tensor, OnDevice) and tensor.ndim and not may_mix:
            raise AssertionError(f"{operator} on mixed devices")


def _refuse_as_mps(operator, arguments):
    if operator is aten._foreach_norm.Scalar:
        raise AssertionError("clipping gradients with foreach=True")
    # In inference mode, operators arrive under their outer names.
    if operator in (aten._adaptive_avg_pool2d.default, aten.adaptive_avg_pool2d.default):
        sides = zip(arguments[0].shape[2:], arguments[1], strict=True)
        if any(max(pair) % min(pair) for pair in sides):
            raise AssertionError("adaptive pooling by a factor that is not whole")
    if operator in (aten.convolution.default, aten.conv2d.default):
        images = arguments[0]
        state["convolutions"] += 1
        if len(images) > state["room"]:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GiB)")
        if not images.is_contiguous():
            raise AssertionError("a convolution of channels-last images")


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        # Made outside inference mode, so that a view of a weight can share its version counter.
        with torch.inference_mode(False):
            tensor = cls._make_wrapper_subclass(
                cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
            )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments, options=None):
        options = options or {}
        given = [t for t in pytree.tree_leaves((arguments, options)) if torch.is_tensor(t)]
        _refuse_misuse(operator, given)
        _refuse_as_mps(operator, arguments)

        plain, plain_options = pytree.tree_map_only(cls, lambda t: t.held, (arguments, options))
        if "device" in options:
            plain_options["device"] = CPU
        result = operator(*plain, **plain_options)
        if options.get("device") == CPU:
            return result.clone()

        changed = {id(getattr(t, "held", t)): t for t in given if operator._schema.is_mutable}
        return pytree.tree_map_only(
            torch.Tensor, lambda t: changed[id(t)] if id(t) in changed else cls(t), result
        )

    def __repr__(self):
        return f"OnDevice({self.held})"

    def tolist(self):
        return self.held.tolist()

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = OnDevice(self.held.clone())
        if isinstance(self, torch.nn.Parameter):
            twin = torch.nn.Parameter(twin, self.requires_grad)
        return memo.setdefault(id(self), twin)


def _allocating(operator):
    def allocate(*arguments, **options):
        tensor = OnDevice(operator(*arguments, **options | {"device": CPU}))
        _refuse_misuse(operator, [tensor])
        return tensor

    return allocate


def _copy_from(source, target, non_blocking=False):
    getattr(target, "held", target).copy_(getattr(source, "held", source))
    return target


_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("empty.memory_format", _allocating(aten.empty.memory_format), "PrivateUse1")
_kernels.impl("empty_strided", _allocating(aten.empty_strided.default), "PrivateUse1")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
