"""The one-time link by which a sender signs in to dAvePi."""

import asyncio
import hashlib
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from davepi_agent.core.callers import Linked, Sender
from davepi_agent.core.concurrency.leases import holding
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import AgentError, NotAllowed, NotFound
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import key

from ..client.http import Http
from ..client.rate_limits import rate_limited, seconds_left, wait
from ..settings import DavepiSettings
from . import auth
from .links import Grant, Link, Links

log = logging.getLogger(__name__)

INVITATION_SECONDS = 900
# Of the ten logins and refreshes in each of the backend's windows, wrong passwords may use this many. The last two
# are kept for people who have not tried yet, so that others' typing does not lock them out.
WRONG_FOR_ALL, WRONG_FOR_RETRIES, WRONG_FOR_ONE = 7, 5, 3
MAX_FIELD_LENGTH = 1000
QUEUE_SECONDS = 30
CLOSE_SECONDS = 5
WRONG_PASSWORD = "That email or password is not right."


@dataclass(frozen=True, slots=True)
class _Invitation:
    sender: Sender
    waiting: str


@dataclass(frozen=True, slots=True)
class _Failures:
    senders: tuple[str, ...] = ()
    until: float = 0
    # Hashed, since a password is sometimes typed in the wrong field.
    emails: tuple[str, ...] = ()


class Linker:
    def __init__(self, settings: DavepiSettings, http: Http, links: Links) -> None:
        self.links = links
        # Runs while the sender's credential still works.
        self.before_unlink: Callable[[str], Awaitable[None]] | None = None
        self._settings, self._http, self._store, self._vault = settings, http, links.store, links.vault
        self._callbacks: dict[str, Callable[[Linked], Awaitable[None]]] = {}
        self._tasks = Tasks()

    async def invite(self, sender: Sender, waiting: str = "") -> str:
        nonce = secrets.token_hex(16)
        name = _invitation_key(nonce)
        await self._store.put(name, self._vault.seal(name, encode(_Invitation(sender, waiting))), INVITATION_SECONDS)
        return f"{self._settings.agent_link_base_url}/link/{nonce}"

    async def invited(self, nonce: str) -> Sender:
        return (await self._invitation(nonce)).sender

    async def complete(self, nonce: str, email: str, password: str) -> Linked:
        await self._invitation(nonce)
        email = email.strip()
        if not (0 < len(email) <= MAX_FIELD_LENGTH and 0 < len(password) <= MAX_FIELD_LENGTH):
            raise NotAllowed(WRONG_PASSWORD)
        # Shielded: a browser that hangs up must neither escape the count of wrong passwords nor waste a login.
        outcome = await asyncio.shield(self._tasks.spawn(self._complete(nonce, email, password)))
        if isinstance(outcome, AgentError):
            raise outcome
        return outcome

    async def email(self, sender: Sender) -> str:
        link = await self.links.get(sender.key)
        return link.email if link else ""

    async def unlink(self, sender: Sender) -> bool:
        if self.before_unlink:
            await self.before_unlink(sender.key)
        return await self.revoke(sender.key) is not None

    async def revoke(self, sender: str) -> bool | None:
        """Forget a link, without using it first: its token may be from a backup, and spent.

        Returns whether the backend confirmed its end, or None if there was no link.
        """
        link = await self.links.replace(sender, None)
        return await auth.revoke(self._http, link.grant) if link else None

    def on_linked(self, channel: str, callback: Callable[[Linked], Awaitable[None]]) -> None:
        self._callbacks[channel] = callback

    async def close(self) -> None:
        await self._tasks.close(CLOSE_SECONDS)

    async def _invitation(self, nonce: str) -> _Invitation:
        name = _invitation_key(nonce)
        if opened := self._vault.open(name, await self._store.get(name)):
            return decode(_Invitation, opened)
        raise NotFound("This link has expired or has been used. Ask the assistant for a new one.")

    async def _complete(self, nonce: str, email: str, password: str) -> Linked | AgentError:
        try:
            # One at a time, so that neither the count nor the nonce can be raced.
            async with holding(self._store, "login", QUEUE_SECONDS):
                invitation = await self._invitation(nonce)
                link = await self._link(invitation.sender, await self._log_in(invitation.sender, email, password))
                earlier = await self.links.replace(link.sender, link)
                await self._store.delete(_invitation_key(nonce))
        except AgentError as error:
            return error
        log.info("Linked", extra={"sender": link.sender, "account": link.account})
        if earlier:
            await auth.revoke(self._http, earlier.grant)
        linked = Linked(invitation.sender, link.email, invitation.waiting)
        self._tasks.spawn(self._announce(linked))
        return linked

    async def _log_in(self, sender: Sender, email: str, password: str) -> Grant:
        stored = await self._store.get("login-failures")
        failures = decode(_Failures, stored) if stored else _Failures()
        # Each opening of the web chat's form is a new sender.
        account = hashlib.sha256(email.lower().encode(errors="replace")).hexdigest()[:8]
        own = max(failures.senders.count(sender.key), failures.emails.count(account))
        if own >= WRONG_FOR_ONE or len(failures.senders) >= (WRONG_FOR_RETRIES if own else WRONG_FOR_ALL):
            raise wait("There have been too many failed sign-ins.", failures.until - time.time())
        reply = await self._http.request("POST", "/login", body=encode({"email": email, "password": password}))
        if reply.status == 429:
            raise rate_limited(reply)
        if reply.status in (400, 401):
            seconds = max(seconds_left(reply), 1)
            failures = _Failures((*failures.senders, sender.key), time.time() + seconds, (*failures.emails, account))
            await self._store.put("login-failures", encode(failures), seconds)
            raise NotAllowed(WRONG_PASSWORD)
        return auth.granted(reply)

    async def _link(self, sender: Sender, grant: Grant) -> Link:
        user = auth.claims(grant.bearer)
        if self._settings.agent_link_credential == "api-key":
            grant = await auth.exchange_for_key(self._http, grant, f"davepi-agent {sender.key}")
        return Link(sender.key, user["user_id"], user["email"], time.time(), grant)

    async def _announce(self, linked: Linked) -> None:
        if callback := self._callbacks.get(linked.sender.channel):
            await callback(linked)


def _invitation_key(nonce: str) -> str:
    # Hashed, so that a copy of the store holds no usable link.
    return key("invitation", hashlib.sha256(nonce.encode(errors="replace")).hexdigest())
