"""Stores, chosen by STORE_URL."""

from pathlib import Path

from davepi_agent.core.concurrency.tasks import import_late
from davepi_agent.core.errors import ConfigError
from davepi_agent.core.store import Store

from .sqlite import SqliteStore


def store_path(url: str) -> Path | None:
    """The file that a `file:` or `sqlite:` URL, or a bare path, names."""
    scheme, _, rest = url.partition(":")
    if scheme.lower() in ("file", "sqlite"):
        return Path(rest.removeprefix("//") or "davepi-agent-store.json").expanduser()
    return None if url == "memory:" or rest.startswith("//") else Path(url).expanduser()


async def open_store(url: str, exclusive: bool = False) -> Store:
    """A daemon asks for `exclusive`, which keeps a second daemon off a SQLite file. Others may still open it."""
    if url.lower().startswith(("redis://", "rediss://")):
        return await _open_redis(url)
    if url == "memory:":
        return await SqliteStore.open(None)
    if path := store_path(url):
        # The database sits beside the JSON file of the JS agent, never on top of it.
        return await SqliteStore.open(path.with_suffix(".sqlite") if path.suffix == ".json" else path, exclusive)
    raise ConfigError("STORE_URL should be file:PATH, memory: or redis://HOST:PORT.")


async def _open_redis(url: str) -> Store:
    try:
        await import_late("redis.asyncio")
    except ImportError:
        raise ConfigError(
            "STORE_URL names Redis, which needs `pip install redis`, or this package's [redis] extra."
        ) from None
    from .redis import RedisStore

    return await RedisStore.open(url)
