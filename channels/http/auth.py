"""Who a request is from, and which web pages may send one."""

import contextlib
import hmac
import ipaddress

from aiohttp import web

from davepi_agent.core.callers import Caller, Sender
from davepi_agent.core.channel import Host
from davepi_agent.core.concurrency.rate_limits import spend
from davepi_agent.core.errors import NotAllowed, Unlinked
from davepi_agent.core.network import is_loopback
from davepi_agent.core.requests import VISITORS_PER_ADDRESS

from .responses import LinkNeeded, Unauthorized
from .settings import HttpSettings, origin_of
from .signing import LIFETIME_SECONDS, Signer, new_id, stored_secret

COOKIE = "davepi_agent_session"
VISITOR_HEADER = "X-Agent-Visitor"
NEW_VISITOR = web.RequestKey("new_visitor", str)
OPERATOR = Sender("http", "local", standing="operator")
PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST, DELETE",
    "Access-Control-Allow-Headers": f"Authorization, Content-Type, Last-Event-ID, {VISITOR_HEADER}",
    "Access-Control-Max-Age": "600",
}


class Auth:
    def __init__(self, host: Host, settings: HttpSettings) -> None:
        self._host, self._settings = host, settings
        self._own_origin = settings.agent_link_base_url and origin_of(settings.agent_link_base_url)
        secret = settings.agent_session_secret
        self._secret = secret.get_secret_value().encode() if secret else None

    async def caller(self, request: web.Request) -> Caller:
        self.require_known_origin(request)
        # The widget always sends the header, so that a page inside another site is never more than a visitor.
        if VISITOR_HEADER in request.headers or (
            self._settings.agent_http_public and "Authorization" not in request.headers
        ):
            return await self._host.access.admit(await self._visitor(request))
        if self._host.linking:
            return await self._linked(request)
        self.require_operator(request)
        return await self._host.access.admit(OPERATOR)

    def require_known_origin(self, request: web.Request) -> None:
        if not (self.from_own_page(request) or self._is_listed(request)):
            raise NotAllowed("This page's origin may not use the agent. Add it to AGENT_CORS_ORIGINS.")

    def require_operator(self, request: web.Request) -> None:
        if token := self._settings.agent_http_token:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            matches = hmac.compare_digest(given.encode(errors="replace"), token.get_secret_value().encode())
            if scheme.lower() != "bearer" or not matches:
                raise Unauthorized("Send the agent's access token as `Authorization: Bearer TOKEN`.")
        elif self._settings.agent_http_public or self._host.linking:
            raise NotAllowed("This is for the operator. Set AGENT_HTTP_TOKEN, and send it as a bearer.")
        # Another name is DNS rebinding, and a proxy makes anyone look local.
        elif not is_loopback(_host_name(request)) or any(
            name in request.headers for name in ("X-Forwarded-For", "Forwarded")
        ):
            raise NotAllowed("The agent answers only on localhost. To reach it another way, set AGENT_HTTP_TOKEN.")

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

    async def link_url(self, request: web.Request) -> str:
        assert self._host.linking
        await self._spend(request, "links")
        # Always for a new id, which only the browser that fills in the form is given. So passing a link on to
        # someone else gains nothing.
        return await self._host.linking.invite(Sender("http", new_id()))

    async def signed_in(self, request: web.Request) -> Sender | None:
        user_id = (await self._signer("cuid")).verify(request.cookies.get(COOKIE, ""))
        return Sender("http", user_id) if user_id else None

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
        if not (known or _is_address(_host_name(request))):
            raise NotAllowed("The agent does not know this as its own address. Add it to AGENT_CORS_ORIGINS.")
        signer = await self._signer("visitor")
        if not (visitor_id := signer.verify(request.headers.get(VISITOR_HEADER, ""))):
            await self._spend(request, "visitors")
            request[NEW_VISITOR] = signer.sign(visitor_id := new_id())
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
        except (IndexError, ValueError):
            return hops[-1]
        if isinstance(address, ipaddress.IPv4Address):
            return str(address)
        # One IPv6 subscriber has a whole /64.
        return str(address.ipv4_mapped or address.packed[:8].hex())


def _host_name(request: web.Request) -> str:
    host = request.host.lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _is_address(name: str) -> bool:
    try:
        return name == "localhost" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
