"""Read-only list and get over REST, for a client id on a backend that refuses one at /mcp."""

import re
from urllib.parse import urlencode

from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import BackendUnauthorized, ToolError
from davepi_agent.core.storage.codec import Json, JsonObject

from .catalog import PRIVATE, Resource, read_resources
from .http import Credential, Http
from .rate_limits import rate_limited
from .rest_filters import Query, translate

ROWS_PER_REPLY = 20
MAX_PER_PAGE = 200


class Rest:
    def __init__(self, http: Http, client: Credential) -> None:
        self._http, self._client = http, client
        self._paths: dict[str, str] = {}
        # The backend's PAGE_SIZE, which each reply tells.
        self._page_size = ROWS_PER_REPLY

    async def list_tools(self, description: bytes) -> list[JsonObject]:
        # Any other schema answers a client with no rows, which the model would report as "there are none".
        described = read_resources(description)
        resources = {
            name: resource
            for name, resource in described.items()
            if name not in PRIVATE and (resource.acl.get("list") or "userId" not in resource.stored)
        }
        if described:
            # So that a wrong client id shows at start-up.
            await self._get(next(iter((resources or described).values())).path, [])
        self._paths = {name: resource.path for name, resource in resources.items()}
        return [tool for name, resource in resources.items() for tool in _tools(name, resource)]

    async def call(self, name: str, args: JsonObject) -> Json:
        verb, _, resource = name.partition("_")
        if verb not in ("list", "get") or resource not in self._paths:
            raise ToolError(f"{name} is not available with a client id.")
        query = [("__include", ",".join(args["include"]))] if args.get("include") else []
        if verb == "list":
            return await self._list(self._paths[resource], args, query)
        if not re.fullmatch(r"[\w-]+", args["id"]):
            raise ToolError("INVALID_ID: that is not a record's id.")
        return await self._get(f"{self._paths[resource]}/{args['id']}", query)

    async def _list(self, path: str, args: JsonObject, asked: Query) -> JsonObject:
        query = [*asked, *translate(args.get("filter", {}))]
        if sort := args.get("sort"):
            query.append(("__sort", sort if ":" in sort else f"{sort}:asc"))
        if args.get("q"):
            query.append(("__q", args["q"]))
        page, per_page = args.get("page", 1), args.get("perPage", ROWS_PER_REPLY)
        size = self._page_size
        first, skip = divmod((page - 1) * per_page, size)
        replies = [await self._get(path, [*query, ("__page", str(first + 1))])]
        if replies[0]["perPage"] != size:
            self._page_size = replies[0]["perPage"]
            return await self._list(path, args, asked)
        total = replies[0]["totalResults"]
        last = -(-min(page * per_page, total) // size)
        replies += await together(self._get(path, [*query, ("__page", str(n))]) for n in range(first + 2, last + 1))
        rows = [row for reply in replies for row in reply["results"]][skip : skip + per_page]
        if len({row["_id"] for row in rows}) < len(rows):
            raise ToolError(
                f'The order of rows shifted between pages. Use sort "_id:asc", or a perPage of {size} or less.'
            )
        return {"results": rows, "totalResults": total, "page": page, "perPage": per_page}

    async def _get(self, path: str, query: Query) -> Json:
        reply = await self._http.request("GET", f"{path}?{urlencode(query)}", self._client)
        if reply.status == 200:
            return reply.json()
        if reply.status == 429:
            raise rate_limited(reply)
        if reply.status in (401, 403):
            raise BackendUnauthorized("The data backend refused the agent's client id. It may have been revoked.")
        if reply.status in (400, 404):
            error = reply.json().get("error", {})
            raise ToolError(f"{error.get('code')}: {error.get('message')}")
        raise reply.failure


def _tools(name: str, resource: Resource) -> list[JsonObject]:
    include = {"include": {"type": "array", "items": {"type": "string", "enum": list(resource.relations)}}}
    listing = {
        "filter": {"type": "object"},
        "page": {"type": "integer", "minimum": 1},
        "perPage": {"type": "integer", "minimum": 1, "maximum": MAX_PER_PAGE},
        "sort": {"type": "string"},
        **({"q": {"type": "string"}} if resource.features.search else {}),
    }
    getting = {"properties": {"id": {"type": "string"}, **include}, "required": ["id"]}
    return [
        {"name": f"list_{name}", "description": f"List {name}.", "inputSchema": {"properties": listing | include}},
        {"name": f"get_{name}", "description": f"Fetch one {name} record by its id.", "inputSchema": getting},
    ]
