"""Who a request is from, and which web pages may send one."""

import contextlib
import hashlib
import ipaddress

from aiohttp import web

from davepi_agent.core.callers import Caller, Sender
from davepi_agent.core.channel import Host
from davepi_agent.core.concurrency.rate_limits import spend
from davepi_agent.core.errors import NotAllowed, Unlinked
from davepi_agent.core.requests import VISITORS_PER_ADDRESS
from davepi_agent.core.storage.store import key

from .people import TokenHolders
from .responses import LinkNeeded, Unauthorized
from .settings import HttpSettings, host_name, origin_of
from .signing import LIFETIME_SECONDS, Signer, new_id, stored_secret

COOKIE = "davepi_agent_session"
VISITOR_HEADER = "X-Agent-Visitor"
PERSON_HEADER = "X-Agent-Person"
NEW_VISITOR = web.RequestKey("new_visitor", str)
# A visitor whose token is older than this gets a fresh one, so only one who stays away loses it.
RENEW_SECONDS = 3600
PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST, PUT, PATCH, DELETE",
    "Access-Control-Allow-Headers": f"Authorization, Content-Type, Last-Event-ID, {VISITOR_HEADER}, {PERSON_HEADER}",
    "Access-Control-Max-Age": "600",
}


class Auth:
    def __init__(self, host: Host, settings: HttpSettings) -> None:
        self._host, self._settings = host, settings
        self.people = TokenHolders(host.store, settings, per_user=host.linking is not None)
        self._own_origin = settings.agent_link_base_url and origin_of(settings.agent_link_base_url)
        secret = settings.agent_session_secret
        self._secret = secret.get_secret_value().encode() if secret else None

    async def caller(self, request: web.Request) -> Caller:
        self.require_known_origin(request)
        caller = await self._admit(request)
        if request.headers.get(PERSON_HEADER, "") not in ("", public_id(caller)):
            raise Unauthorized("Someone else has signed in since this page was opened. Reload it.")
        return caller

    async def require_operator(self, request: web.Request) -> Sender:
        """Admits to an operator's routes. In per-user mode that takes a bearer token, whoever is signed in."""
        self.require_known_origin(request)
        sender = None if VISITOR_HEADER in request.headers else await self.people.identify(request)
        if not sender or sender.standing != "operator":
            raise NotAllowed("This is for the operator.")
        return sender

    async def is_operator(self, request: web.Request) -> bool:
        with contextlib.suppress(NotAllowed, Unauthorized):
            return bool(await self.require_operator(request))
        return False

    def require_known_origin(self, request: web.Request) -> None:
        if not (self.from_own_page(request) or self._is_listed(request)):
            raise NotAllowed("This page's origin may not use the agent. Add it to AGENT_CORS_ORIGINS.")

    def from_own_page(self, request: web.Request) -> bool:
        """Also true outside a browser, where there is no Origin."""
        origin = request.headers.get("Origin")
        return origin is None or origin == self._own_origin or origin.partition("://")[2] == request.host

    async def count_message(self, request: web.Request, caller: Caller) -> str:
        """Stops one address from multiplying a visitor's limits by collecting tokens. Returns `TurnRequest.address`."""
        if caller.kind != "visitor":
            return ""
        await self._spend(request, "messages", VISITORS_PER_ADDRESS)
        return self._address(request)

    async def count_upload(self, request: web.Request, caller: Caller, size: int) -> None:
        await self._host.agent.count_upload(caller, self._address(request), size)

    async def link_url(self, request: web.Request) -> str:
        assert self._host.linking
        await self._spend(request, "links")
        # Always for a new id, which only the browser that fills in the form is given. So passing a link on to
        # someone else gains nothing.
        return await self._host.linking.invite(Sender("http", new_id()))

    async def signed_in(self, request: web.Request) -> Sender | None:
        user_id = (await self._signer("cuid")).verify(request.cookies.get(COOKIE, ""))
        return (
            Sender("http", user_id) if user_id and not await self._host.store.get(key("signed-out", user_id)) else None
        )

    async def sign_out(self, sender: Sender) -> None:
        """Ends the cookie, and any copy of it, now."""
        await self._host.store.put(key("signed-out", sender.user_id), b"1", LIFETIME_SECONDS)

    async def sign_in(self, response: web.StreamResponse, sender: Sender) -> None:
        response.set_cookie(
            COOKIE,
            (await self._signer("cuid")).sign(sender.user_id),
            max_age=LIFETIME_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=self._settings.agent_cookie_secure,
        )

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        headers = response.headers
        headers["X-Content-Type-Options"] = "nosniff"
        headers.setdefault("Cache-Control", "no-store")
        if token := request.get(NEW_VISITOR):
            headers[VISITOR_HEADER] = token
        if "Origin" in request.headers and self._is_listed(request):
            headers["Access-Control-Allow-Origin"] = request.headers["Origin"]
            headers["Access-Control-Allow-Credentials"] = "true"
            headers["Access-Control-Expose-Headers"] = f"X-Turn-Id, Retry-After, {VISITOR_HEADER}"
            headers.add("Vary", "Origin")
            if request.method == "OPTIONS":
                headers.update(PREFLIGHT)

    def _is_listed(self, request: web.Request) -> bool:
        listed = self._settings.agent_cors_origins
        return "*" in listed or request.headers.get("Origin") in listed

    async def _admit(self, request: web.Request) -> Caller:
        # The widget always sends the header, so that a page inside another site is never more than a visitor.
        if VISITOR_HEADER in request.headers or (
            self._settings.agent_http_public and "Authorization" not in request.headers
        ):
            return await self._host.access.admit(await self._visitor(request))
        if self._host.linking:
            return await self._linked(request)
        return await self._host.access.admit(await self.people.identify(request))

    async def _linked(self, request: web.Request) -> Caller:
        if sender := await self.signed_in(request):
            with contextlib.suppress(Unlinked):
                return await self._host.access.admit(sender)
        raise LinkNeeded("Sign in with your dAvePi account first.", await self.link_url(request))

    async def _visitor(self, request: web.Request) -> Sender:
        if not self._settings.agent_http_public:
            raise NotAllowed("This assistant does not serve visitors. Its operator can set AGENT_HTTP_PUBLIC=true.")
        # A visitor needs no secret, so a page under a name that we do not know could be DNS rebinding.
        known = request.headers.get("Origin") in (None, self._own_origin) or self._is_listed(request)
        if not (known or _is_address(host_name(request.host))):
            raise NotAllowed("The agent does not know this as its own address. Add it to AGENT_CORS_ORIGINS.")
        signer = await self._signer("visitor")
        token = request.headers.get(VISITOR_HEADER, "")
        if not (visitor_id := signer.verify(token)):
            await self._spend(request, "visitors")
            request[NEW_VISITOR] = signer.sign(visitor_id := new_id())
        elif not signer.verify(token, for_seconds=LIFETIME_SECONDS - RENEW_SECONDS):
            request[NEW_VISITOR] = signer.sign(visitor_id)
        return Sender("http", visitor_id)

    async def _signer(self, claim: str) -> Signer:
        self._secret = self._secret or await stored_secret(self._host.store)
        return Signer(self._secret, claim)

    async def _spend(self, request: web.Request, what: str, share: int = 1) -> None:
        limit = self._settings.agent_rate_limit_per_minute * share
        await spend(self._host.store, f"http-{what}:{self._address(request)}", limit)

    def _address(self, request: web.Request) -> str:
        """The client as the outermost of our own proxies saw it. What came before that is the client's word."""
        hops = [*",".join(request.headers.getall("X-Forwarded-For", ())).split(","), request.remote or ""]
        try:
            address = ipaddress.ip_address(hops[-1 - self._settings.agent_http_proxies].strip())
        except IndexError, ValueError:
            return hops[-1]
        if isinstance(address, ipaddress.IPv4Address):
            return str(address)
        # One IPv6 subscriber has a whole /64.
        return str(address.ipv4_mapped or address.packed[:8].hex())


def public_id(caller: Caller) -> str:
    """Tells a page whether it is still talking for the same person."""
    return hashlib.sha256(caller.identity.encode()).hexdigest()[:16]


def _is_address(name: str) -> bool:
    try:
        return name == "localhost" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
