"""Builds the tools that make answers exact: handles, SQL, tables and charts."""

import asyncio

from davepi_agent.core.context import TurnContext
from davepi_agent.core.sources import Source
from davepi_agent.core.tools import Toolset
from davepi_agent.data.datasets import Dataset, read_now
from davepi_agent.data.rows import Rows
from davepi_agent.data.tables import Tables
from davepi_agent.files.intake import FileIntake
from davepi_agent.render.exports import StoredExports
from davepi_agent.tools.query import QUERY_RESULTS, Queries
from davepi_agent.tools.render import RENDER_CHART, RENDER_TABLE, Renderer
from davepi_agent.tools.results import HandleTool, Results

from .settings import Settings


def with_data_tools(sources: Toolset, settings: Settings, tables: Tables, exports: StoredExports) -> Toolset:
    """`sources`, with handles on their results, and the tools that use those handles."""
    tools = [HandleTool(QUERY_RESULTS, Queries(tables).run)]
    if settings.agent_include_render:
        renderer = Renderer(tables, exports)
        tools += [HandleTool(RENDER_TABLE, renderer.table), HandleTool(RENDER_CHART, renderer.chart)]
    return Results(sources, tools, tables)


async def sheet_table(intake: FileIntake, context: TurnContext, name: str) -> Dataset | None:
    if (found := await intake.sheet(context, name)) is None:
        return None
    file, sheet, lines = found
    return Dataset.of(await asyncio.to_thread(Rows, lines), sheet.columns, Source((read_now(file.name, sheet.count),)))
