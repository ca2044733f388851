"""A linked user's credential, refreshed on demand.

A refresh token works once, and a second use signs its user out of everything. So it is struck from the store before
it is sent, and put back only when the backend is known not to have spent it.
"""

import asyncio
import contextlib
import secrets
import time
from dataclasses import replace

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.leases import Lease
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import AgentError, BackendError, BackendUnreachable, Unavailable, Unlinked
from davepi_agent.core.storage.codec import encode
from davepi_agent.core.storage.store import key

from ..client.http import ANONYMOUS, Credential, Http
from ..client.rate_limits import rate_limited
from . import auth
from .links import LINK_SECONDS, Grant, Link, Links

ENDED = "Your link to your dAvePi account has ended. Please link it again."
SAVE_SECONDS = 60
CLOSE_SECONDS = 10


class UserCredentials:
    def __init__(self, http: Http, links: Links, skew_seconds: float) -> None:
        self._http, self._links, self._store, self._skew_seconds = http, links, links.store, skew_seconds
        self._lookups: dict[tuple[str, str | None], asyncio.Task[Link | AgentError]] = {}
        self._tasks = Tasks()

    def is_tenant(self, caller: Caller) -> bool:
        return caller.kind == "linked"

    async def of(self, caller: Caller) -> Credential:
        return await self._credential(caller, None) if caller.kind == "linked" else ANONYMOUS

    async def replace(self, caller: Caller, refused: Credential) -> Credential | None:
        return await self._credential(caller, refused.bearer) if caller.kind == "linked" else None

    async def check_backend(self) -> None:
        """Raises unless a refresh is likely to get its reply. Logging out a made-up token needs the database as a
        refresh does, and has no rate limit."""
        reply = await self._http.request("POST", "/auth/logout", body=encode({"refreshToken": secrets.token_hex(16)}))
        # A proxy's 429 says nothing about the database.
        if reply.status >= 500 or reply.status == 429:
            raise reply.failure

    async def close(self) -> None:
        await self._tasks.close(CLOSE_SECONDS)

    async def _credential(self, caller: Caller, refused: str | None) -> Credential:
        """Calls made side by side share one lookup, and so stay in one batch. It outlives a cancelled turn."""
        wanted = (caller.key, refused)
        if wanted not in self._lookups:
            self._lookups[wanted] = self._tasks.spawn(self._look_up(*wanted))
        link = await asyncio.shield(self._lookups[wanted])
        if isinstance(link, AgentError):
            raise link
        # The sender may have linked another account since this caller was admitted.
        if link.account != caller.account:
            raise Unlinked(ENDED)
        return Credential(link.grant.bearer)

    async def _look_up(self, sender: str, refused: str | None) -> Link | AgentError:
        try:
            link = await self._links.get(sender)
            if link is None:
                return Unlinked(ENDED)
            grant = link.grant
            early = 0 if grant.key_id else min(self._skew_seconds, (grant.expires_at - grant.issued_at) / 2)
            if _usable(grant, refused, max(early, 0)):
                return link
            return await self._renew_alone(link, refused)
        except AgentError as error:
            return error
        finally:
            del self._lookups[sender, refused]

    async def _renew_alone(self, seen: Link, refused: str | None) -> Link:
        lease = await Lease.acquire(self._store, key("refresh", seen.account), wait=None)
        assert lease
        try:
            link = await self._links.get(seen.sender)
            if link is None:
                raise Unlinked(ENDED)
            if link.grant.bearer != seen.grant.bearer or link.grant.issued_at != seen.grant.issued_at:
                return link
            try:
                return await self._renew(link)
            except AgentError as error:
                if _usable(link.grant, refused):
                    return link
                if isinstance(error, Unlinked):
                    await self._forget(link)
                raise
        finally:
            await lease.release()

    async def _renew(self, link: Link) -> Link:
        signed_out = key("signed-out", link.account)
        # Sending a token that the backend has revoked would also end any link that the user has made since.
        if not link.grant.refresh_token or link.grant.issued_at <= float(await self._store.get(signed_out) or -1):
            raise Unlinked(ENDED)
        # A token that is sent into an outage may be spent, and its user must then link again.
        await self.check_backend()
        struck = _struck(link)
        if not await self._links.swap(link.sender, link, struck):
            raise Unlinked(ENDED)
        try:
            body = encode({"refreshToken": link.grant.refresh_token})
            reply = await self._http.request("POST", "/auth/refresh", body=body)
            grant = auth.granted(reply) if reply.status == 200 else None
        except BackendUnreachable:
            await self._save(struck, link)
            raise
        except BackendError:
            raise Unlinked(ENDED) from None
        if grant:
            return await self._save(struck, replace(link, grant=grant, email=link.email or _email_in(grant)))
        if reply.status == 401 and b"reuse" in reply.body:
            await self._store.put(signed_out, str(time.time()).encode(), LINK_SECONDS)
        # After any server error but 503, the token may have been spent.
        if reply.status == 401 or (reply.status >= 500 and reply.status != 503):
            raise Unlinked(ENDED)
        await self._save(struck, link)
        raise rate_limited(reply) if reply.status == 429 else reply.failure

    async def _save(self, struck: Link, link: Link) -> Link:
        """This is the only copy of the token, so a store that is briefly down is waited for."""
        for _ in range(SAVE_SECONDS):
            with contextlib.suppress(Unavailable):
                if await self._links.swap(link.sender, struck, link) or await self._links.get(link.sender) == link:
                    return link
                break
            await asyncio.sleep(1)
        await auth.revoke(self._http, link.grant)
        raise Unlinked(ENDED)

    async def _forget(self, link: Link) -> None:
        if not await self._links.swap(link.sender, _struck(link), None):
            await self._links.swap(link.sender, link, None)
        # It may have been a proxy that refused the key.
        if link.grant.key_id:
            await auth.revoke(self._http, link.grant)


def _usable(grant: Grant, refused: str | None, margin: float = 0) -> bool:
    return grant.bearer != refused and time.time() + margin < grant.expires_at


def _email_in(grant: Grant) -> str:
    return str(auth.claims(grant.bearer).get("email", ""))


def _struck(link: Link) -> Link:
    return replace(link, grant=replace(link.grant, refresh_token=""))
