"""IDX files, as MNIST and Fashion-MNIST are published."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import MOST_IMAGES, Listing, Split
from regraft.data.sources.memory import listing_of_arrays
from regraft.data.sources.tree import contents
from regraft.errors import InputError

MAX_BYTES = 4_000_000_000

_FILE = re.compile(r"(?:.*[-_])?(train|t10k|test)-(images|labels)[-.]idx[13]-ubyte(?:\.gz)?", re.I)
_UNSIGNED_BYTES = 0x800  # the magic number, less the count of dimensions


def read_idx_folder(folder: Path) -> Listing | None:
    """Labels are their numbers, as the files hold no names. None if there are no such files."""
    files: dict[tuple[Split, str], Path] = {}
    for path in map(Path, contents(folder).files):
        if match := _FILE.fullmatch(path.name):
            split = Split.TRAIN if match[1].lower() == "train" else Split.TEST
            twin = files.setdefault((split, match[2].lower()), path)
            if twin.name != path.name.removesuffix(".gz") and twin != path:
                raise InputError(f"{folder} has both {twin.name} and {path.name}. Keep one set.")
    if not files:
        return None

    parts = {}
    for split in sorted({split for split, _ in files}):
        for kind in ("images", "labels"):
            if (split, kind) not in files:
                raise InputError(f"{folder} lacks the IDX file of its {split} {kind}.")
        parts[split] = read_idx(files[split, "images"], 3), read_idx(files[split, "labels"], 1)

    count = 1 + max(int(labels.max(initial=0)) for _, labels in parts.values())
    return listing_of_arrays(folder.name, [str(label) for label in range(count)], parts)


def read_idx(path: Path, dimensions: int) -> NDArray[np.uint8]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{1 + dimensions}I", file.read(4 + 4 * dimensions))
            if magic != _UNSIGNED_BYTES + dimensions:
                raise ValueError(f"its magic number is {magic}, not {_UNSIGNED_BYTES + dimensions}")
            if not 0 < math.prod(shape) <= MAX_BYTES or shape[0] > MOST_IMAGES:
                limits = f"{MAX_BYTES:,} bytes and {MOST_IMAGES:,} images"
                raise ValueError(f"its shape is {shape}; the limits are {limits}")
            values = file.read(math.prod(shape) + 1)

        if len(values) != math.prod(shape):
            raise ValueError(f"its length does not match its shape, {shape}")
        array = np.frombuffer(values, np.uint8).reshape(shape)
        is_transposed = dimensions == 3 and path.name.lower().startswith("emnist")
        return array.transpose(0, 2, 1) if is_transposed else array
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise InputError(f"{path} is not a whole IDX file: {error}.") from None
