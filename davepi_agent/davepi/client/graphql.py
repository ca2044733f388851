"""dAvePi's GraphQL, for what /mcp does badly or not at all: long reads, computed fields and state machines."""

import contextlib
import math
import re
import time
from dataclasses import dataclass

from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import BackendError, BackendUnauthorized
from davepi_agent.core.storage.codec import Json, JsonObject, compact, encode

from .backend import Backend
from .catalog import PRIVATE, Resource

NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# A backend, or a proxy before it, that has no /graphql is asked again after this long.
ABSENT_SECONDS = 300


@dataclass(frozen=True, slots=True)
class GraphqlReply:
    # None if any part of the query failed.
    data: JsonObject | None
    size: int = 0
    # The query could not be run at all, whatever the rows hold.
    refused: bool = False


class Graphql:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._absent_at = -math.inf

    async def query(self, caller: Caller, query: str) -> GraphqlReply:
        """Only for reads. Every use has another way to go, so a refusal is no error."""
        if time.monotonic() - self._absent_at < ABSENT_SECONDS:
            return GraphqlReply(None, refused=True)
        body = encode({"query": "{" + query + "}"})
        try:
            reply = await self.backend.http.retrying(lambda: self.backend.send(caller, "POST", "/graphql/", body))
        except BackendUnauthorized:
            return GraphqlReply(None, refused=True)
        if reply.status in (404, 405):
            self._absent_at = time.monotonic()
        with contextlib.suppress(BackendError):
            if reply.status == 200 and isinstance(found := reply.json(), dict):
                return GraphqlReply(None if found.get("errors") else found.get("data"), len(reply.body))
        return GraphqlReply(None, refused=True)


async def with_states(graphql: Graphql, caller: Caller, resources: dict[str, Resource]) -> dict[str, Resource]:
    """Each state machine has an enum type. A backend in production does not answer questions about its types."""
    fields = [
        (name, field.name)
        for name, resource in resources.items()
        for field in resource.writable.values()
        if name not in PRIVATE and field.type == "String" and not field.enum and NAME.fullmatch(name + field.name)
    ]
    types = [f'__type(name:"{key[0].upper()}{key[1:]}State_{name}"){{enumValues{{name}}}}' for name, key in fields]
    answers = zip(fields, await _ask_each(graphql, caller, types), strict=True)
    states = {place: [each["name"] for each in enum["enumValues"]] for place, enum in answers if enum}
    # GraphQL writes in-progress as in_progress. A record in that state has the real spelling.
    guesses = [
        (place, at, state.removeprefix("_").replace("_", mark))
        for place, names in states.items()
        for at, state in enumerate(names)
        for mark in "- ." * ("_" in state)
    ]
    counts = [f"{name}Count(filter:{{{key}:{compact(guess)}}})" for (name, key), _, guess in guesses]
    for (place, at, guess), count in zip(guesses, await _ask_each(graphql, caller, counts), strict=True):
        states[place][at] = guess if count else states[place][at]
    described = {name: resource.model_dump(by_alias=True) for name, resource in resources.items()}
    for name, resource in described.items():
        for field in resource["fields"]:
            field["states"] = states.get((name, field["name"]), [])
    return {name: Resource.model_validate(resource) for name, resource in described.items()}


async def _ask_each(graphql: Graphql, caller: Caller, queries: list[str]) -> list[Json]:
    """In one request. Each answer is None if that fails."""
    found = None
    with contextlib.suppress(BackendError):
        if queries:
            found = (await graphql.query(caller, " ".join(f"q{at}:{each}" for at, each in enumerate(queries)))).data
    return [(found or {}).get(f"q{at}") for at in range(len(queries))]
