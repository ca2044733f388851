"""Which fields a caller may not read. dAvePi leaves them out of each record without a word, yet filters by them."""

from cachetools import TTLCache

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import ToolError

from .backend import Backend
from .catalog import Field, Resource

KEPT_SECONDS = 300


class Visibility:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # By rights and a field's roles: whether those rights have one of them.
        self._may_read: TTLCache[tuple[str, frozenset[str]], bool] = TTLCache(1000, KEPT_SECONDS)

    async def hidden(self, caller: Caller, name: str, resource: Resource) -> list[str]:
        if not (guarded := [field for field in resource.fields if field.readers]):
            return []
        if (roles := await self._backend.roles(caller)) is not None:
            return [field.name for field in guarded if not field.readers & roles]
        await together(self._probe(caller, name, field) for field in guarded if not field.computed)
        # A stored field that no record has yet can reveal nothing.
        return [
            each.name for each in guarded if not self._may_read.get((caller.rights, each.readers), not each.computed)
        ]

    async def _probe(self, caller: Caller, name: str, field: Field) -> None:
        """An API key or a client id does not tell its roles. A record that has the field shows whether it is kept."""
        if (caller.rights, field.readers) in self._may_read:
            return
        query = {"filter": {field.name: {"$exists": True}}, "perPage": 1, "includeDeleted": True}
        try:
            rows = (await self._backend.call(caller, f"list_{name}", query))["results"]
        except ToolError:
            rows = [{}]
        for row in rows:
            self._may_read[caller.rights, field.readers] = field.name in row
