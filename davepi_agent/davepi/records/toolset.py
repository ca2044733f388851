"""The backend's business tools."""

import math
import time
import uuid
from functools import lru_cache, partial

from cachetools import LRUCache

from davepi_agent.core.callers import Caller
from davepi_agent.core.codec import Json, JsonObject
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import AgentError, BackendError, BackendTimeout, BackendUnauthorized, BackendUnreachable
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.tools import Offer, Toolset
from davepi_agent.core.writes import Change

from ..client.backend import Backend, ToolRefused
from ..client.catalog import Catalog, Operation, Resource
from ..client.discovery import Discovery
from . import changes
from .dates import Dates
from .guide import fields_of, guide
from .reads import Read
from .validation import check

_DOWN = Offer(guides=(lambda _: "The business data backend is down, so its tools are missing. Say so if asked.",))
_PREVIEWED = frozenset({"create", "update", "delete", "restore", "upload"})


class DavepiTools(Toolset):
    def __init__(self, backend: Backend, discovery: Discovery, dates: Dates, essential: bool) -> None:
        """Without an `essential` backend, a turn fails at once. Otherwise it goes on with the other servers."""
        self._backend, self._discovery, self._dates, self._essential = backend, discovery, dates, essential
        # By rights and resource. The backend's cache of aggregations takes no notice of a write.
        self._written_at: LRUCache[tuple[str, str], float] = LRUCache(10_000)

    async def offer(self, caller: Caller) -> Offer:
        try:
            return _offer(await self._discovery.catalog(caller))
        except BackendError:
            if self._essential:
                raise
            return _DOWN

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        caller = context.caller
        operation, resource, args = await self._checked(call, caller)
        if operation.tool.writes:
            return await self._write(caller, operation, args)
        if resource and operation.verb == "aggregate":
            seconds = time.monotonic() - self._written_at.get((caller.rights, operation.resource), -math.inf)
            return await Read(self._backend, caller, operation, resource).report(args, seconds)
        if resource and operation.verb == "list" and not operation.member:
            return await Read(self._backend, caller, operation, resource).page(args)
        return await self._backend.call(caller, call.name, args)

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        operation, resource, args = await self._checked(call, context.caller)
        if resource is None or operation.verb not in _PREVIEWED:
            return await super().preview(call, context)
        catalog = await self._discovery.catalog(context.caller)
        return await changes.preview(self._backend, context.caller, catalog, operation, args)

    async def _checked(self, call: ToolCall, caller: Caller) -> tuple[Operation, Resource | None, JsonObject]:
        """The last is the arguments to send."""
        catalog = await self._discovery.catalog(caller)
        operation = catalog.operation(call.name)
        resource = catalog.resources.get(operation.resource)
        if resource is None or operation.member:
            return operation, resource, call.args
        check(catalog, operation, call.args)
        return operation, resource, self._dates.resolve(caller, resource, call.args)

    async def _write(self, caller: Caller, operation: Operation, args: JsonObject) -> Json:
        whole_record = bool(operation.resource) and "record" in args
        send = self._create if whole_record and operation.verb == "create" else self._backend.call
        try:
            saved = await send(caller, operation.tool.name, args)
        except ToolRefused as refusal:
            if refusal.unexplained:
                raise BackendError("The data backend failed in the middle of a change.") from None
            raise
        finally:
            self._written_at[caller.rights, operation.resource] = time.monotonic()
        return changes.with_dropped_fields(args["record"], saved) if whole_record else saved

    async def _create(self, caller: Caller, name: str, args: Json) -> Json:
        keyed = args | {"idempotencyKey": uuid.uuid4().hex}
        try:
            return await self._backend.call(caller, name, keyed)
        except (BackendTimeout, BackendUnreachable, BackendUnauthorized):
            raise
        except BackendError as lost:
            # The key makes one more try safe. If that fails in any way, the first outcome is still unknown.
            try:
                return await self._backend.call(caller, name, keyed)
            except AgentError:
                raise lost from None


@lru_cache(maxsize=4)
def _offer(catalog: Catalog) -> Offer:
    return Offer(
        tuple(operation.tool for operation in catalog.operations.values()),
        (partial(guide, catalog),),
        tuple((name, f"Fields: {fields_of(resource)}") for name, resource in catalog.resources.items()),
    )
