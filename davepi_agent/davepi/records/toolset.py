"""The backend's business tools."""

import math
import time
from functools import lru_cache, partial
from typing import cast, get_args

from cachetools import LRUCache

from davepi_agent.changes.sets import RecordChanges, RecordEdit, Verb
from davepi_agent.core.callers import Caller
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import BackendError, ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.storage.codec import Json
from davepi_agent.core.tools import Offer, Toolset
from davepi_agent.core.writes import Change

from ..client.backend import Backend
from ..client.catalog import Catalog
from ..client.discovery import Discovery
from .attachments import Attachments
from .columns import ResourceColumns
from .guide import fields_of, guide
from .reads import Read
from .tables import ResourceTables

_DOWN = Offer(guides=(lambda _: "The business data backend is down, so its tools are missing. Say so if asked.",))


class DavepiTools(Toolset):
    def __init__(
        self, backend: Backend, discovery: Discovery, tables: ResourceTables, attachments: Attachments, essential: bool
    ) -> None:
        """Without an `essential` backend, a turn fails at once. Otherwise it goes on with the other servers."""
        self._backend, self._discovery, self._tables, self._essential = backend, discovery, tables, essential
        self._attachments = attachments
        # By rights and resource. The backend's cache of aggregations takes no notice of a write.
        self._written_at: LRUCache[tuple[str, str], float] = LRUCache(10_000)

    async def offer(self, caller: Caller) -> Offer:
        try:
            return _offer(await self._discovery.catalog(caller), self._tables.columns)
        except BackendError:
            if self._essential:
                raise
            return _DOWN

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        caller, args = context.caller, call.args
        catalog = await self._discovery.catalog(caller)
        operation = catalog.operation(call.name)
        resource = catalog.resources.get(operation.resource)
        # Edits of a record's fields never come here: a change set makes them.
        if operation.tool.writes and resource and operation.member in resource.stored:
            return await self._attachments.call(operation, resource, args, context)
        if operation.tool.writes:
            return await self._attachments.writes.tool(caller, call.name, args)
        if resource is None:
            return await self._backend.call(caller, call.name, args)
        seconds = time.monotonic() - self._written_at.get((caller.rights, operation.resource), -math.inf)
        return await Read(self._tables, catalog, operation, context).run(call, seconds)

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        catalog = await self._discovery.catalog(context.caller)
        operation = catalog.operation(call.name)
        resource = catalog.resources.get(operation.resource)
        if resource and operation.member in resource.stored:
            return await self._attachments.preview(operation, resource, call.args, context)
        if resource is None or operation.member or operation.verb not in get_args(Verb):
            return await super().preview(call, context)
        if call.args.get("record") == {}:
            raise ToolError(f"record is empty. Its fields are: {', '.join(resource.writable)}.")
        verb = cast(Verb, operation.verb)
        edit = RecordEdit(verb, operation.resource, call.args.get("id", ""), call.args.get("record", {}))
        return RecordChanges(verb, operation.resource, edits=(edit,))

    def note_write(self, caller: Caller, resource: str) -> None:
        self._written_at[caller.rights, resource] = time.monotonic()


@lru_cache(maxsize=4)
def _offer(catalog: Catalog, columns: ResourceColumns) -> Offer:
    fields = {name: fields_of(name, resource, columns) for name, resource in catalog.resources.items()}
    return Offer(
        tuple(operation.tool for operation in catalog.operations.values()),
        (partial(guide, catalog, fields),),
        tuple((name, f"Fields: {text}") for name, text in fields.items()),
    )
