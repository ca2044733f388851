"""Builds what keeps people's tasks and watches."""

import asyncio
from contextlib import AsyncExitStack

from davepi_agent.core.storage.store import Store
from davepi_agent.data.tables import Tables
from davepi_agent.davepi.connection import DavepiConnection
from davepi_agent.davepi.records.tables import ResourceTables
from davepi_agent.engine.conversations import StoredConversations
from davepi_agent.render.exports import StoredExports
from davepi_agent.schedules.editing import ScheduleSettings
from davepi_agent.schedules.gathering import GatheredResources
from davepi_agent.schedules.service import ScheduleService
from davepi_agent.schedules.watches import Watches


def build_schedules(
    settings: ScheduleSettings,
    store: Store,
    conversations: StoredConversations,
    davepi: DavepiConnection | None,
    tables: Tables,
    cleanup: AsyncExitStack,
) -> ScheduleService:
    watches = None
    if davepi:
        # Apart from the chat's, so that no question queues behind a watch's long read.
        apart = ResourceTables(davepi.tables.backend, davepi.tables.discovery, davepi.tables.columns)
        apart.long_reads = asyncio.Semaphore(1)
        own = Tables(conversations, gathered := GatheredResources(apart), tables.zone)
        own.views, own.calendar = tables.views, tables.calendar
        cleanup.push_async_callback(own.close)
        watches = Watches(own, gathered, StoredExports(conversations.store), davepi.tables.discovery.catalog)
    service = ScheduleService(store, settings, watches)
    conversations.erasers.append(service.erase)
    return service
