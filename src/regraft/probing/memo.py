"""Solved heads in the cache, so that a second run on the same features need not solve again."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regraft.data.cache import RowStore
from regraft.data.shards import DIGEST
from regraft.storage import digest

_METHOD = 1  # raise it when the same problem would get another head


def remembered(
    solve: Callable[[], NDArray[Any]],
    arrays: Sequence[NDArray[Any]],
    settings: object,
    record: np.dtype[Any],
) -> NDArray[Any]:
    """The one `record` that `solve` gives, which depends only on these arrays and settings."""
    contents = [(a.shape, a.dtype.str, digest(np.ascontiguousarray(a).data)) for a in arrays]
    store, name = RowStore("heads", (_METHOD, contents, settings), record), b"head"
    found, missing = store.find(np.array([name], DIGEST)).take()
    if len(missing):
        found[0] = solve()
        with store.writing(1) as writer:
            writer.add(name, found[0])
    return found[0]
