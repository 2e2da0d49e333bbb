"""Item: how one example's image is read, wherever it is kept.

The scan, the cache and training know an image only through this interface. A source that keeps
images somewhere new adds a subclass.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from regraft.errors import UnreadableImage
from regraft.images.decoding import Picture
from regraft.storage import digest, file_identity

MOST_FILE_BYTES = 1_000_000_000

Content = bytes | NDArray[Any] | Image.Image


class Item(ABC):
    """It is pickled to reach a worker process, so it holds no open file."""

    __slots__ = ()

    @abstractmethod
    def read(self) -> Content:
        """The bytes of an image file, or pixels. Raises `UnreadableImage`."""

    @abstractmethod
    def identity(self) -> bytes:
        """A digest that changes when the content does. The cache is searched by it."""

    def stored_bytes(self) -> int:
        """How much must be decoded, for the planner's estimate."""
        return 0

    def peek(self) -> Picture:
        """What to open when only the image's size is wanted."""
        return self.read()


@dataclass(frozen=True, slots=True)
class File(Item):
    path: str

    def read(self) -> bytes:
        return _read(self.path, 0, None)

    def identity(self) -> bytes:
        return _identity(self.path, None)

    def stored_bytes(self) -> int:
        return os.path.getsize(self.path)

    def peek(self) -> str:
        return self.path


@dataclass(frozen=True, slots=True)
class TarMember(Item):
    """A file inside an uncompressed tar, read in place."""

    archive: str
    offset: int
    size: int

    def read(self) -> bytes:
        return _read(self.archive, self.offset, self.size)

    def identity(self) -> bytes:
        return _identity(self.archive, self.offset)

    def stored_bytes(self) -> int:
        return self.size


@dataclass(frozen=True, slots=True)
class InMemory(Item):
    image: NDArray[Any] | Image.Image

    def read(self) -> Content:
        return self.image

    def identity(self) -> bytes:
        return content_digest(self.image)


class LazyItems(Sequence[Item]):
    """The item of each key, made when it is asked for. A million files then cost only paths."""

    def __init__(self, make: Callable[[Any], Item], keys: Sequence[Any] | NDArray[Any]) -> None:
        self._make, self._keys = make, keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: Any) -> Any:
        return self._make(self._keys[index])


def files(paths: Sequence[str]) -> Sequence[Item]:
    return LazyItems(File, paths)


def content_digest(content: Content) -> bytes:
    if isinstance(content, bytes):
        return digest(content)
    if isinstance(content, Image.Image):
        form = (
            content.size,
            content.mode,
            content.getpalette(),
            sorted(content.info.items(), key=str),
        )
        return digest(repr(form).encode() + content.tobytes())
    return digest(f"{content.shape}{content.dtype.str}".encode() + content.tobytes())


def _read(path: str, offset: int, size: int | None) -> bytes:
    try:
        if (os.path.getsize(path) if size is None else size) > MOST_FILE_BYTES:
            raise UnreadableImage(f"it is over {MOST_FILE_BYTES / 1e9:g} GB, the limit")
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        raise UnreadableImage(error.strerror) from error


def _identity(path: str, offset: int | None) -> bytes:
    try:
        return digest(ascii((file_identity(path), offset)).encode())
    except OSError:
        return digest(os.fsencode(path))  # reading it will fail too, and give the reason
