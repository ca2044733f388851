"""Tokens that each name one person. Only their hashes are stored."""

import hashlib
import secrets
import time
import unicodedata
from dataclasses import dataclass

from ..errors import InvalidRequest
from .codec import decode, encode
from .store import Store, key

# Tells a personal token from AGENT_HTTP_TOKEN, and lets a scanner find one that has leaked.
PREFIX = "dpa_"
# Whoever holds AGENT_HTTP_TOKEN alone, or is on loopback.
OPERATOR_ID = "local"
MAX_NAME_LENGTH = 200
_INDEX = "personal-tokens"


def person_id(name: str) -> str:
    """One spelling for each person, whatever the case or the keyboard. Raises `InvalidRequest`."""
    # Not `casefold`, which would make one person of Maße and Masse.
    found = unicodedata.normalize("NFC", name.strip().lower())
    # AGENT_WRITERS is a list with commas, and so is a header that a proxy has sent twice.
    unusable = "," in found or any(unicodedata.category(each) in ("Cc", "Cs") for each in found)
    if unusable or not 0 < len(found) <= MAX_NAME_LENGTH:
        raise InvalidRequest(f"A name has 1 to {MAX_NAME_LENGTH} characters, and no comma or control character.")
    # Rows in dAvePi name a visitor so.
    if found == OPERATOR_ID or found.startswith("visitor:"):
        raise InvalidRequest(f"The name {found!r} is reserved.")
    return found


@dataclass(frozen=True, slots=True)
class PersonalToken:
    name: str
    operator: bool
    digest: str
    created_at: float
    version: int = 1


@dataclass(frozen=True)
class PersonalTokens:
    store: Store

    async def add(self, name: str, operator: bool = False) -> str:
        """Returns the token, which cannot be read again. Raises `InvalidRequest` if the person has one."""
        user_id, token = person_id(name), PREFIX + secrets.token_urlsafe(32)
        record = PersonalToken(name.strip(), operator, _digest(token), time.time())
        # Listed first, so that no token can work without being listed.
        await self.store.index(_INDEX, user_id, record.created_at, None)
        if not await self.store.swap(key("person", user_id), None, encode(record)):
            raise InvalidRequest(f"{record.name} has a token already. To replace it, revoke it first.")
        await self.store.put(key("personal-token", record.digest), user_id.encode(), None)
        return token

    async def revoke(self, name: str) -> bool:
        user_id = person_id(name)
        if record := await self.of(user_id):
            await self.store.delete(key("person", user_id), key("personal-token", record.digest))
        await self.store.unindex(_INDEX, user_id)
        return record is not None

    async def all(self) -> list[PersonalToken]:
        user_ids = sorted(user_id for user_id, _ in await self.store.ranked(_INDEX))
        return [record for user_id in user_ids if (record := await self.of(user_id))]

    async def of(self, user_id: str) -> PersonalToken | None:
        stored = await self.store.get(key("person", user_id))
        return decode(PersonalToken, stored) if stored else None

    async def find(self, token: str) -> PersonalToken | None:
        user_id = await self.store.get(key("personal-token", _digest(token)))
        record = await self.of(user_id.decode()) if user_id else None
        return record if record and record.digest == _digest(token) else None


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
