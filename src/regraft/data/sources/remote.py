"""Data at a URL, through fsspec. Tables and shards are copied at once, and images when needed."""

import os
import re
import shutil
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from regraft.data.items import File, Item, Restorable, check_size, download
from regraft.data.sources.locating import ANNOTATION_FOLDERS
from regraft.data.sources.mounts import Mount, Names
from regraft.data.sources.tree import has_image_name, is_litter, may_be_dicom
from regraft.errors import InputError, RegraftError, UnreadableImage, missing_extra
from regraft.storage import atomic_write, cache_root, digest, key_of, write_text

_URL = re.compile(r"[a-z][a-z0-9+]+://", re.I)
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_VERSIONS = "ETag", "etag", "generation", "blob_id", "LastModified", "mtime", "created"
_LABEL_FILES = re.compile(
    r"\.(csv|tsv|txt|xlsx?|ods|parquet|jsonl?|ndjson|xml|ya?ml|names|labels|li?st)$", re.IGNORECASE
)
_FEWEST_IMAGES = 20  # fewer may be a README's
_WAITS = 0.5, 1, 2, 4, 8, 15  # seconds before each further try
_SPARE_BYTES = 1_000_000_000  # of the disk


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def without_secrets(text: str) -> str:
    """A URL's query may be its signature."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", text)


@dataclass(frozen=True, slots=True)
class Remote(Item):
    """A file in a store. A copy is kept in the cache, while the disk has room."""

    system: Any  # fsspec's
    key: str
    url: str
    version: str
    size: int
    copies: Path

    def read(self) -> bytes:
        with suppress(OSError):
            return self._copy.read_bytes()
        check_size(self.size)
        try:
            content: bytes = _retrying(self.url, partial(self.system.cat_file, self.key))
        except FileNotFoundError:
            raise UnreadableImage("it is no longer there") from None
        with suppress(OSError, RegraftError), atomic_write(self._copy) as scratch:
            if shutil.disk_usage(scratch.parent).free > _SPARE_BYTES:
                scratch.write_bytes(content)
        return content

    def identity(self) -> bytes:
        return digest(ascii((self.url, self.version)).encode())

    def stored_bytes(self) -> int:
        return self.size

    def download(self) -> Callable[[], object] | None:
        return None if self._copy.is_file() else self._try_reading

    def _try_reading(self) -> None:
        with suppress(UnreadableImage):  # the scan names it
            self.read()

    @property
    def _copy(self) -> Path:
        return self.copies / self.identity().decode()


@dataclass(frozen=True)
class _Mirrored(File):
    """A file that readers open by its name, so that its copy must have that name."""

    remote: Remote

    def download(self) -> Callable[[], object] | None:
        with suppress(OSError):
            if os.path.isfile(self.path) and self._stamp.read_text() == self.remote.version:
                return None
        return self._save

    def _save(self) -> None:
        remote = self.remote
        try:
            with atomic_write(Path(self.path)) as scratch:
                _retrying(remote.url, partial(remote.system.get_file, remote.key, str(scratch)))
        except FileNotFoundError:
            raise InputError(f"{remote.url} is no longer there.") from None
        write_text(self._stamp, remote.version)

    @property
    def _stamp(self) -> Path:
        return self.remote.copies / key_of(self.remote.url)


class Store:
    """The file or folder at a URL. `path` stands for it under `mount`."""

    def __init__(self, url: str) -> None:
        self._system, key = _open(url)
        self.url = without_secrets(url).rstrip("/")
        try:
            about = _retrying(self.url, partial(self._system.info, key))
        except FileNotFoundError:
            raise InputError(f'There is no folder or file "{self.url}".') from None

        is_file = about["type"] == "file"
        self._root, name = self.url.rsplit("/", 1) if is_file else (self.url, "")
        self._prefix = self._system._parent(key) if is_file else key.rstrip("/")
        above, _, last = self._root.rpartition("/")
        if is_file and last.lower() in ANNOTATION_FOLDERS and not above.endswith("/"):
            self._root, self._prefix = above, self._system._parent(self._prefix)
            name = f"{last}/{name}"
        self._home = cache_root() / "datasets" / key_of(self._root)
        self._folder = self._home / "files"
        self.path = self._folder / name
        self._named = {str(self.path): self._remote(key, name, about)} if is_file else {}
        self.mount = Mount(self._folder, self._root, self._readable, self._names_in)
        self._mirrored: list[_Mirrored] = []

    def copy_label_files(self) -> None:
        """Those that readers open by name. Beside images, an archive is taken for a backup."""
        files = self._named or self._files
        has_images = (
            sum(has_image_name(path) or may_be_dicom(path) for path in files) >= _FEWEST_IMAGES
        )
        self._mirrored = [
            _Mirrored(path, remote)
            for path, remote in files.items()
            if _LABEL_FILES.search(path) or not (has_images or has_image_name(path))
        ]
        self._folder.mkdir(parents=True, exist_ok=True)
        needed = sum(file.remote.size for file in self._mirrored if file.download())
        if needed and needed > shutil.disk_usage(self._folder).free - _SPARE_BYTES:
            raise InputError(
                f"{self.url} needs {needed / 1e9:,.1f} GB in {cache_root()}, which has too little "
                "room. Set REGRAFT_CACHE to a folder on a larger disk."
            )
        download(self._mirrored)

    @cached_property
    def _files(self) -> dict[str, Remote]:
        """By the path that stands for each."""
        found = _retrying(self._root, partial(self._system.find, self._prefix, detail=True))
        files = {}
        for key, about in sorted(found.items()):
            name = key.removeprefix(self._prefix).lstrip("/")
            parts = re.split(r"[/\\]", name)
            if about["type"] == "file" and all(part and not is_litter(part) for part in parts):
                path = os.path.join(self._folder, *parts)
                if path.startswith(str(self._folder)):  # as it is not, after a drive letter
                    files[path] = self._remote(key, name, about)
        return files

    @cached_property
    def _tree(self) -> dict[str, tuple[set[str], list[str]]]:
        tree: dict[str, tuple[set[str], list[str]]] = defaultdict(lambda: (set(), []))
        for path in self._files:
            folder, name = os.path.split(path)
            tree[folder][1].append(name)
        for folder in list(tree):
            while len(folder) > len(str(self._folder)):
                folder, name = os.path.split(folder)
                tree[folder][0].add(name)
        return tree

    def _names_in(self, folder: Path) -> Names:
        folders, files = self._tree[str(folder)]
        return sorted(folders), sorted(files)

    def _remote(self, key: str, name: str, about: dict[str, Any]) -> Remote:
        """A file that the store gives no version for is never taken from the cache."""
        versions = [str(about[field]) for field in _VERSIONS if about.get(field)]
        size = int(about.get("size") or 0)
        version = key_of(size, versions or uuid.uuid4().hex)
        url, copies = f"{self._root}/{name}", self._home / "copies"
        return Remote(self._system, key, url, version, size, copies)

    def _readable(self, item: Item) -> Item:
        if isinstance(item, File):
            return self._files.get(item.path, item)
        return Restorable(item, partial(_restore, self._mirrored))


def _restore(files: Sequence[_Mirrored]) -> None:
    download(files)


def credentials_in_url() -> InputError:
    return InputError(
        "Leave credentials out of the URL, where they would be saved. Give them as the store's "
        "own tools take them, such as in environment variables."
    )


def _open(url: str) -> tuple[Any, str]:
    import fsspec

    parts = urlsplit(url)
    user = url.partition("://")[2].rpartition("@")[0]  # a secret may hold a slash
    is_web = parts.scheme in ("http", "https")
    if "@" in parts.netloc if is_web else ":" in user:
        raise credentials_in_url()
    try:
        system, key = fsspec.url_to_fs(url, skip_instance_cache=True)
    except ImportError as error:
        if extra := _EXTRAS.get(parts.scheme):
            raise missing_extra(extra, f"Reading {parts.scheme}://") from None
        raise InputError(f"Cannot read {parts.scheme}:// URLs: {error}.") from None
    except Exception as error:  # some stores connect at once
        raise InputError(without_secrets(f"Cannot read {url} : {error}")) from None
    return system, key


def _retrying[Result](url: str, request: Callable[[], Result]) -> Result:
    """A missing file raises `FileNotFoundError`."""
    waits = iter(_WAITS)
    while True:
        try:
            return request()
        except FileNotFoundError:
            raise
        except Exception as error:  # each store raises its own types
            reason = without_secrets(f"{str(error).rstrip('.') or type(error).__name__}")
            if _is_refusal(error):
                raise InputError(
                    f"Access to {url} was refused: {reason}. Check the credentials. For a public "
                    "bucket, set FSSPEC_S3_ANON=true or FSSPEC_GS_TOKEN=anon."
                ) from None
            if isinstance(error, ValueError | NotImplementedError):
                raise InputError(f"Cannot read {url}: {reason}.") from None
            if (wait := next(waits, None)) is None:
                raise RegraftError(
                    f"Cannot read {url}, after {len(_WAITS) + 1} tries: {reason}. What has arrived "
                    "is kept, so run it again."
                ) from None
        time.sleep(wait)


def _is_refusal(error: Exception) -> bool:
    status = getattr(getattr(error, "response", None), "status_code", None)
    statuses = status, getattr(error, "status", None), getattr(error, "code", None)
    is_denied = isinstance(error, PermissionError) or 401 in statuses or 403 in statuses
    return is_denied or "Credentials" in type(error).__name__
