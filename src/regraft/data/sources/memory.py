"""Images that are in memory: arrays, lists, or a torch Dataset."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regraft.data.items import File, InMemory, Item, LazyItems
from regraft.data.listing import Classes, Listing, Split, index_any
from regraft.data.sources.grids import cell_text
from regraft.data.sources.tree import split_named
from regraft.errors import InputError, UnreadableImage
from regraft.events import job
from regraft.images.decoding import as_pixels

_KEPT_BYTES = 1_000_000_000  # of a Dataset's images; it is asked again for the rest

_USAGE = (
    "Give a path, a DataFrame, (images, labels), a Dataset of (image, label) pairs, "
    'or a dictionary such as {"train": ..., "test": ...} of those two.'
)


def read_memory(data: Any) -> Listing:
    parts = data if isinstance(data, Mapping) else {"train": data}
    entries: list[Item | tuple[Any, int]] = []
    paths, splits, labels, room = [], [], [], _KEPT_BYTES
    for name, part in parts.items():
        if not (split := split_named(str(name))):
            raise InputError(f'"{name}" is not a split. {_USAGE}')

        examples, names = _examples(part), _class_names(part)
        with job("Listing images", len(examples)) as advance:
            for index in range(len(examples)):
                item, label = _example(examples, index, f"{split}/{index}")
                room -= _bytes_in_memory(item)
                entries.append(item if room > 0 or examples is not part else (part, index))
                paths.append(item.path if isinstance(item, File) else f"{split}/{index}")
                splits.append(split if len(parts) > 1 else Split.NONE)
                labels.append(_label(label, names, paths[-1]))
                advance(1)

    if not labels:
        raise InputError("There are no images in the data.")
    classes, indices = _indexed(labels)
    items = LazyItems(_fetched, entries)
    return Listing("data", classes, paths, items, indices, np.array(splits, np.int8))


def _fetched(entry: Item | tuple[Any, int]) -> Item:
    """An item that was kept, or else the one at an index of a Dataset."""
    return _item(entry[0][entry[1]][0]) if isinstance(entry, tuple) else entry


def _bytes_in_memory(item: Item) -> int:
    if not isinstance(item, InMemory):
        return 0
    image = item.image
    return (
        3 * image.width * image.height
        if isinstance(image, Image.Image)
        else np.asarray(image).nbytes
    )


def _class_names(dataset: Any) -> Sequence[str] | None:
    """Those of a torchvision-style Dataset, through any Subsets, unless it changes its labels."""
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        dataset = dataset.dataset
    return None if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", None)


def _examples(part: Any) -> Any:
    """Something that gives a (image, label) pair for each index."""
    is_pair = isinstance(part, tuple) and len(part) == 2 and not isinstance(part[0], tuple)
    for column in part if is_pair else [part]:
        if not (hasattr(column, "__len__") and hasattr(column, "__getitem__")):
            raise InputError(
                f"A {type(column).__name__} is not data that Regraft can read. {_USAGE}"
            )
    if not is_pair:
        return part

    pictures, labels = (c.to_numpy().squeeze() if hasattr(c, "columns") else c for c in part)
    if len(pictures) != len(labels):
        raise InputError(f"There are {len(pictures):,} images but {len(labels):,} labels.")
    return list(zip(pictures, labels, strict=True))


def _example(examples: Any, index: int, path: str) -> tuple[Item, Any]:
    example = examples[index]
    if not (isinstance(example, tuple | list) and len(example) == 2):
        raise InputError(f"{path} is not a (image, label) pair. {_USAGE}")
    try:
        item = _item(example[0])
        again = item if index >= 8 or isinstance(item, File) else _item(examples[index][0])
    except UnreadableImage as error:
        raise InputError(f"{path}: {error}.") from None

    if again is not item and item.identity() != again.identity():
        raise InputError(
            "The Dataset gives another image each time that it is asked. Take out its random "
            "transforms: Regraft augments by itself, and must not score on augmented images."
        )
    return item, example[1]


def _item(picture: Any) -> Item:
    if isinstance(picture, str | os.PathLike):
        return File(str(picture))
    return InMemory(picture if isinstance(picture, Image.Image) else as_pixels(picture))


def _label(label: Any, names: Sequence[str] | None, path: str) -> str | list[Any]:
    label = label.tolist() if hasattr(label, "tolist") else label
    if isinstance(label, list | tuple | set):
        if names and len(label) == len(names) and set(label) <= {0, 1}:
            return [name for name, present in zip(names, label, strict=True) if present]
        return list(label)
    if not cell_text(label):
        raise InputError(f"{path} has no label.")
    if not (names and isinstance(label, int)):
        return cell_text(label)
    if not 0 <= label < len(names):
        raise InputError(
            f"{path} has the label {label}, and the Dataset names {len(names)} classes from 0."
        )
    return cell_text(names[label])


def _indexed(labels: list[Any]) -> tuple[Classes, Any]:
    """Rows of zeros and ones are one-hot or multi-hot; other lists hold the labels themselves."""
    rows = [label if isinstance(label, list) else [label] for label in labels]
    widths = {len(row) for row in rows}
    if len(widths) == 1 and min(widths) > 1 and {value for row in rows for value in row} <= {0, 1}:
        rows = [np.flatnonzero(row).tolist() for row in rows]

    return index_any([tuple(map(cell_text, row)) for row in rows])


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
        items=LazyItems(InMemory, [image for images, _ in parts.values() for image in images]),
        labels=np.concatenate([labels for _, labels in parts.values()]).astype(np.intp),
        splits=np.repeat(np.array(list(parts), np.int8), [len(part[1]) for part in parts.values()]),
    )
