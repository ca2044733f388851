"""Takes over the links in the JS agent's store file, so that nobody has to link again."""

import asyncio
import hashlib
import logging
from dataclasses import dataclass

from pydantic import ValidationError

from davepi_agent.core.concurrency.leases import holding
from davepi_agent.core.errors import ConfigError
from davepi_agent.core.storage.codec import decode
from davepi_agent.core.storage.store import key
from davepi_agent.stores import store_path

from .links import Grant, Link, Links

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _JsLink:
    channel: str
    channel_user_id: str | int
    refresh_token: str | None = None
    access_token: str | None = None
    davepi_user_id: str | None = None
    # Epoch milliseconds.
    access_expires_at: float | None = None
    created_at: float = 0
    updated_at: float = 0


async def import_js_store(store_url: str, links: Links) -> None:
    path = store_path(store_url)
    if path and store_url.startswith("sqlite:") and path.suffix == ".sqlite":
        path = path.with_suffix(".json")
    if path is None or path.suffix != ".json" or not path.exists():
        return
    async with holding(links.store, "js-store"):
        try:
            entries = decode(dict[str, _JsLink], await asyncio.to_thread(path.read_bytes))
            count = sum([await _import(entry, links) for entry in entries.values()])
            # Its tokens are in clear, and a JS agent that used one again would sign that user out of everything.
            path.unlink()
        except FileNotFoundError:  # another process got there first
            return
        except OSError as error:
            raise ConfigError(f"STORE_URL: cannot import and remove {path}: {error.strerror}.") from None
        except ValidationError:
            raise ConfigError(f"STORE_URL: {path} is not a store of the JS agent. Repair it or move it away.") from None
    log.info("Imported %d links from %s, and removed it", count, path)


async def _import(entry: _JsLink, links: Links) -> bool:
    if not entry.refresh_token:
        return False
    digest = hashlib.sha256(entry.refresh_token.encode()).hexdigest()
    # A copy of the file that comes back, from a backup or an image, holds spent tokens.
    if await links.store.get(seen := key("imported", digest)):
        return False
    sender = f"{entry.channel}:{entry.channel_user_id}"
    expires_at = (entry.access_expires_at or 0) / 1000 if entry.access_token else 0
    grant = Grant(entry.access_token or "", entry.updated_at / 1000, expires_at, entry.refresh_token)
    account = entry.davepi_user_id or f"unknown-{digest[:24]}"
    added = await links.swap(sender, None, Link(sender, account, "", entry.created_at / 1000, grant))
    await links.store.put(seen, b"1", None)
    return added
