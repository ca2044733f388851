"""Keeps the catalog current, so that new schemas appear without a restart."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import AgentError, BackendError, BackendTimeout

from .backend import Backend
from .catalog import Catalog, build_catalog, name_clash, read_resources
from .graphql import Graphql, with_states

FRESH_SECONDS = 15
# A turn waits no longer than this for news of a catalog that it already has.
RECHECK_SECONDS = 3


@dataclass
class _Known:
    catalog: Catalog | None = None
    description: bytes = b""
    checked_at: float = 0
    loading: asyncio.Lock = field(default_factory=asyncio.Lock)


class Discovery:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.graphql = Graphql(backend)
        # The backend lists the same tools for every user. Only a client id may get fewer.
        self._for_users, self._for_visitors = _Known(), _Known()

    async def catalog(self, caller: Caller) -> Catalog:
        """Raises only if there has never been one."""
        known = self._for_visitors if caller.kind == "visitor" else self._for_users
        if known.catalog is None:
            try:
                async with asyncio.timeout(self._backend.http.timeout_seconds + 1), known.loading:
                    return known.catalog or await self._load(known, caller)
            except TimeoutError:
                raise BackendTimeout("The data backend took too long to answer.") from None
        if time.monotonic() - known.checked_at > FRESH_SECONDS:
            known.checked_at = time.monotonic()
            with contextlib.suppress(AgentError, TimeoutError):
                async with asyncio.timeout(RECHECK_SECONDS):
                    if await self._backend.describe(caller) != known.description:
                        await self._load(known, caller)
        return known.catalog

    async def _load(self, known: _Known, caller: Caller) -> Catalog:
        # In this order: a schema added in between then shows as a changed description at the next check.
        description = await self._backend.describe(caller)
        try:
            tools = await self._backend.list_tools(caller)
        except BackendError as error:
            if type(error) is BackendError and (clash := name_clash(description)):
                raise BackendError(f"{error} {clash}") from None
            raise
        known.catalog = build_catalog(await with_states(self.graphql, caller, read_resources(description)), tools)
        known.description, known.checked_at = description, time.monotonic()
        return known.catalog
