"""`change_records` and `undo_change`: many edits from one call. The gate checks and applies them like any others."""

import asyncio
from collections.abc import Collection
from dataclasses import replace

from davepi_agent.changes.sets import MAX_RECORDS, ChangeSet, RecordChanges, RecordEdit, Verb
from davepi_agent.changes.storage import StoredSets
from davepi_agent.changes.undo import reverse
from davepi_agent.core.callers import Caller
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import NotFound, ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.core.tools import Offer, Tool, Toolset
from davepi_agent.core.writes import Change
from davepi_agent.data.tables import Basis, Tables

_TEXT = {"type": "string"}
CHANGE_RECORDS = Tool(
    "change_records",
    "Change many records at once. Give sql, or a handle as source: one row per record, with _id (except to create) and "
    "only the fields to set, named exactly. Round money. Blank cells are left alone, except in the fields "
    "named in clear.",
    {
        "type": "object",
        "properties": {
            "resource": _TEXT,
            "action": {"type": "string", "enum": ["create", "update", "delete", "restore"]},
            "sql": _TEXT,
            "source": _TEXT,
            "clear": {"type": "array", "items": _TEXT},
        },
        "required": ["resource", "action"],
        "additionalProperties": False,
    },
    writes=True,
    approval="indirect",
)
UNDO_CHANGE = Tool(
    "undo_change",
    "Reverse a changeSet: by default this person's latest, from any conversation.",
    {"type": "object", "properties": {"id": _TEXT}, "additionalProperties": False},
    writes=True,
    approval="indirect",
)
_OFFER = Offer((CHANGE_RECORDS, UNDO_CHANGE))
SEARCHED_SETS = 50


class ChangeTools(Toolset):
    def __init__(self, sets: StoredSets, tables: Tables) -> None:
        self._sets, self._tables = sets, tables

    async def offer(self, caller: Caller) -> Offer:
        return _OFFER

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        raise ToolError(f"{call.name} runs only as a change set.")

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        return await (self._undo if call.name == UNDO_CHANGE.name else self._bulk)(call.args, context)

    async def _bulk(self, args: JsonObject, context: TurnContext) -> RecordChanges:
        verb: Verb = args["action"]
        resource, clear = args["resource"], args.get("clear", [])
        if f"{verb}_{resource}" not in context.offered:
            raise ToolError(f"Not done: {verb}_{resource} is not available, so change_records cannot do that either.")
        if ("sql" in args) == ("source" in args):
            raise ToolError("Give either sql or source.")
        found, basis = await self._tables.open_afresh(args, context, resource)
        if found.partial:
            raise ToolError(" ".join(("Not done: these are not all the rows.", *found.source.notes)))
        columns, rows, count = found.top_level, found.rows, found.rows.count
        if count > MAX_RECORDS:
            raise ToolError(f"That is {count:,} records, and one change takes {MAX_RECORDS:,}. Narrow the query.")
        if not count:
            raise ToolError(" ".join(("There are no rows, so there is nothing to change.", *found.source.warnings)))
        if verb != "create" and "_id" not in columns:
            raise ToolError(f"Each row needs the _id of its {resource}. The columns are: {', '.join(columns)}.")
        fields = [name for name in columns if name != "_id"] if verb in ("create", "update") else []
        if verb == "update" and not (fields or clear):
            raise ToolError("The rows have no field to set. Add a column for each, named as the field is.")
        edits: dict[object, RecordEdit] = {}
        for number, row in enumerate(rows, 1):
            values = dict.fromkeys(clear if verb == "update" else ())
            values |= {name: row[name] for name in fields if not _is_blank(row.get(name))}
            record_id = "" if verb == "create" else row.get("_id")
            if not isinstance(record_id, str) or not (record_id or verb == "create"):
                raise ToolError(f"Row {number:,} has no _id. Leave out the rows that match no {resource}.")
            edit = RecordEdit(verb, resource, record_id, values)
            if edits.setdefault(record_id or number, edit) != edit:
                raise ToolError(f"Two rows give different values to {record_id}. Give one row for each record.")
        seen = await asyncio.to_thread(_seen, basis, edits.keys()) if verb != "create" else {}
        made = tuple(replace(edit, seen=seen.get(edit.id, {})) for edit in edits.values())
        return RecordChanges(verb, resource, notes=found.source.notes, edits=made, bulk=True)

    async def _undo(self, args: JsonObject, context: TurnContext) -> RecordChanges:
        found = await self._chosen(args.get("id", "").strip(), context.caller)
        if not found.may_show(context.request):
            raise ToolError("That change was made somewhere else, so it is not shown here. Ask in a private chat.")
        if found.card.open:
            raise ToolError(f"Change set {found.id} is not finished. It can be undone once it is, or is stopped.")
        edits, notes = reverse(await self._sets.steps(found.id), await self._sets.results(found.id))
        if not edits:
            raise ToolError(" ".join(notes) or f"Change set {found.id} saved nothing, so there is nothing to undo.")
        notes.insert(0, f"This undoes change set {found.id}.")
        return RecordChanges("update", found.id, notes=tuple(notes), edits=tuple(edits), bulk=True, undo=True)

    async def _chosen(self, set_id: str, caller: Caller) -> ChangeSet:
        if set_id:
            try:
                return await self._sets.get(caller, set_id)
            except NotFound:
                raise ToolError("This person has no change set with that id.") from None
        for found in await self._sets.latest(caller, None, SEARCHED_SETS):
            if found.card.state == "applying" or found.card.counts.keys() - {"refused", "skipped"}:
                return found
        raise ToolError("This person has made no change that could be undone.")


def _seen(basis: Basis, ids: Collection[object]) -> dict[str, JsonObject]:
    seen: dict[str, JsonObject] = {}
    for keys, dataset in basis:
        for row in dataset.rows:
            if row["_id"] in ids:
                seen.setdefault(row["_id"], {}).update({key: row.get(key) for key in keys})
    return seen


def _is_blank(value: Json) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())
