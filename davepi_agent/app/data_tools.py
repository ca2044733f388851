"""Builds the tools that make answers exact: handles, SQL, tables and charts."""

from functools import partial

from davepi_agent.core.tools import Toolset
from davepi_agent.data.handles import Handles
from davepi_agent.data.query import QUERY_RESULTS, Queries
from davepi_agent.davepi.connection import DavepiConnection
from davepi_agent.engine.conversations import StoredConversations
from davepi_agent.render.exports import StoredExports
from davepi_agent.tools.render import RENDER_CHART, RENDER_TABLE, Renderer
from davepi_agent.tools.results import HandleTool, Results

from .settings import Settings


def with_data_tools(
    sources: Toolset,
    settings: Settings,
    conversations: StoredConversations,
    exports: StoredExports,
    davepi: DavepiConnection | None,
) -> Toolset:
    """`sources`, with handles on their results, and the tools that use those handles."""
    pager = davepi.paging if davepi else None
    tools = [HandleTool(QUERY_RESULTS, Queries().run)]
    if settings.agent_include_render:
        renderer = Renderer(exports)
        tools += [HandleTool(RENDER_TABLE, renderer.table), HandleTool(RENDER_CHART, renderer.chart)]
    return Results(sources, tools, pager, partial(Handles, conversations, pager, settings.agent_timezone.key))
