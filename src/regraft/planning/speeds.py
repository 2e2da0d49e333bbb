"""How fast this device runs a backbone. It is measured once, and then remembered."""

import platform
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import TypeAdapter

from regraft.images.framing import Framing
from regraft.inference.batches import batch_size
from regraft.inference.spec import Architecture
from regraft.networks.backbone import Backbone, SkipInit, build_backbone
from regraft.networks.registry import ModelEntry
from regraft.runtime.devices import Device
from regraft.runtime.frozen import frozen_copy, scoring_device, use_fast_attention
from regraft.runtime.memory import WithinMemory
from regraft.storage import cache_root, key_of, write_json
from regraft.training.trimming import trim

# Forward, exact or rounded; or with gradients.
Use = Literal["frozen", "int8", "training"]

_TIMINGS, _STEADY_SECONDS = 3, 0.05  # a pass that takes longer is timed only twice
_KEPT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Speed:
    seconds_per_pixel: float
    megabytes: float  # of fp32 weights


_unsaved: dict[Path, Any] = {}  # where the cache cannot be written


def speed_of(
    entry: ModelEntry,
    device: Device,
    use: Use = "frozen",
    side: int = 112,
    depth: int | None = None,
    layers: tuple[str, ...] = (),
) -> Speed:
    """`layers` are those that are trained, if not all are."""
    architecture = Architecture(name=entry.architecture, options=entry.options, depth=depth)
    measure = partial(_measure, entry, architecture, device, use, side, layers)
    key = architecture.model_dump(), device.arithmetic, use, side, layers
    return remembered(Speed, measure, *key)


def remembered[T](kind: type[T], measure: Callable[[], T], *key: object) -> T:
    """A measurement on this machine. Remembering it keeps a plan the same each run."""
    machine, adapter = (platform.node(), platform.processor(), torch.__version__), TypeAdapter(kind)
    path = cache_root() / "speeds" / key_of(machine, *key)
    with suppress(OSError, ValueError):
        if time.time() - path.stat().st_mtime < _KEPT_SECONDS:
            return adapter.validate_json(path.read_bytes())

    speed: T = _unsaved.get(path) or measure()
    try:
        write_json(path, adapter.dump_python(speed))
    except OSError:
        _unsaved[path] = speed
    return speed


def _measure(
    entry: ModelEntry,
    architecture: Architecture,
    device: Device,
    use: Use,
    side: int,
    layers: tuple[str, ...],
) -> Speed:
    """Zeros take as long as real weights, so nothing is downloaded for a network not chosen."""
    framing = Framing(side, side) if entry.takes_any_size else Framing(*entry.size)
    with torch.random.fork_rng(devices=[]), SkipInit():
        backbone = build_backbone(architecture, framing)
    megabytes = 4 * sum(parameter.numel() for parameter in backbone.parameters()) / 1e6

    full = batch_size(framing, device.accelerated)
    count = min(max(full // 2, 2), 64) if use == "training" else max(full // 4, 1)
    if use == "int8":
        count += -count % torch.get_num_threads()
    if use == "training":
        run = _training_pass(backbone, device, layers)
    else:
        run = _frozen_pass(backbone, device, use == "int8")
    pixels, seconds = np.full((count, *framing.shape), 128, np.uint8), []
    for _ in range(_TIMINGS):
        start = time.perf_counter()
        run(pixels)
        seconds.append(time.perf_counter() - start)
        if len(seconds) > 1 and min(seconds) > _STEADY_SECONDS:
            break
    return Speed(min(seconds) / pixels[..., 0].size, megabytes)


def _frozen_pass(
    backbone: Backbone, device: Device, int8: bool
) -> Callable[[NDArray[np.uint8]], object]:
    device = scoring_device(backbone, device)
    frozen = partial(frozen_copy(backbone, device, int8), taps=backbone.default_taps)
    return device.computing(lambda images: frozen(images / 255)[0])


def _training_pass(
    backbone: Backbone, device: Device, layers: tuple[str, ...]
) -> Callable[[NDArray[np.uint8]], object]:
    trim(backbone)
    use_fast_attention(device.place(backbone).train(), device)
    named = [layer for name, layer in backbone.net.named_modules() if name in layers]
    if trained := [parameter for layer in named for parameter in layer.parameters()]:
        backbone.requires_grad_(False).eval()
        for parameter in trained:
            parameter.requires_grad_()

    def run(pixels: NDArray[np.uint8]) -> NDArray[np.float64]:
        with torch.enable_grad(), device.autocast():
            total = backbone(device.images(pixels) / 255)[0].sum()
        total.backward()
        return np.array([total.item()])  # which waits for an accelerator

    return WithinMemory(run, device.where)
