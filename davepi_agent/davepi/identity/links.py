"""Which dAvePi account each sender has linked, and with what credential. Encrypted at rest."""

import hashlib
import os
import time
from dataclasses import dataclass, field

from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import Store, key

# An API key lasts this long. A link with a refresh token is forgotten after this long without a refresh.
LINK_DAYS = 90
LINK_SECONDS = LINK_DAYS * 86_400
_CLEAR, _SEALED = b"\x00", b"\x01"


class Vault:
    """A value is bound to its store key, so one copied to another key does not open."""

    def __init__(self, secret: str | None) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._cipher = AESGCM(hashlib.sha256(f"davepi-agent vault:{secret}".encode()).digest()) if secret else None

    def seal(self, name: str, value: bytes) -> bytes:
        if self._cipher is None:
            return _CLEAR + value
        nonce = os.urandom(12)
        return _SEALED + nonce + self._cipher.encrypt(nonce, value, name.encode())

    def open(self, name: str, stored: bytes | None) -> bytes | None:
        """None for a value that is absent, or was sealed under another secret."""
        from cryptography.exceptions import InvalidTag

        if stored is None or not stored.startswith(_SEALED if self._cipher else _CLEAR):
            return None
        try:
            return self._cipher.decrypt(stored[1:13], stored[13:], name.encode()) if self._cipher else stored[1:]
        except InvalidTag:
            return None


@dataclass(frozen=True, slots=True)
class Grant:
    """An access token and its refresh token, or an API key and its id."""

    bearer: str = field(repr=False)
    issued_at: float
    expires_at: float
    # Empty from just before it is sent, so that it can never be sent again.
    refresh_token: str = field(default="", repr=False)
    key_id: str = ""


@dataclass(frozen=True, slots=True)
class Link:
    # Such as "slack:U1".
    sender: str
    account: str
    email: str
    linked_at: float
    grant: Grant


class Links:
    def __init__(self, store: Store, vault: Vault) -> None:
        self.store, self.vault = store, vault

    async def get(self, sender: str) -> Link | None:
        return self._open(sender, await self.store.get(key("link", sender)))

    async def swap(self, sender: str, expected: Link | None, link: Link | None) -> bool:
        """Store `link`, or forget the sender, only if their link is still `expected`."""
        name = key("link", sender)
        stored = await self.store.get(name)
        if self._open(sender, stored) != expected:
            return False
        if link and not expected:
            # A link expires by itself, and its entry in the index does not.
            for expired, _ in await self.store.ranked("links", below=time.time() - LINK_SECONDS):
                await self.store.unindex("links", expired)
        if link:
            await self.store.index("links", sender, time.time(), LINK_SECONDS)
        sealed = self.vault.seal(name, encode(link)) if link else None
        swapped = await self.store.swap(name, stored, sealed, LINK_SECONDS)
        if swapped and not link:
            await self.store.unindex("links", sender)
        return swapped

    async def replace(self, sender: str, link: Link | None) -> Link | None:
        """Store `link` whatever is there, and return what was."""
        while True:
            if await self.swap(sender, earlier := await self.get(sender), link):
                return earlier

    async def all(self) -> list[Link]:
        """Latest first."""
        links = [link for sender, _ in await self.store.ranked("links") if (link := await self.get(sender))]
        return sorted(links, key=lambda link: -link.linked_at)

    def _open(self, sender: str, stored: bytes | None) -> Link | None:
        opened = self.vault.open(key("link", sender), stored)
        return decode(Link, opened) if opened else None
