"""How fast this device runs a backbone. It is measured once, and then remembered."""

import platform
import time
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np
import torch
from pydantic import TypeAdapter

from regraft.images.framing import Framing
from regraft.inference.batches import batch_size
from regraft.inference.spec import Architecture
from regraft.networks.backbone import UndrawnWeights, build_backbone
from regraft.networks.zoo import Entry
from regraft.storage import cache_root, key_of, write_json
from regraft.training.devices import Device
from regraft.training.freezing import frozen_copy, scoring_device

_SIDE, _TIMINGS = 112, 3
_KEPT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Speed:
    seconds_a_pixel: float  # of a frozen pass
    megabytes: float  # of fp32 weights


def speed_of(entry: Entry, device: Device, alone: bool = False) -> Speed:
    """In batches, or for one image `alone`. Remembering it keeps a plan the same each run."""
    machine = platform.node(), platform.processor(), str(device), torch.__version__
    path = cache_root() / "speeds" / key_of(entry.architecture, entry.options, machine, alone)
    with suppress(OSError, ValueError):
        if time.time() - path.stat().st_mtime < _KEPT_SECONDS:
            return TypeAdapter(Speed).validate_json(path.read_bytes())

    speed = _measure(entry, device, alone)
    with suppress(OSError):
        write_json(path, asdict(speed))
    return speed


def _measure(entry: Entry, device: Device, alone: bool) -> Speed:
    """Zeros take as long as real weights, so nothing is downloaded for a network not chosen."""
    framing = Framing(_SIDE, _SIDE) if entry.takes_any_size else Framing(*entry.size)
    with torch.random.fork_rng(devices=[]), UndrawnWeights():
        backbone = build_backbone(
            Architecture(name=entry.architecture, options=entry.options), framing
        )
    device = scoring_device(backbone, device)
    frozen, taps = frozen_copy(backbone, device), backbone.default_taps
    compute = device.computing(lambda images: frozen(images / 255, taps)[0])

    count = 1 if alone else max(batch_size(framing, device.accelerated) // 4, 1)
    pixels = np.full((count, *framing.shape), 128, np.uint8)
    seconds = []
    for _ in range(_TIMINGS):
        start = time.perf_counter()
        compute(pixels)
        seconds.append(time.perf_counter() - start)
    megabytes = 4 * sum(parameter.numel() for parameter in backbone.parameters()) / 1e6
    return Speed(min(seconds) / pixels[..., 0].size, megabytes)
