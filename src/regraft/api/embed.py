"""`embed`: a vector for each image."""

import os
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np

from regraft import options
from regraft.data.listing import Listing
from regraft.display.progress import showing_progress
from regraft.errors import InputError
from regraft.flags import option
from regraft.inference.predictor import expand
from regraft.options import Option, documented
from regraft.runs.embedding import final_features
from regraft.scoring.metrics import Skipped
from regraft.scoring.task import Floats
from regraft.storage import PathLike, atomic_write

_ARRAYS = ["paths.npy", "embeddings.npy"]


@dataclass(frozen=True)
class Embeddings:
    """`embeddings` has a row for each of `paths`. `skipped` are the files that cannot be read."""

    paths: list[str]
    embeddings: Floats
    skipped: tuple[Skipped, ...]


@documented
def embed(
    paths: Annotated[
        PathLike | Iterable[PathLike],
        Option("PATH...", "Images, or folders of them.", from_list=list),
    ],
    *,
    out: Annotated[
        PathLike | None, Option("FILE", "The .npz file to write, with `paths` and `embeddings`.")
    ] = None,
    model: Annotated[
        PathLike | None,
        Option("MODEL", "A run folder, a model file or a timm name. By default DINOv2 small."),
    ] = None,
    size: options.Size = None,
    device: options.Device = None,
    progress: bool = True,
) -> Embeddings:
    """Give each image a vector, for search, clustering or a classifier of your own.

    They are the backbone's final features, in fp32 and not normalised. Similar images have a
    high cosine similarity.

    >>> regraft.embed("photos/").embeddings.shape  # doctest: +SKIP
    (120, 384)
    """
    if out is not None:
        _check_path(out := Path(out).expanduser())
    found = list(expand(paths))
    names = [os.fspath(path) for path in found if isinstance(path, str | os.PathLike)]
    if not names or len(names) < len(found):
        raise InputError("embed takes image files, or folders that hold some.")

    with showing_progress(progress):
        listing, vectors = final_features(
            Listing.unlabelled("these paths", names), model, size, device
        )
    if out is not None:
        with atomic_write(out) as scratch, scratch.open("wb") as file:
            np.savez(file, paths=np.array(listing.paths), embeddings=vectors)
    return Embeddings(list(listing.paths), vectors, listing.skipped)


def _check_path(path: Path) -> None:
    """Only earlier embeddings are overwritten."""
    if path.suffix.lower() != ".npz":
        raise InputError(f'{option("out")} takes the name of a .npz file to write, not "{path}".')
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as arrays:
            if arrays.namelist() == _ARRAYS:
                return
    if path.exists():
        raise InputError(f"{option('out')} would overwrite {path}. Give a new file name.")
