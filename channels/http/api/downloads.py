"""All the rows of a table that the caller was shown: as a file, or the first of them in another order."""

import asyncio
import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Literal

from aiohttp import web
from pydantic import BaseModel, Field

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Host
from davepi_agent.core.errors import InvalidRequest, NotFound
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.storage.codec import Json, JsonObject, compact
from davepi_agent.core.visuals import Column, Table
from davepi_agent.render.cells import heading, is_number, read_date, stored_instant
from davepi_agent.render.csv import to_csv
from davepi_agent.render.exports import EXPIRED
from davepi_agent.render.xlsx import XLSX_TYPE, to_xlsx

from ..auth import Auth
from ..responses import json_reply, read_query
from .search import folded

MAX_ROWS = 500
_DIGITS = re.compile("([0-9]+)")


class Sorting(BaseModel, defer_build=True):
    sort: str
    order: Literal["ascending", "descending"] = "ascending"
    limit: Annotated[int, Field(ge=1, le=MAX_ROWS)] = MAX_ROWS


class DownloadRoutes:
    def __init__(self, host: Host, auth: Auth) -> None:
        self._conversations, self._exports, self._auth = host.agent.conversations, host.exports, auth

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/exports/{exportId}", self._csv),
            web.get("/exports/{exportId}/xlsx", self._xlsx),
            web.get("/exports/{exportId}/rows", self._sorted),
        ]

    async def _csv(self, request: web.Request) -> web.Response:
        caller = await self._auth.caller(request)
        try:
            csv = await self._exports.read(caller, request.match_info["exportId"])
        except NotFound:
            csv = await asyncio.to_thread(to_csv, *await self._from_transcript(request, caller))
        return _attachment(csv, "table.csv", "text/csv; charset=utf-8")

    async def _xlsx(self, request: web.Request) -> web.Response:
        caller = await self._auth.caller(request)
        try:
            columns, rows = await self._exports.rows(caller, request.match_info["exportId"])
        except NotFound:
            columns, rows = await self._from_transcript(request, caller)
        return _attachment(await asyncio.to_thread(to_xlsx, columns, rows), "table.xlsx", XLSX_TYPE)

    async def _from_transcript(
        self, request: web.Request, caller: Caller
    ) -> tuple[Sequence[Column], Iterator[JsonObject]]:
        """A table that was shown whole outlasts its download, in its conversation."""
        ref = ConversationRef(caller, request.query.get("conversationId", ""))
        for line in await self._conversations.read(ref) if ref.id else ():
            for table in (visual for visual in line.visuals if isinstance(visual, Table)):
                if table.export_id == request.match_info["exportId"] and len(table.rows) == table.total_rows:
                    return _with_currencies(table.columns), iter(table.rows)
        raise NotFound(EXPIRED)

    async def _sorted(self, request: web.Request) -> web.Response:
        caller, asked = await self._auth.caller(request), read_query(request, Sorting)
        columns, rows = await self._exports.rows(caller, request.match_info["exportId"])
        if not (column := next((each for each in columns if each.key == asked.sort), None)):
            raise InvalidRequest("sort: the table has no such column")
        return json_reply({"rows": await asyncio.to_thread(_first, rows, column, asked)})


def _attachment(body: bytes, name: str, kind: str) -> web.Response:
    return web.Response(
        body=body, headers={"Content-Type": kind, "Content-Disposition": f'attachment; filename="{name}"'}
    )


def _with_currencies(columns: Sequence[Column]) -> list[Column]:
    shown = ("", *(column.key for column in columns))
    keys = dict.fromkeys(column.currency_key for column in columns if column.currency_key not in shown)
    return [*columns, *(Column(key, heading(key)) for key in keys)]


def _first(rows: Iterable[JsonObject], column: Column, asked: Sorting) -> list[JsonObject]:
    """In the order that the page gives a small table: empty cells last, in either direction."""
    down = asked.order == "descending"

    def rank(row: JsonObject) -> tuple[bool, tuple[float, list[tuple[int, str]]]]:
        return (row[column.key] is None) != down, _rank(row[column.key], column)

    return (heapq.nlargest if down else heapq.nsmallest)(asked.limit, rows, key=rank)


def _rank(value: Json, column: Column) -> tuple[float, list[tuple[int, str]]]:
    if is_number(value):
        return value, []
    if column.kind == "date" and (moment := read_date(value, column)):
        return stored_instant(moment).timestamp(), []
    # "Deal 9" comes before "Deal 10".
    pieces = _DIGITS.split(folded(value if isinstance(value, str) else compact(value)))
    return float("inf"), [
        (len(piece.lstrip("0")), piece.lstrip("0")) if n % 2 else (0, piece) for n, piece in enumerate(pieces)
    ]
