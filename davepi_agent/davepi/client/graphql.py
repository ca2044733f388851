"""dAvePi's GraphQL, for what /mcp does badly or not at all: long reads, computed fields and state machines."""

import contextlib
import math
import re
import time
from dataclasses import dataclass

from davepi_agent.core.callers import Caller
from davepi_agent.core.codec import JsonObject, encode
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import BackendError, BackendUnauthorized, ToolError

from .backend import Backend
from .catalog import PRIVATE, Field, Resource

NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# A backend, or a proxy before it, that has no /graphql is asked again after this long.
ABSENT_SECONDS = 300


@dataclass(frozen=True, slots=True)
class Answer:
    # None if any part of the query failed.
    data: JsonObject | None
    size: int = 0
    # The query could not be run at all, whatever the rows hold.
    refused: bool = False


class Graphql:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._absent_at = -math.inf

    async def query(self, caller: Caller, query: str) -> Answer:
        """Only for reads. Every use has another way to go, so a refusal is no error."""
        if time.monotonic() - self._absent_at < ABSENT_SECONDS:
            return Answer(None, refused=True)
        body = encode({"query": "{" + query + "}"})
        try:
            reply = await self.backend.http.retrying(lambda: self.backend.send(caller, "POST", "/graphql/", body))
        except BackendUnauthorized:
            return Answer(None, refused=True)
        if reply.status in (404, 405):
            self._absent_at = time.monotonic()
        with contextlib.suppress(BackendError):
            if reply.status == 200 and isinstance(found := reply.json(), dict):
                return Answer(None if found.get("errors") else found.get("data"), len(reply.body))
        return Answer(None, refused=True)


async def with_states(graphql: Graphql, caller: Caller, resources: dict[str, Resource]) -> dict[str, Resource]:
    """Each state machine has an enum type. A backend in production does not answer questions about its types."""
    fields = [
        (name, field)
        for name, resource in resources.items()
        for field in resource.writable.values()
        if name not in PRIVATE and field.type == "String" and not field.enum and NAME.fullmatch(name + field.name)
    ]
    types = (f"{field.name[0].upper()}{field.name[1:]}State_{name}" for name, field in fields)
    query = " ".join(f't{at}:__type(name:"{each}"){{enumValues{{name}}}}' for at, each in enumerate(types))
    found = None
    with contextlib.suppress(BackendError):
        found = (await graphql.query(caller, query)).data if fields else None
    resources = dict(resources)
    for at, (name, field) in enumerate(fields if found else ()):
        if found and (enum := found.get(f"t{at}")):
            states = await together(
                _spelt(graphql.backend, caller, name, field, each["name"]) for each in enum["enumValues"]
            )
            described = resources[name].model_dump(by_alias=True)
            described["fields"] = [
                each | {"states": states} if each["name"] == field.name else each for each in described["fields"]
            ]
            resources[name] = Resource.model_validate(described)
    return resources


async def _spelt(backend: Backend, caller: Caller, resource: str, field: Field, name: str) -> str:
    """GraphQL writes in-progress as in_progress. A record in that state has the real spelling."""
    if "_" in name:
        pattern = "^" + name.replace("_", "[^A-Za-z0-9]").replace("[^A-Za-z0-9]", "[^A-Za-z0-9]?", name[0] == "_") + "$"
        with contextlib.suppress(ToolError, BackendError):
            page = await backend.call(
                caller, f"list_{resource}", {"filter": {field.name: {"$regex": pattern}}, "perPage": 1}
            )
            return next((str(row[field.name]) for row in page["results"] if field.name in row), name)
    return name
