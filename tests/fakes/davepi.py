"""The sample backend, with a log of what it was sent and faults on demand."""

import asyncio
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiohttp import web

from davepi_agent.demo.backend import SampleBackend
from davepi_agent.demo.backend.accounts import Principal
from davepi_agent.demo.backend.errors import ApiError
from davepi_agent.demo.backend.limits import RateLimit, json_body
from davepi_agent.demo.backend.rules import Rules
from davepi_agent.demo.backend.schema import Schema


class Request(NamedTuple):
    method: str
    path: str
    body: Any  # the parsed JSON, or None
    credential: str | None  # the bearer token, or else the client id
    query: str


@dataclass
class Fault:
    act: Any
    times: int
    path: str | None
    tool: str | None

    def applies(self, path, tools):
        return self.times > 0 and self.path in (None, path) and (self.tool is None or self.tool in tools)


def _as_calls(request, body):
    """A REST write, as the tool call that does the same."""
    route = request.match_info
    if "resource" not in route or request.method in ("GET", "HEAD"):
        return []
    verb = {"POST": "create", "PUT": "update", "DELETE": "delete"}[request.method]
    name = f"{verb}_{route['resource']}"
    if member := route.get("member"):
        name = (
            name.replace("create", "restore") if member == "restore" else f"{name.replace('create', 'upload')}_{member}"
        )
    return [(name, ({"id": route["id"]} if "id" in route else {}) | ({"record": body} if body else {}))]


class FakeDavepi(SampleBackend):
    """Use as `async with FakeDavepi() as backend`, or with `start` and `stop`.

    A fault hits the next `times` requests. `path="/mcp"` or `tool="create_deal"` narrows which ones count.
    """

    def __init__(self, rate_limits=False):
        super().__init__(rate_limits)
        self.requests = []
        self.calls = []  # (tool name, arguments) of each tools/call or REST write received, whatever came of it
        self._faults = []

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()

    def add_client(self, client_id, role="storefront", reads=None, active=True):
        """Add an `X-Client-Id`. It sees no rows but those of `reads`: a filter, over all tenants, for each resource."""
        client = {"_id": client_id, "name": client_id, "role": role, "status": "active" if active else "revoked"}
        self._database.tables["apiClient"].insert(self._database.new_id(), client)
        for resource, scope in (reads or {}).items():
            schema = self._database.tables[resource].schema
            schema.described.setdefault("acl", {}).setdefault("list", []).append(role)
            schema.scopes[role] = scope

    def add_schema(self, name, fields, rules=None, **described):
        """Add a resource, even while running.

        Each field is a type, such as "String", or its entry in `/_describe`. Keywords such as `relations`, `acl`
        and `features` go into the resource's entry as they are.
        """
        entries = [{"name": "userId", "type": "String", "required": True, "stamped": True}]
        entries += [
            {"name": k} | ({"type": v} if isinstance(v, str) else v) for k, v in fields.items() if k != "userId"
        ]
        searchable = [entry["name"] for entry in entries if entry.get("searchable")]
        features = {"softDelete": True, "audit": True, **({"search": searchable} if searchable else {})}
        entry = {
            "version": "v1",
            "path": f"/api/v1/{name}",
            "collection": name,
            "fields": entries,
            "features": features,
        }
        self._database.add(Schema(name, entry | described, rules or Rules()))
        self._add_tools(name)

    def edit(self, resource, row_id, **values):
        """Change a row as someone else would, with no request."""
        table = self._database.tables[resource]
        table.write(Principal("someone", ()), "update", table.rows[row_id], values)

    def limit_api(self, requests, seconds):
        self._limits[("/api/",)] = RateLimit(requests, seconds, "Too many requests, please try again later.")

    def fail_next(self, status, times=1, *, path=None, tool=None, headers=None):
        """Answer with this status and do nothing."""
        code = {401: "UNAUTHORIZED", 403: "FORBIDDEN", 429: "RATE_LIMITED"}.get(status, "INTERNAL")

        async def fail(request, handler):
            error = {"code": code, "message": f"Injected {status}"}
            return web.json_response({"error": error}, status=status, headers=headers)

        self._faults.append(Fault(fail, times, path, tool))

    def stall_next(self, times=1, *, path=None, tool=None):
        """Hold requests until the returned event is set, then serve them."""
        release = asyncio.Event()

        async def stall(request, handler):
            await release.wait()
            return await handler(request)

        self._faults.append(Fault(stall, times, path, tool))
        return release

    def drop_next_reply(self, times=1, *, path=None, tool=None):
        """Do the work, writes included, then close the connection without a reply."""

        async def drop(request, handler):
            response = await handler(request)
            request.transport.abort()
            return response

        self._faults.append(Fault(drop, times, path, tool))

    def _middlewares(self):
        return [self._observe, *super()._middlewares()]

    @web.middleware
    async def _observe(self, request, handler):
        try:
            body = await json_body(request) if request.body_exists else None
        except ApiError as error:
            # A body that was too large cannot be read again, so refuse it here.
            self._log(request, None)
            return web.json_response({"error": error.body()}, status=error.status)
        tools = [name for name, _ in self._log(request, body)]
        fault = next((fault for fault in self._faults if fault.applies(request.path, tools)), None)
        if fault is None:
            return await handler(request)
        fault.times -= 1
        return await fault.act(request, handler)

    def _log(self, request, body):
        bearer = request.headers.get("Authorization", "").partition(" ")[2]
        credential = bearer or request.headers.get("X-Client-Id")
        self.requests.append(Request(request.method, request.path, body, credential, request.query_string))
        messages = [m for m in (body if isinstance(body, list) else [body]) if isinstance(m, dict)]
        params = [message["params"] for message in messages if message.get("method") == "tools/call"]
        calls = [(each.get("name"), each.get("arguments")) for each in params] + _as_calls(request, body)
        self.calls += calls
        return calls
