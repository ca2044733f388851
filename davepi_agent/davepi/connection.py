"""Builds the parts that know dAvePi, for the auth mode in use."""

import asyncio
import contextlib
import logging

from davepi_agent.core.callers import Access, Caller
from davepi_agent.core.concurrency.tasks import Tasks, import_late
from davepi_agent.core.errors import AgentError, BackendUnreachable
from davepi_agent.core.storage.store import Store
from davepi_agent.core.tools import Toolset
from davepi_agent.engine.conversations import StoredConversations

from .client.backend import SERVICE, Backend
from .client.credentials import Credentials, ServiceCredentials
from .client.discovery import Discovery
from .client.http import Http
from .client.writes import Writes
from .identity.access import LinkedAccess, ServiceAccess
from .identity.js_store import import_js_store
from .identity.linking import Linker
from .identity.links import Links, Vault
from .identity.tokens import UserCredentials
from .memory.mirror import DavepiMirror
from .memory.profiles import DavepiProfiles
from .memory.snapshot import DavepiSnapshots
from .memory.toolset import MemoryTools
from .records.attachments import Attachments
from .records.columns import FieldEntries, ResourceColumns
from .records.tables import ResourceTables
from .records.toolset import DavepiTools
from .records.writes import RecordWrites
from .settings import DavepiSettings

log = logging.getLogger(__name__)

RETRY_SECONDS = 2
MCP_WRITES = "DAVEPI_WRITE_API=mcp: writes skip dAvePi's create and update hooks, its webhooks, and a key's scopes."


class DavepiConnection:
    def __init__(
        self,
        settings: DavepiSettings,
        store: Store,
        conversations: StoredConversations,
        links: Links | None,
        team: bool,
        alone: bool,
        fields: FieldEntries,
    ) -> None:
        assert settings.davepi_url
        self._problem, self._agent_key = "", settings.agent_key
        self._tasks = Tasks()
        self._cleanup = contextlib.AsyncExitStack()
        http = Http(settings.davepi_url, settings.davepi_timeout_seconds, settings.davepi_retry_seconds)
        self._cleanup.push_async_callback(http.close)

        self.access: Access = LinkedAccess(links) if links else ServiceAccess(settings)
        self.linking: Linker | None = None
        credentials: Credentials = ServiceCredentials(settings)
        operators = None
        self._users: UserCredentials | None = None
        if links:
            operators = self._backend(settings, http, credentials) if settings.davepi_bearer else None
            credentials = self._users = UserCredentials(http, links, settings.agent_refresh_skew_seconds)
            self._cleanup.push_async_callback(self._users.close)
            self.linking = Linker(settings, http, links)
        self.backend = self._backend(settings, http, credentials)
        self.discovery = Discovery(self.backend)
        self.columns = ResourceColumns(settings.agent_timezone.key, fields)
        self.tables = ResourceTables(self.backend, self.discovery, self.columns)
        self.snapshots = DavepiSnapshots(self.backend, operators, store, settings.agent_persona_cache_ttl_seconds)

        writes = Writes(self.backend, settings.davepi_write_api)
        self.attachments = Attachments(writes)
        tools = DavepiTools(self.backend, self.discovery, self.tables, self.attachments, alone)
        self.records = RecordWrites(writes, self.discovery, self.columns, tools.note_write)
        if writes.api == "mcp":
            log.warning(MCP_WRITES)
        self.toolsets: list[Toolset] = [tools]
        if settings.agent_key or team:
            # Where skills are the operator's, a linked user's draft would lie where no operator can approve it.
            self.toolsets.append(MemoryTools(self.backend, self.snapshots, store, drafts=operators is None))

        self.profiles = DavepiProfiles(self.backend, self.snapshots, store) if settings.agent_key or team else None
        self.mirror: DavepiMirror | None = None
        if settings.agent_key and settings.agent_persist_conversations:
            conversations.mirror = self.mirror = DavepiMirror(self.backend, conversations, settings.agent_key)
            self._cleanup.push_async_callback(self.mirror.close)
        if self.linking:
            self.linking.before_unlink = self.mirror.flush if self.mirror else None
            self._cleanup.push_async_callback(self.linking.close)

    def start(self) -> None:
        """Begin the background work of a daemon."""
        self._tasks.spawn(self._watch())
        self._tasks.spawn(self.snapshots.follow_replicas())
        if self._agent_key:
            self._tasks.spawn(self.snapshots.keep_warm(self._agent_key))
        if self.mirror:
            self.mirror.start()

    @property
    def state(self) -> str:
        reachable = self.backend.http.reachable
        return "starting" if reachable is None else "up" if reachable and not self._problem else "down"

    async def skill(self, caller: Caller, agent_key: str, name: str) -> str | None:
        """The body of an approved skill, or None if there is no such skill."""
        return await self.snapshots.skill(caller, agent_key, name) if self.backend.is_tenant(caller) else None

    async def close(self) -> None:
        await self._tasks.close()
        await self._cleanup.aclose()

    def _backend(self, settings: DavepiSettings, http: Http, credentials: Credentials) -> Backend:
        backend = Backend(http, settings.davepi_mcp_path, credentials)
        self._cleanup.push_async_callback(backend.close)
        return backend

    async def _watch(self) -> None:
        """Load the catalog before the first question, and notice when a backend that was down returns."""
        while True:
            if self.state != "up" or (self.linking and self.backend.description_due):
                await self._probe()
            await asyncio.sleep(RETRY_SECONDS)

    async def _probe(self) -> None:
        try:
            if self._users:
                await self.backend.poll_description()
                await self._users.check_backend()
            else:
                await self.discovery.catalog(SERVICE)
                if not self.backend.http.reachable:
                    await self.backend.describe(SERVICE)
            self._problem = ""
        except AgentError as error:
            if str(error) != self._problem and not isinstance(error, BackendUnreachable):
                log.warning("%s Check DAVEPI_URL and the agent's credential.", error)
            self._problem = str(error)


async def connect(
    settings: DavepiSettings,
    store: Store,
    store_url: str,
    conversations: StoredConversations,
    team: bool,
    alone: bool,
    fields: FieldEntries,
) -> DavepiConnection:
    """With a `team`, the memory tools are offered even without AGENT_KEY: its specialists have keys of their own.

    A backend that is `alone` is the only source of tools, so a turn fails at once while it is down.
    """
    links = None
    if settings.agent_auth_mode == "per-user":
        # With the cryptography under it, this takes 10 MB that the other modes have no use for.
        await import_late("jwt")
        secret = settings.agent_session_secret
        links = Links(store, Vault(secret.get_secret_value() if secret else None))
        await import_js_store(store_url, links)
    return DavepiConnection(settings, store, conversations, links, team, alone, fields)
