"""Mount: a folder in the cache that stands for an archive or a URL, so that any reader reads it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

from regraft.data.items import Crop, Item, LazyItems
from regraft.data.listing import Listing
from regraft.errors import InputError
from regraft.events import rewording

Names = tuple[list[str], list[str]]  # of the folders and of the files in a folder


@dataclass(frozen=True)
class Mount:
    folder: Path
    name: str  # that the user knows it by
    convert: Callable[[Item], Item]  # from an item under `folder` to one that is always readable
    names_in: Callable[[Path], Names] | None = None  # if its files are not all on the disk

    def shown(self, text: str) -> str:
        return text.replace(str(self.folder), self.name)

    def readable(self, item: Item) -> Item:
        if isinstance(item, Crop):
            return replace(item, whole=self.convert(item.whole))
        return self.convert(item)

    def listing(self, read: Callable[[], Listing]) -> Listing:
        """What `read` lists, with the user's names for files in it and in its messages."""
        with self._active():
            found = read()
        return replace(
            found,
            paths=list(map(self.shown, found.paths)),
            items=LazyItems(lambda row: self.readable(found.items[row]), range(len(found))),
            skipped=tuple(
                replace(entry, path=self.shown(entry.path), reason=self.shown(entry.reason))
                for entry in found.skipped
            ),
        )

    @contextmanager
    def _active(self) -> Iterator[None]:
        try:
            with _mounts.set((self, *_mounts.get())), rewording(self.shown):
                yield
        except InputError as error:
            raise InputError(self.shown(str(error))) from None


_mounts: ContextVar[tuple[Mount, ...]] = ContextVar("mounts", default=())


def mount_of(path: Path | str) -> Mount | None:
    return next((m for m in _mounts.get() if Path(path).is_relative_to(m.folder)), None)
