"""Builds what turns writes into change sets, applies them and keeps their log."""

from davepi_agent.changes.proposals import Proposals
from davepi_agent.changes.service import ChangeService
from davepi_agent.changes.storage import StoredSets
from davepi_agent.core.storage.store import Store
from davepi_agent.core.tools import Toolset
from davepi_agent.data.tables import Tables
from davepi_agent.davepi.connection import DavepiConnection
from davepi_agent.tools.changes import ChangeTools
from davepi_agent.tools.combined import Combined
from davepi_agent.tools.detached import DetachedTools

from .settings import Settings
from .toolbox import build_policy


def with_change_sets(
    tools: Toolset, settings: Settings, store: Store, davepi: DavepiConnection | None, tables: Tables
) -> tuple[Toolset, Proposals]:
    """`tools` with those that change records in bulk, and what the gate hands every write to."""
    sets = StoredSets(store, settings.agent_retention_days * 86_400)
    service = ChangeService(sets, davepi.records if davepi else None, DetachedTools(tools, build_policy(settings)))
    timeout = settings.agent_approval_timeout_ms
    proposals = Proposals(service, settings.agent_timezone, timeout and timeout / 1000)
    return Combined([ChangeTools(sets, tables), tools]) if davepi else tools, proposals
