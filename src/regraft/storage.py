"""Where Regraft keeps things, and how a file comes to appear whole or not at all."""

import errno
import hashlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from regraft.errors import DiskFull, InputError

PathLike = str | os.PathLike[str]

DEFAULT_CACHE_GIGABYTES = 20
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
PARTIAL_SUFFIX = ".partial"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
OUTPUT_MARKER = ".regraft"  # in each folder that Regraft writes, so that it is never read as data


def cache_root() -> Path:
    return Path(os.environ.get("REGRAFT_CACHE") or platformdirs.user_cache_dir("regraft"))


def cache_limit() -> int:
    """The most bytes that cached pixels and features may take together."""
    setting = os.environ.get("REGRAFT_CACHE_GB") or DEFAULT_CACHE_GIGABYTES
    try:
        return int(float(setting) * 1e9)
    except ValueError, OverflowError:
        raise InputError(f'REGRAFT_CACHE_GB is "{setting}". Give a number, such as 20.') from None


def digest(content: bytes | memoryview) -> bytes:
    """128 bits of SHA-256 as 32 hexadecimal digits: the identity of anything stored."""
    return hashlib.sha256(content).hexdigest()[:32].encode()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def key_of(*parts: object) -> str:
    """A file name that stands for `parts`, whose `repr` must cover all that matters of them."""
    return digest(ascii(parts).encode()).decode()


def file_identity(path: PathLike) -> tuple[object, ...]:
    """Changes whenever the file does, even if its size and modification time are put back.

    Windows gives no time of the last change. There, the file's number shows if it was replaced.
    """
    status = os.stat(path)
    change = status.st_ino if sys.platform == "win32" else status.st_ctime_ns
    return os.path.abspath(path), status.st_size, status.st_mtime_ns, change


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Give a scratch path for a file or folder; it becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{_scratch_prefix(path)}{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        if scratch.is_file():
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise DiskFull(error.errno, error.strerror, str(path)) from error
    finally:
        remove(scratch)


def sweep(path: Path) -> None:
    """Remove what killed attempts at writing `path` have left."""
    for leftover in list(path.parent.glob(f"{_scratch_prefix(path)}*{PARTIAL_SUFFIX}")):
        remove(leftover)


def _scratch_prefix(path: Path) -> str:
    return f".{key_of(path.name)[:8]}-"


@contextmanager
def reading_stored(path: Path) -> Iterator[None]:
    """Around the reading of a file that Regraft wrote, whose damage raises errors of many types."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is missing or damaged ({type(error).__name__}).") from error


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def spreadsheet_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def read_text(path: Path) -> str:
    """Read UTF-8, with or without the mark that Windows programs put first."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None

    if "\0" in text:
        raise InputError(
            f'{path} is not UTF-8 text. Save it again as UTF-8 (in Excel, "CSV UTF-8").'
        )
    return text
