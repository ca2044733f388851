"""dAvePi's tools and description, with a caller's rights."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

import orjson

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import Tasks, import_late, result_of
from davepi_agent.core.errors import BackendError, BackendUnauthorized, ToolError
from davepi_agent.core.storage.codec import Json, JsonObject

from .batches import Batches, Forbidden, check_status
from .catalog import READ_VERBS
from .credentials import Credentials
from .http import Credential, Http, HttpResponse
from .rest import Rest

if TYPE_CHECKING:
    from .mcp_session import McpSession


SERVICE = Caller("operator", "agent", "local")
POLL_SECONDS = 10


class ToolRefused(ToolError):
    """A tool's own error. `reason` is dAvePi's code, such as NOT_FOUND or DUPLICATE, or "" if it gave none."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(f"{reason}: {message}" if reason else message)
        self.reason = reason
        self.no_such_tool = not reason and message.startswith("MCP error -32602: Tool ")
        # Neither dAvePi's refusal nor its MCP server's, but a failure such as the database's, at any point of the work.
        self.unexplained = not reason and not message.startswith("MCP error -32602")


class Backend:
    """Calls that one caller makes side by side share one request."""

    def __init__(self, http: Http, mcp_path: str, credentials: Credentials) -> None:
        self.http = http
        self._credentials = credentials
        self._batches = Batches(http, mcp_path)
        self._opened: asyncio.Future[McpSession] | None = None
        self._tasks = Tasks()
        # Set once the backend has refused the client id at /mcp.
        self._rest: Rest | None = None
        self._polled: bytes | None = None
        self._polled_at = -math.inf

    def is_tenant(self, caller: Caller) -> bool:
        return self._credentials.is_tenant(caller)

    async def call(self, caller: Caller, name: str, args: JsonObject) -> Json:
        """Raises `ToolError` (`ToolRefused` for the tool's own errors) or `BackendError`. Only reads are repeated."""
        if name.partition("_")[0] in READ_VERBS:
            return await self.http.retrying(lambda: self._call(caller, name, args))
        return await self._call(caller, name, args)

    async def _call(self, caller: Caller, name: str, args: JsonObject) -> Json:
        if self._rest and not self.is_tenant(caller):
            return await self._rest.call(name, args)
        session = await self._open()
        failed, result = await self._authorized(caller, lambda credential: session.call_tool(credential, name, args))
        value = _parsed(result) if isinstance(result, str) else result
        if not failed:
            return value
        error = value.get("error") if isinstance(value, dict) else None
        raise (
            ToolRefused(error.get("message", ""), error.get("code", ""))
            if isinstance(error, dict)
            else ToolRefused(result)
        )

    async def send(
        self, caller: Caller, method: str, path: str, body: bytes | None, headers: Mapping[str, str] | None = None
    ) -> HttpResponse:
        """A request outside /mcp. Any status but 401 is returned."""

        async def once(credential: Credential) -> HttpResponse:
            reply = await self.http.request(method, path, credential, body, headers=headers)
            if reply.status == 401:
                check_status(reply)
            return reply

        return await self._authorized(caller, once)

    async def roles(self, caller: Caller) -> frozenset[str] | None:
        """Only a JWT tells them."""
        if "." not in (bearer := (await self._credentials.of(caller)).bearer or ""):
            return None
        # With the cryptography that it loads, this takes 10 MB.
        import jwt

        try:
            claims = jwt.decode(bearer, options={"verify_signature": False})
        except jwt.PyJWTError:
            return None
        return frozenset(claims.get("roles") or ["user"])

    async def rows(self, caller: Caller, resource: str, where: JsonObject, **args: Json) -> list[JsonObject]:
        """One page from a schema of the agent's own. A backend that lacks the schema has no rows."""
        try:
            page = await self.call(caller, f"list_{resource}", {"filter": where, **args})
        except ToolRefused as refusal:
            if refusal.no_such_tool:
                return []
            raise BackendError(f"The data backend could not list its {resource} rows.") from None
        results: list[JsonObject] = page["results"]
        return results

    async def list_tools(self, caller: Caller) -> list[JsonObject]:
        try:
            session = await self._open()
            return await self.http.retrying(lambda: self._authorized(caller, session.list_tools))
        except BackendUnauthorized:
            credential = await self._credentials.of(caller)
            if not credential.client_id:
                raise
        rest = Rest(self.http, credential)
        tools = await rest.list_tools(await self.describe(caller))
        self._rest = rest
        return tools

    @property
    def description_due(self) -> bool:
        return time.monotonic() - self._polled_at > POLL_SECONDS

    async def poll_description(self) -> None:
        """Fetch /_describe ahead of need and with no credential, to spare a linked user's turn that request."""
        self._polled_at = time.monotonic()
        reply = await self.http.request("GET", "/_describe")
        # With DESCRIBE_REQUIRES_AUTH, it is left to the users' own turns.
        self._polled = reply.body if reply.status == 200 else None
        if reply.status not in (401, 403):
            check_status(reply)

    async def describe(self, caller: Caller) -> bytes:
        if self._polled and self.http.reachable:
            return self._polled

        async def fetch(credential: Credential) -> bytes:
            reply = await self.http.request("GET", "/_describe", credential)
            check_status(reply)
            return reply.body

        return await self.http.retrying(lambda: self._authorized(caller, fetch))

    async def close(self) -> None:
        await self._tasks.close()
        await self._batches.close()

    async def _authorized[T](self, caller: Caller, send: Callable[[Credential], Awaitable[T]]) -> T:
        credential = await self._credentials.of(caller)
        try:
            return await send(credential)
        except BackendUnauthorized as refusal:
            # The request was refused before any tool ran, so sending it again cannot run one twice.
            if isinstance(refusal, Forbidden) or (fresh := await self._credentials.replace(caller, credential)) is None:
                raise
            return await send(fresh)

    async def _open(self) -> McpSession:
        if self._opened is None:
            self._opened = asyncio.get_running_loop().create_future()
            self._tasks.spawn(self._hold_session(self._opened))
        return await result_of(self._opened)

    async def _hold_session(self, opened: asyncio.Future[McpSession]) -> None:
        try:
            module = await import_late(".mcp_session", __package__)
            await module.McpSession(self._batches).hold(opened)
        finally:
            self._opened = None
            if not opened.done():
                opened.set_exception(BackendError("The agent could not start its MCP client. Its log says why."))


def _parsed(text: str) -> Json:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text
