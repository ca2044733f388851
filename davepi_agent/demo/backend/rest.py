"""The read routes under `/api/v1`, which are the only ones open to a client id."""

import math

from aiohttp import web

from .accounts import Principal
from .database import Database
from .errors import ApiError, Json
from .table import PAGE_SIZE, ListQuery

COMPARISONS = {">=": "$gte", "<=": "$lte", ">": "$gt", "<": "$lt", "!": "$ne"}
PATTERNS = {"^": "^{}", "$": "{}$", "~": "{}"}


def read(request: web.Request, caller: Principal, database: Database) -> Json:
    table = database.tables.get(request.match_info["resource"])
    if table is None:
        raise web.HTTPNotFound
    query = request.query
    include = table.schema.included([name for name in query.get("__include", "").split(",") if name])
    if row_id := request.match_info.get("id"):
        return database.show(table, caller, table.find(caller, row_id), include)
    page = query.get("__page", "")
    listing = ListQuery(
        filter={name.removesuffix("[]"): _condition(name, query.getall(name)) for name in query if name[:1] != "$"},
        page=max(int(page), 1) if page.isdecimal() else 1,
        sort=query.get("__sort"),
        text=query.get("__q"),
        include_deleted=query.get("__includeDeleted") == "true",
    )
    reply = database.page(table, caller, listing, include)
    pages = reply["totalPages"] = math.ceil(reply["totalResults"] / PAGE_SIZE)
    if listing.page < pages:
        reply["nextPage"] = listing.page + 1
    if listing.page > 1:
        reply["prevPage"] = listing.page - 1
    return reply


def client_caller(database: Database, client_id: str) -> Principal:
    """A client is a tenant with no rows: it sees only what a schema's `acl.list` opens to its role."""
    client = database.tables["apiClient"].rows.get(client_id)
    if client is None:
        raise ApiError("UNAUTHORIZED", "Invalid client ID")
    if client["status"] != "active":
        raise ApiError("UNAUTHORIZED", "Client ID revoked")
    return Principal(client_id, (client["role"],))


def _condition(name: str, values: list[str]) -> Json:
    """In a query string, a value's first characters are its operator, and a repeated field lists choices."""
    if len(values) == 1 and not name.endswith("[]"):
        return _operator(values[0])
    condition: Json = {}
    for value in values:
        for operator, operand in _operator(value).items():
            if choice := {"$eq": "$in", "$ne": "$nin"}.get(operator):
                condition.setdefault(choice, []).append(operand)
            else:
                condition[operator] = operand
    return condition


def _operator(value: str) -> Json:
    if value in ("", "!"):
        return {"$exists": not value}
    if value[0] in PATTERNS:
        return {"$regex": PATTERNS[value[0]].format(value[1:]), "$options": "i"}
    prefix = next((prefix for prefix in COMPARISONS if value.startswith(prefix)), "")
    return {COMPARISONS.get(prefix, "$eq"): value.removeprefix(prefix)}
