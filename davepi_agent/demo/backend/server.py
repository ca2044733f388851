"""The sample backend's routes, and the methods that fill it with users and rows."""

from collections.abc import Iterable
from copy import deepcopy

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from . import graphql, graphql_reads, mcp, rest, rest_writes
from .accounts import Accounts, Principal, User
from .database import Database
from .errors import ApiError, Json
from .limits import BODY_LIMIT, RateLimit, json_body
from .tools import McpTool, ResourceTools


class SampleBackend:
    """Serves on loopback. Its data lasts as long as the object, across `stop` and `start`."""

    def __init__(self, rate_limits: bool = False) -> None:
        self.access_ttl: float = 900
        self.port = 0
        self._accounts = Accounts()
        self._database = Database()
        self._tools: dict[str, McpTool] = {}
        self._runner: web.AppRunner | None = None
        self._limits: dict[tuple[str, ...], RateLimit] = {}
        if rate_limits:
            logins = RateLimit(10, 900, "Too many authentication attempts, please try again later.")
            api = RateLimit(120, 60, "Too many requests, please try again later.")
            self._limits = {("/login", "/register", "/auth/refresh"): logins, ("/api/",): api}
        for name in self._database.tables:
            self._add_tools(name)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def start(self, port: int = 0) -> None:
        """Listen on the port. Port 0 means the one used before, or else a free one."""
        app = web.Application(middlewares=self._middlewares(), client_max_size=BODY_LIMIT)
        app.add_routes(self._routes())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port or self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def stop(self) -> None:
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    def add_user(self, email: str, password: str, first_name: str = "Sam", last_name: str = "Sample") -> User:
        return self._accounts.add(User(self._database.new_id(), email.lower(), password, first_name, last_name))

    def api_key(self, user: User, roles: Iterable[str] | None = None, scopes: Iterable[str] = ("read", "write")) -> str:
        principal = Principal(user.id, tuple(roles or user.roles), self._database.new_id(), tuple(scopes))
        return self._accounts.issue_key(principal)

    def insert(self, user: User, resource: str, record: Json) -> Json:
        """Store a row directly: it may have any state and `createdAt`, and required fields are not checked."""
        return dict(self._database.tables[resource].insert(user.id, record))

    def rows(self, resource: str) -> list[Json]:
        """Copies of every tenant's rows, oldest first. Soft-deleted ones are there too, with `deletedAt` set."""
        return deepcopy(list(self._database.tables[resource].rows.values()))

    def _add_tools(self, resource: str) -> None:
        self._tools |= {tool.name: tool for tool in ResourceTools(self._database, self._database.tables[resource])}

    def _middlewares(self) -> list[Middleware]:
        return [self._guard]

    def _routes(self) -> list[web.RouteDef]:
        return [
            web.route("*", "/mcp", self._mcp),
            web.get("/_describe", self._describe),
            web.post("/register", self._register),
            web.post("/login", self._login),
            web.post("/auth/refresh", self._refresh),
            web.post("/auth/logout", self._logout),
            web.post("/api/auth/api-keys", self._create_key),
            web.delete("/api/auth/api-keys/{id}", self._revoke_key),
            web.get("/api/v1/{resource}", self._read),
            web.get("/api/v1/{resource}/{id}", self._read),
            web.post("/api/v1/{resource}", self._write),
            web.put("/api/v1/{resource}/{id}", self._write),
            web.delete("/api/v1/{resource}/{id}", self._write),
            web.post("/api/v1/{resource}/{id}/{member}", self._write),
            web.delete("/api/v1/{resource}/{id}/{member}", self._write),
            web.post("/graphql/", self._graphql),
        ]

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        headers: dict[str, str] = {}
        try:
            await json_body(request)
            for paths, limit in self._limits.items():
                if request.path.startswith(paths):
                    limit.count(headers)
            if self._client(request) and request.method not in ("GET", "HEAD"):
                raise ApiError("FORBIDDEN", "Client-authenticated requests are read-only")
            response = await handler(request)
        except ApiError as error:
            details = {"details": error.details} if error.details else {}
            response = web.json_response({"error": error.body() | details}, status=error.status)
        response.headers.update(headers)
        return response

    def _client(self, request: web.Request) -> Principal | None:
        client_id = request.headers.get("X-Client-Id")
        if client_id and request.path.startswith("/api/") and "Authorization" not in request.headers:
            return rest.client_caller(self._database, client_id)
        return None

    def _bearer(self, request: web.Request) -> Principal:
        return self._accounts.authenticate(request.headers.get("Authorization", ""))

    async def _mcp(self, request: web.Request) -> web.Response:
        if request.method != "POST":
            advice = "; use POST" if request.method == "GET" else ""
            raise ApiError("METHOD_NOT_ALLOWED", f"{request.method} /mcp is not supported in stateless mode{advice}.")
        return mcp.respond(request, await json_body(request), self._bearer(request), self._tools)

    async def _describe(self, _: web.Request) -> web.Response:
        return web.json_response(self._database.described)

    async def _register(self, request: web.Request) -> web.Response:
        user = self.add_user(*await _texts(request, "email", "password", "first_name", "last_name"))
        profile = user.profile() | {"stripeCustomerId": None}
        return web.json_response(self._accounts.issue_tokens(user, self.access_ttl) | {"user": profile}, status=201)

    async def _login(self, request: web.Request) -> web.Response:
        user = self._accounts.check_password(*await _texts(request, "email", "password"))
        return web.json_response(self._accounts.issue_tokens(user, self.access_ttl) | {"user": user.profile()})

    async def _refresh(self, request: web.Request) -> web.Response:
        user = self._accounts.spend(*await _texts(request, "refreshToken", missing="refreshToken required"))
        return web.json_response(self._accounts.issue_tokens(user, self.access_ttl))

    async def _logout(self, request: web.Request) -> web.Response:
        self._accounts.log_out(str((await _object(request)).get("refreshToken")))
        return web.Response(status=204)

    async def _create_key(self, request: web.Request) -> web.Response:
        caller = self._bearer(request)
        if caller.key_id:
            raise ApiError("FORBIDDEN", "API keys cannot mint other API keys")
        await _texts(request, "name", missing="name is required")
        key_id, scopes = self._database.new_id(), (await _object(request)).get("scopes") or caller.scopes
        key = self._accounts.issue_key(Principal(caller.id, caller.roles, key_id, tuple(scopes)))
        return web.json_response({"id": key_id, "prefix": key[:8], "key": key}, status=201)

    async def _revoke_key(self, request: web.Request) -> web.Response:
        self._accounts.revoke_key(self._bearer(request).id, request.match_info["id"])
        return web.Response(status=204)

    async def _read(self, request: web.Request) -> web.Response:
        caller = self._client(request) or self._bearer(request)
        if "read" not in caller.scopes:
            raise ApiError("FORBIDDEN", "API key missing required scope: read")
        return web.json_response(rest.read(request, caller, self._database))

    async def _write(self, request: web.Request) -> web.Response:
        return await rest_writes.write(request, self._bearer(request), self._database)

    async def _graphql(self, request: web.Request) -> web.Response:
        [query] = await _texts(request, "query")
        if query.startswith("query("):
            return web.json_response(graphql.validate(query, self._database), status=400)
        status, body = graphql_reads.read(query, self._client(request) or self._bearer(request), self._database)
        return web.json_response(body, status=status)


async def _object(request: web.Request) -> Json:
    body = await json_body(request)
    return body if isinstance(body, dict) else {}


async def _texts(request: web.Request, *names: str, missing: str = "All input is required") -> list[str]:
    body = await _object(request)
    if not all(body.get(name) and isinstance(body[name], str) for name in names):
        raise ApiError("VALIDATION", missing)
    return [body[name] for name in names]
