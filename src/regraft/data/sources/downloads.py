"""Data sets that are fetched by name."""

import hashlib
import http.client
import shutil
import sys
import urllib.request
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from regraft import clock
from regraft.errors import InputError, missing_extra
from regraft.events import Note, emit
from regraft.storage import atomic_write, cache_root, key_of

FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


@dataclass(frozen=True)
class Published:
    url: str
    md5s: dict[str, str]  # by file name, as the publishers give them
    class_names: tuple[str, ...] = ()


PUBLISHED = {
    "cifar10": Published(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
    ),
    "fashion-mnist": Published(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
        FASHION_CLASSES,
    ),
    "mnist": Published(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
}


def download(published: Published) -> Path:
    """The folder of its files, or its only file. Nothing is fetched that is there and whole."""
    folder = cache_root() / "datasets" / key_of(published.md5s)
    paths = [folder / name for name in published.md5s]
    for path in paths:
        if not (path.is_file() and _md5(path) == published.md5s[path.name]):
            _fetch(published.url + path.name, path, published.md5s[path.name])
    return paths[0] if len(paths) == 1 else folder


def download_from_kaggle(handle: str) -> Path:
    """kagglehub finds the credentials, keeps the files and reports its own progress."""
    with redirect_stdout(sys.stderr):  # its log is bound to stdout, which is for results
        try:
            import kagglehub
        except ImportError:
            raise missing_extra("kaggle", "Downloading from Kaggle") from None

    try:
        with redirect_stdout(sys.stderr), clock.downloading():
            return Path(kagglehub.dataset_download(handle))
    except Exception as error:  # its errors share no base class
        raise InputError(
            f'Cannot download "{handle}" from Kaggle: {error} Give it as kaggle:owner/slug. For '
            "private data set KAGGLE_API_TOKEN, or KAGGLE_USERNAME and KAGGLE_KEY."
        ) from None


def _fetch(url: str, path: Path, md5: str) -> None:
    emit(Note(f"Downloading {url}"))
    advice = "Try again, or download it yourself and give its path."
    try:
        with atomic_write(path) as scratch, clock.downloading():
            with urllib.request.urlopen(url, timeout=60) as source, scratch.open("wb") as file:
                shutil.copyfileobj(source, file)
            if _md5(scratch) != md5:
                raise InputError(f"{url} arrived damaged: its MD5 is not {md5}. {advice}")
    except (OSError, http.client.HTTPException) as error:
        raise InputError(f"Cannot download {url}: {error}. {advice}") from None


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
