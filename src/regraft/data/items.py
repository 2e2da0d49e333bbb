"""Item: how one example's image is read, wherever it is kept.

The scan, the cache and training know an image only through this interface. A source that keeps
images somewhere new adds a subclass.
"""

import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from regraft import clock
from regraft.errors import UnreadableImage
from regraft.events import job
from regraft.images.boxes import Box, Boxed
from regraft.images.decoding import Picture
from regraft.parallel import thread_map
from regraft.storage import digest, file_identity

MOST_FILE_BYTES = 1_000_000_000
_DOWNLOADS_AT_ONCE = 24

type Content = bytes | NDArray[Any] | Image.Image | Boxed


class Item(ABC):
    """It is pickled to reach a worker process, so it holds no open file."""

    __slots__ = ()

    @property
    def is_in_sequence(self) -> bool:
        """Whether reading is quick only in the listed order."""
        return False

    @abstractmethod
    def read(self) -> Content:
        """The bytes of an image file, or pixels. Raises `UnreadableImage`."""

    @abstractmethod
    def identity(self) -> bytes:
        """A digest that changes when the content does. The cache is searched by it."""

    @staticmethod
    def identity_within(outer: bytes, place: object) -> bytes:
        return digest(outer + ascii(place).encode())

    def stored_bytes(self) -> int:
        """How much must be decoded, for the planner's estimate."""
        return 0

    def peek(self) -> Picture | Boxed:
        """What to open when only the image's header is wanted."""
        return self.read()

    def download(self) -> Callable[[], object] | None:
        """How to bring it to this machine ahead of `read`, if it is not here."""
        return None


@dataclass(frozen=True, slots=True)
class File(Item):
    path: str

    def read(self) -> bytes:
        return _read(self.path, 0, None)

    def identity(self) -> bytes:
        try:
            return digest(ascii(file_identity(self.path)).encode())
        except OSError:
            return digest(os.fsencode(self.path))  # reading it will fail too, and give the reason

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
    version: bytes  # the archive's identity

    def read(self) -> bytes:
        return _read(self.archive, self.offset, self.size)

    def identity(self) -> bytes:
        return self.identity_within(self.version, self.offset)

    def stored_bytes(self) -> int:
        return self.size


@dataclass(frozen=True, slots=True)
class Crop(Item):
    whole: Item  # an image file
    box: Box

    @property
    def is_in_sequence(self) -> bool:
        return self.whole.is_in_sequence

    def read(self) -> Boxed:
        content = self.whole.read()
        assert isinstance(content, bytes)
        return Boxed(content, self.box)

    def identity(self) -> bytes:
        return self.identity_within(self.whole.identity(), self.box)

    def stored_bytes(self) -> int:
        return self.whole.stored_bytes()

    def download(self) -> Callable[[], object] | None:
        return self.whole.download()


@dataclass(frozen=True, slots=True)
class Restorable(Item):
    """One whose file is in the cache, which may be cleared during a run."""

    item: Item
    restore: Callable[[], object]

    @property
    def is_in_sequence(self) -> bool:
        return self.item.is_in_sequence

    def read(self) -> Content:
        try:
            return self.item.read()
        except UnreadableImage as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                raise
        self.restore()
        return self.item.read()

    def identity(self) -> bytes:
        return self.item.identity()

    def stored_bytes(self) -> int:
        with suppress(OSError):
            return self.item.stored_bytes()
        return 0


@dataclass(frozen=True, slots=True)
class InMemory(Item):
    image: Content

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


def download(items: Iterable[Item]) -> None:
    """Bring those that are elsewhere, many at a time, since each mostly waits."""
    downloads = list(dict.fromkeys(filter(None, (item.download() for item in items))))
    if downloads:
        with clock.downloading(), job("Downloading", len(downloads)) as advance:
            for _ in thread_map(operator.call, downloads, _DOWNLOADS_AT_ONCE):
                advance(1)


def for_any_order(items: Sequence[Item], rows: Iterable[int]) -> dict[int, Item]:
    """The items of these rows. Those that are quick only in sequence are read now."""

    def ready(item: Item) -> Item:
        with suppress(UnreadableImage):  # its reader will say so
            return InMemory(item.read()) if item.is_in_sequence else item
        return item

    return {row: ready(items[row]) for row in sorted(set(rows))}


def content_digest(content: Content) -> bytes:
    if isinstance(content, Boxed):
        return digest(digest(content.content) + repr(content.box).encode())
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


def check_size(size: int) -> None:
    if size > MOST_FILE_BYTES:
        raise UnreadableImage(f"it is over {MOST_FILE_BYTES / 1e9:g} GB, the limit")


def _read(path: str, offset: int, size: int | None) -> bytes:
    try:
        check_size(os.path.getsize(path) if size is None else size)
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        raise UnreadableImage(error.strerror) from error
