"""CIFAR-10, as pickled batches or as binary ones."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import Listing, Split
from regraft.data.sources.memory import listing_of_arrays
from regraft.errors import InputError

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

_BATCHES = {Split.TRAIN: [f"data_batch_{n}" for n in range(1, 6)], Split.TEST: ["test_batch"]}
_PIXEL_BYTES = 3 * 32 * 32

Batch = tuple[NDArray[np.uint8], NDArray[Any]]


def read_cifar_folder(folder: Path) -> Listing | None:
    """None if the folder has no first batch."""
    suffix = ".bin" if (folder / "data_batch_1.bin").is_file() else ""
    if not (folder / f"data_batch_1{suffix}").is_file():
        return None
    read = _read_binary if suffix else _read_pickled

    parts = {}
    for split, names in _BATCHES.items():
        batches = []
        for path in (folder / f"{name}{suffix}" for name in names):
            try:
                batches.append(read(path))
            except Exception as error:  # unpickling bad bytes raises many types
                raise InputError(f"{path} is not a whole CIFAR-10 batch: {error}.") from None

        planes, labels = (np.concatenate(column) for column in zip(*batches, strict=True))
        parts[split] = np.ascontiguousarray(planes.transpose(0, 2, 3, 1)), labels
    return listing_of_arrays("cifar10", CLASSES, parts)


def _read_binary(path: Path) -> Batch:
    records = np.fromfile(path, np.uint8).reshape(-1, 1 + _PIXEL_BYTES)
    return records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]


def _read_pickled(path: Path) -> Batch:
    with path.open("rb") as file:
        batch = _ArrayUnpickler(file, encoding="latin1").load()
    batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
    planes = np.frombuffer(batch["data"].content, np.uint8).reshape(-1, 3, 32, 32)
    return planes, np.array(batch["labels"], dtype=np.intp).reshape(len(planes))


class _Array:
    """Stands in for NumPy's array and dtype, and keeps only the bytes that they are given."""

    def __init__(self, *arguments: Any) -> None:
        self.content = arguments[0] if arguments else b""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.content = state[-1].encode("latin1") if isinstance(state[-1], str) else state[-1]


class _ArrayUnpickler(pickle.Unpickler):
    """Lets a pickle call nothing but the stand-in above and a text encoder."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in (
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        ):
            return _Array
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
