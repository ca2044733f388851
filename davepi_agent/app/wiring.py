"""Builds the agent and all that it runs on, from the settings."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from davepi_agent.changes.service import ChangeService
from davepi_agent.core.callers import Access, Linking
from davepi_agent.core.channel import ChartRenderer, Checker
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import ConfigError
from davepi_agent.core.model import Model
from davepi_agent.core.storage.store import Store
from davepi_agent.core.tools import Toolset
from davepi_agent.data.tables import Tables
from davepi_agent.davepi.client.writes import FileBody
from davepi_agent.davepi.connection import DavepiConnection, connect
from davepi_agent.davepi.doctor import check_backend, check_fields
from davepi_agent.davepi.identity.access import ServiceAccess
from davepi_agent.engine.agent import AgentEngine
from davepi_agent.engine.conversations import StoredConversations
from davepi_agent.engine.prompt import INSTRUCTIONS
from davepi_agent.engine.run import Dependencies
from davepi_agent.engine.spending.quotas import MeteredModel, Quotas, QuotaSettings
from davepi_agent.engine.spending.usage import UsageLog
from davepi_agent.files.intake import FileIntake
from davepi_agent.files.settings import FileSettings
from davepi_agent.files.transcription import check_transcription
from davepi_agent.mcp_servers.toolset import McpServers
from davepi_agent.render.drawing import ChartImages
from davepi_agent.render.exports import StoredExports
from davepi_agent.schedules.editing import ScheduleSettings
from davepi_agent.schedules.service import ScheduleService
from davepi_agent.schedules.tools import ScheduleTools
from davepi_agent.stores import open_store
from davepi_agent.tools.combined import Combined
from davepi_agent.tools.definitions import Definitions
from davepi_agent.tools.functions import Function, Functions
from davepi_agent.tools.metered import Metered

from .agent_file import AgentFile, SpecialistEntry
from .change_sets import with_change_sets
from .data_tools import sheet_table, with_data_tools
from .definition_checks import check_definitions
from .doctor import PatternCheck, check_model, check_store
from .environment import Environment
from .models import Models
from .schedules import build_schedules
from .settings import Settings
from .telemetry import Telemetry, WatchedModel, WatchedTools
from .toolbox import build_toolbox


@dataclass(frozen=True, slots=True)
class Components:
    agent: AgentEngine
    store: Store
    exports: StoredExports
    tables: Tables
    changes: ChangeService
    schedules: ScheduleService
    davepi: DavepiConnection | None
    servers: McpServers | None
    access: Access
    linking: Linking | None
    chart_renderer: ChartRenderer
    models: Models
    telemetry: Telemetry
    # What `doctor` runs, in order, by the subject under which it reports an error.
    checks: dict[str, Checker]
    patterns: PatternCheck
    # Closes all of the above.
    cleanup: AsyncExitStack


async def assemble(
    environment: Environment, file: AgentFile, given: Model | None, daemon: bool, functions: Sequence[Function]
) -> Components:
    settings, files = environment.read(Settings), environment.read(FileSettings)
    async with AsyncExitStack() as cleanup:
        on_close = cleanup.push_async_callback
        telemetry, models = Telemetry(settings.agent_trace), Models(environment, file.team)
        on_close(models.close)
        model = MeteredModel(WatchedModel(given or models.of(), telemetry))
        store, transcripts = await _open_stores(settings, daemon, cleanup)
        conversations = StoredConversations(
            transcripts, settings.agent_retention_days * 86_400, files.agent_visitor_files
        )
        intake = FileIntake(files, conversations, model, settings.agent_timezone.key)
        exports = StoredExports(transcripts)
        servers = davepi = None
        if settings.agent_mcp_url or settings.agent_mcp_servers:
            servers = McpServers(settings.agent_mcp_url, settings.agent_mcp_servers, bool(settings.davepi_url))
            on_close(servers.close)
        if settings.davepi_url:
            store_url, alone = settings.store_url.get_secret_value(), not (servers or functions)
            davepi = await connect(settings, store, store_url, conversations, bool(file.team), alone, file.fields)
            on_close(davepi.close)
            davepi.attachments.source = partial(_received_file, intake)
        access, linking = (davepi.access, davepi.linking) if davepi else (ServiceAccess(settings), None)
        charts = ChartImages(settings.quickchart_url if settings.agent_chart_renderer == "quickchart" else None)
        on_close(charts.close)

        def model_of(specialist: SpecialistEntry) -> Model:
            own_model = specialist.model or specialist.provider
            return MeteredModel(WatchedModel(models.of(specialist), telemetry)) if own_model else model

        own = Functions(functions) if functions else None
        tables = Tables(conversations, davepi.tables if davepi else None, settings.agent_timezone.key)
        tables.files = partial(sheet_table, intake)
        on_close(tables.close)
        definitions = Definitions(file.definition, file.calendar, tables)
        toolsets = [own, *(davepi.toolsets if davepi else ()), servers, definitions]
        sources = Combined(list(filter(None, toolsets)))
        tools: Toolset = WatchedTools(with_data_tools(sources, settings, tables, exports), telemetry)
        schedules = build_schedules(environment.read(ScheduleSettings), store, conversations, davepi, tables, cleanup)
        if davepi or servers or own:
            tools = Combined([tools, ScheduleTools(schedules, settings.agent_timezone.key)])
        all_tools, proposals = with_change_sets(Metered(tools), settings, store, davepi, tables)
        on_close(proposals.service.close)
        snapshots = davepi.snapshots if davepi else None
        dependencies = Dependencies(
            model=model,
            toolbox=build_toolbox(settings, all_tools, proposals, file.team, model_of, snapshots),
            conversations=conversations,
            approvals=proposals,
            intake=intake,
            snapshots=snapshots,
            instructions="\n\n".join(filter(None, (settings.llm_system_prompt, INSTRUCTIONS))),
            agent_key=settings.agent_key,
            zone=settings.agent_timezone,
            max_steps=settings.llm_max_steps,
            session_idle_seconds=settings.agent_session_idle_seconds,
        )
        quotas = Quotas(store, environment.read(QuotaSettings), UsageLog(store, settings.agent_timezone))
        patterns = PatternCheck(settings, file, tools, davepi, servers)
        checks: dict[str, Checker] = {}
        for name, each in models.by_name.items():
            subject = f"Model {name}" if checks or given else "Model"
            checks[subject] = partial(check_model, subject, each, dependencies)
        checks["Store"] = partial(check_store, store)
        if davepi:
            checks["dAvePi"] = partial(check_backend, davepi.backend, settings)
            checks["Fields"] = partial(check_fields, davepi.backend, settings, davepi.columns)
        if servers:
            checks["MCP servers"] = servers.check
        if files.transcription_url:
            checks["Voice notes"] = partial(check_transcription, files)
        checks["Tool patterns"] = patterns.check
        limits = settings.agent_max_turns, settings.agent_rate_limit_per_minute
        agent = AgentEngine(dependencies, quotas, *limits, telemetry.observe)
        if file.definition:
            checks["Definitions"] = partial(check_definitions, definitions, agent, access)
        return Components(
            agent=agent,
            store=store,
            exports=exports,
            tables=tables,
            changes=proposals.service,
            schedules=schedules,
            davepi=davepi,
            servers=servers,
            access=access,
            linking=linking,
            chart_renderer=charts,
            models=models,
            telemetry=telemetry,
            checks=checks,
            patterns=patterns,
            cleanup=cleanup.pop_all(),
        )


async def _received_file(intake: FileIntake, context: TurnContext, name: str) -> FileBody:
    return FileBody(*await intake.original(context, name))


async def _open_stores(settings: Settings, daemon: bool, cleanup: AsyncExitStack) -> tuple[Store, Store]:
    """The main store, and the one for transcripts and all that is derived from them."""
    store = await open_store(settings.store_url.get_secret_value(), exclusive=daemon)
    cleanup.push_async_callback(store.close)
    if settings.agent_persist_conversations:
        return store, store
    if store.shared:
        raise ConfigError("AGENT_PERSIST_CONVERSATIONS=false cannot work with Redis: replicas would not share history.")
    transcripts = await open_store("memory:")
    cleanup.push_async_callback(transcripts.close)
    return store, transcripts
