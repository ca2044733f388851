"""Builds what keeps people's tasks and watches."""

from contextlib import AsyncExitStack

from davepi_agent.core.storage.store import Store
from davepi_agent.data.tables import Tables
from davepi_agent.davepi.connection import DavepiConnection
from davepi_agent.engine.conversations import StoredConversations
from davepi_agent.render.exports import StoredExports
from davepi_agent.schedules.editing import ScheduleSettings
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
        own = Tables(conversations, tables.resources, tables.zone)
        own.views, own.calendar = tables.views, tables.calendar
        own.advises = False
        cleanup.push_async_callback(own.close)
        watches = Watches(own, StoredExports(conversations.store), davepi.tables.discovery.catalog)
    service = ScheduleService(store, settings, watches)
    conversations.erasers.append(service.erase)
    return service
