"""Signed ids: the session cookie, in the JS agent's format, and visitor tokens."""

import base64
import hmac
import secrets
import time
from dataclasses import dataclass

import orjson

from davepi_agent.core.storage.store import Store, key

LIFETIME_SECONDS = 30 * 86_400


def new_id() -> str:
    return secrets.token_hex(8)


async def stored_secret(store: Store) -> bytes:
    """A random secret that replicas and restarts agree on."""
    name = key("secret", "http")
    await store.swap(name, None, secret := secrets.token_hex(32).encode())
    return await store.get(name) or secret


@dataclass(frozen=True)
class Signer:
    secret: bytes
    # The claim that holds the id. It keeps a token of one kind from passing as the other.
    claim: str

    def sign(self, user_id: str) -> str:
        now = int(time.time())
        body = _text(orjson.dumps({self.claim: user_id, "iat": now, "exp": now + LIFETIME_SECONDS}))
        return f"{body}.{self._signature(body)}"

    def verify(self, token: str, for_seconds: float = 0) -> str | None:
        """The id, if the token is ours and stays valid that long."""
        body, _, signature = token.partition(".")
        if not token.isascii() or not hmac.compare_digest(signature, self._signature(body)):
            return None
        claims = orjson.loads(base64.urlsafe_b64decode(body + "=="))
        user_id: str | None = claims.get(self.claim)
        return user_id if claims["exp"] > time.time() + for_seconds else None

    def _signature(self, body: str) -> str:
        return _text(hmac.digest(self.secret, body.encode(), "sha256"))


def _text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
