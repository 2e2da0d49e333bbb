"""`cache`: what is cached."""

from dataclasses import dataclass
from typing import Annotated

from regraft.data.cache import cache_sizes, clear_cache
from regraft.options import Option, documented
from regraft.storage import cache_limit, cache_root


@dataclass(frozen=True)
class CacheInfo:
    folder: str
    limit_bytes: int
    bytes: dict[str, int]


@documented
def cache(
    *, clear: Annotated[bool, Option("", "Empty it. Runs are not touched.")] = False
) -> CacheInfo:
    """Show where the cache is and what it holds, or clear it."""
    if clear:
        clear_cache()
    return CacheInfo(str(cache_root()), cache_limit(), cache_sizes())
