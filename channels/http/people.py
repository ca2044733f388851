"""Who holds a bearer token: the operator, the owner of a personal token, or the person whom a proxy names."""

import hmac

from aiohttp import web

from davepi_agent.core.callers import Sender
from davepi_agent.core.errors import InvalidRequest, NotAllowed
from davepi_agent.core.network import is_loopback
from davepi_agent.core.storage.personal_tokens import OPERATOR_ID, PREFIX, PersonalToken, PersonalTokens, person_id
from davepi_agent.core.storage.store import Store

from .responses import Unauthorized
from .settings import HttpSettings, host_name

OPERATOR = Sender("http", OPERATOR_ID, standing="operator")


class TokenHolders:
    def __init__(self, store: Store, settings: HttpSettings, per_user: bool) -> None:
        self._tokens, self._settings, self._per_user = PersonalTokens(store), settings, per_user

    async def identify(self, request: web.Request) -> Sender:
        """Raises `Unauthorized` or `NotAllowed`."""
        settings, bearer = self._settings, _bearer(request)
        if self.has_shared_token(request):
            return self._named_by_proxy(request, header) if (header := settings.agent_http_user_header) else OPERATOR
        if bearer.startswith(PREFIX) and (record := await self._tokens.find(bearer)):
            return _holder(record)
        if settings.agent_http_token or bearer.startswith(PREFIX):
            raise Unauthorized("Send your access token as `Authorization: Bearer TOKEN`.")
        if settings.agent_http_public or self._per_user:
            raise NotAllowed("This is for the operator. Set AGENT_HTTP_TOKEN, and send it as a bearer.")
        # Another name is DNS rebinding, and a proxy makes anyone look local.
        if not is_loopback(host_name(request.host)) or any(
            name in request.headers for name in ("X-Forwarded-For", "Forwarded")
        ):
            raise NotAllowed("The agent answers only on localhost. To reach it another way, set AGENT_HTTP_TOKEN.")
        return OPERATOR

    async def look_up(self, user_id: str) -> Sender | None:
        """The person's standing now, without a request. None if they could no longer get in."""
        if self._per_user:
            return Sender("http", user_id)
        if user_id == OPERATOR_ID:
            return OPERATOR
        if record := await self._tokens.of(user_id):
            return _holder(record)
        # Only the proxy knows who has left.
        return Sender("http", user_id, user_id, "admitted") if self._settings.agent_http_user_header else None

    def has_shared_token(self, request: web.Request) -> bool:
        token, given = self._settings.agent_http_token, _bearer(request).encode(errors="replace")
        return token is not None and hmac.compare_digest(given, token.get_secret_value().encode())

    def _named_by_proxy(self, request: web.Request, header: str) -> Sender:
        # A proxy that adds its header to the client's own must not let the client choose.
        name = ",".join(request.headers.getall(header, ())).strip()
        try:
            return Sender("http", person_id(name), name, "admitted")
        except InvalidRequest as error:
            reason = error if name else "The operator signs in with a token from `davepi-agent tokens add --operator`."
            raise Unauthorized(f"The {header} header must name one person. {reason}") from None


def _bearer(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


def _holder(record: PersonalToken) -> Sender:
    return Sender("http", person_id(record.name), record.name, "operator" if record.operator else "listed")
