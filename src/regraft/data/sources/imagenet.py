"""ImageNet as the ILSVRC tars, in Kaggle's layout, or as files that start with their wnid.

Folders named by wnid need nothing special. The wnid is the class's key everywhere, and sorted
wnids are the order that pretrained models use.
"""

import csv
import io
import os
import re
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from regraft.data.items import File, Item, TarMember
from regraft.data.listing import Listing, Split, index_labels
from regraft.data.sources.tree import contents, has_image_name, walk
from regraft.errors import InputError
from regraft.events import job
from regraft.storage import read_text

TRAIN_TAR, VALIDATION_TAR = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"
DEVKIT = "ILSVRC2012_devkit_t12.tar.gz"
WNID = re.compile(r"n\d{8}")

_Example = tuple[str, Item, str, Split]  # path, item, wnid, split


def read_imagenet_folder(folder: Path) -> Listing | None:
    """None if the folder is in none of these layouts."""
    if (folder / TRAIN_TAR).is_file() or (folder / VALIDATION_TAR).is_file():
        return _listing("imagenet", _in_tars(folder))
    if (folder / "LOC_val_solution.csv").is_file():
        return _listing("imagenet", _in_kaggle_layout(folder))

    inside = contents(folder)
    wnids = [WNID.match(os.path.basename(path)) for path in inside.images]
    if inside.folders or not wnids or not all(wnids):
        return None
    named = zip(inside.images, wnids, strict=True)
    return _listing(folder.name, ((p, File(p), wnid[0], Split.NONE) for p, wnid in named if wnid))


def _listing(name: str, examples: Iterable[_Example]) -> Listing:
    paths, items, wnids, splits = tuple(zip(*examples, strict=True)) or ((), (), (), ())
    classes, labels = index_labels(wnids)
    return Listing(name, classes, paths, items, labels, np.array(splits, np.int8))


def _in_tars(folder: Path) -> Iterator[_Example]:
    """The tars are read in place: unpacking them would take another 150 GB."""
    try:
        if (folder / TRAIN_TAR).is_file():
            yield from _in_train_tar(str(folder / TRAIN_TAR))
        if (folder / VALIDATION_TAR).is_file():
            yield from _in_validation_tar(str(folder / VALIDATION_TAR), _validation_wnids(folder))
    except (tarfile.TarError, EOFError, KeyError, OSError) as error:
        raise InputError(f"An ImageNet archive in {folder} is damaged: {error}.") from None


def _in_train_tar(archive: str) -> Iterator[_Example]:
    version = File(archive).identity()
    with tarfile.open(archive, "r:") as outer:
        class_tars = sorted((entry for entry in outer if entry.isfile()), key=lambda e: e.name)
        with job(f"Listing {TRAIN_TAR}", len(class_tars)) as advance:
            for class_tar in class_tars:
                wnid = Path(class_tar.name).stem
                with tarfile.open(fileobj=outer.extractfile(class_tar), mode="r:") as inner:
                    for entry in _images(inner):
                        offset = class_tar.offset_data + entry.offset_data
                        item = TarMember(archive, offset, entry.size, version)
                        yield f"train/{wnid}/{entry.name}", item, wnid, Split.TRAIN
                advance(1)


def _in_validation_tar(archive: str, wnids: list[str]) -> Iterator[_Example]:
    with tarfile.open(archive, "r:") as tar:
        entries = _images(tar)
    if len(entries) != len(wnids):
        raise InputError(f"{archive} has {len(entries)} images, and {DEVKIT} {len(wnids)} labels.")

    version = File(archive).identity()
    for entry, wnid in zip(entries, wnids, strict=True):
        item = TarMember(archive, entry.offset_data, entry.size, version)
        yield f"val/{entry.name}", item, wnid, Split.VALIDATION


def _images(tar: tarfile.TarFile) -> list[tarfile.TarInfo]:
    return sorted((e for e in tar if e.isfile() and has_image_name(e.name)), key=lambda e: e.name)


def _validation_wnids(folder: Path) -> list[str]:
    """The devkit numbers classes from 1 in an order of its own, which `meta.mat` translates."""
    from scipy.io import loadmat

    if not (folder / DEVKIT).is_file():
        raise InputError(f"The labels of {VALIDATION_TAR} are in {DEVKIT}. Put it in {folder}.")

    with tarfile.open(folder / DEVKIT) as devkit:

        def read(name: str) -> bytes:
            return (devkit.extractfile(f"ILSVRC2012_devkit_t12/data/{name}") or io.BytesIO()).read()

        synsets = loadmat(io.BytesIO(read("meta.mat")), squeeze_me=True)["synsets"]
        numbers = read("ILSVRC2012_validation_ground_truth.txt").split()

    wnid_of = {int(synset[0]): str(synset[1]) for synset in synsets}
    return [wnid_of[int(number)] for number in numbers]


def _in_kaggle_layout(folder: Path) -> Iterator[_Example]:
    images, solution = folder / "ILSVRC" / "Data" / "CLS-LOC", folder / "LOC_val_solution.csv"
    for class_folder in contents(images / "train").folders if (images / "train").is_dir() else ():
        for path in filter(has_image_name, walk(class_folder)):
            yield path, File(path), class_folder.name, Split.TRAIN

    rows = csv.reader(io.StringIO(read_text(solution)))
    wnids = {row[0]: wnid[0] for row in rows if len(row) > 1 and (wnid := WNID.match(row[1]))}
    for path in contents(images / "val").images:
        if Path(path).stem not in wnids:
            raise InputError(f"{solution} has no label for {path}.")
        yield path, File(path), wnids[Path(path).stem], Split.VALIDATION
