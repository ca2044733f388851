"""Stores, chosen by STORE_URL."""

import re
from pathlib import Path

from davepi_agent.core.concurrency.tasks import import_late
from davepi_agent.core.errors import ConfigError
from davepi_agent.core.storage.store import Store

from .sqlite import SqliteStore

# A bare path must look like one, or a mistyped URL would quietly become a file of that name.
_BARE_PATH = re.compile(r"([A-Za-z]:)?[/\\].*|(\.\.?|~[\w.-]*)[/\\].*|[^:@]+\.(json|sqlite3?|db)", re.IGNORECASE)


def store_path(url: str) -> Path | None:
    """The file that a `file:` or `sqlite:` URL, or a bare path, names."""
    scheme, colon, rest = url.partition(":")
    # SQLite's own spellings of "no file" would be taken for a file's name.
    if ":memory:" in url or "mode=memory" in url:
        return None
    if colon and scheme.lower() in ("file", "sqlite"):
        return Path(rest.removeprefix("//") or "davepi-agent-store.json").expanduser()
    return Path(url).expanduser() if _BARE_PATH.fullmatch(url) else None


async def open_store(url: str, exclusive: bool = False) -> Store:
    """A daemon asks for `exclusive`, which keeps a second daemon off a SQLite file. Others may still open it."""
    if url.lower().startswith(("redis://", "rediss://")):
        return await _open_redis(url)
    if url.lower() == "memory:":
        return await SqliteStore.open(None)
    if path := store_path(url):
        # The database sits beside the JSON file of the JS agent, never on top of it.
        return await SqliteStore.open(path.with_suffix(".sqlite") if path.suffix == ".json" else path, exclusive)
    raise ConfigError("STORE_URL should be file:PATH, memory: (with the colon) or redis://HOST:PORT.")


async def _open_redis(url: str) -> Store:
    try:
        await import_late("redis.asyncio")
    except ImportError:
        raise ConfigError(
            "STORE_URL names Redis, which needs `pip install redis`, or this package's [redis] extra."
        ) from None
    from .redis import RedisStore

    return await RedisStore.open(url)
