"""A Listing from data sets that are stored as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.data.listing import Classes, Listing, Split
from regraft.errors import InputError


def listing_of_arrays(
    name: str, classes: Sequence[str], parts: Mapping[Split, tuple[NDArray[Any], NDArray[Any]]]
) -> Listing:
    """`parts` has the images and the class indices of each split."""
    for split, (images, labels) in parts.items():
        if len(images) != len(labels):
            raise InputError(f"{name} has {len(images)} {split} images but {len(labels)} labels.")
        if len(labels) and not 0 <= labels.min() <= labels.max() < len(classes):
            raise InputError(f"{name} has {split} labels outside its {len(classes)} classes.")

    return Listing(
        name=name,
        classes=Classes.of(classes),
        paths=[f"{split}/{i}" for split, (images, _) in parts.items() for i in range(len(images))],
        items=[image for images, _ in parts.values() for image in images],
        labels=np.concatenate([labels for _, labels in parts.values()]).astype(np.intp),
        splits=np.repeat(np.array(list(parts), np.int8), [len(part[1]) for part in parts.values()]),
    )
