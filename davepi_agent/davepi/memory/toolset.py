"""The model's only ways to the agent's own schemas: `remember`, `read_skill` and `draft_skill`."""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.leases import holding
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import AgentError, ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.storage.codec import Json, JsonObject, compact
from davepi_agent.core.storage.store import Store, key
from davepi_agent.core.tools import Offer, Tool, Toolset
from davepi_agent.core.writes import Change, FieldChange

from ..client.backend import Backend, ToolRefused
from .snapshot import PROFILE_FIELDS, SECTION_LENGTH, DavepiSnapshots, profile_keys


def _shape(required: JsonObject, **optional: JsonObject) -> JsonObject:
    properties = required | optional
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


_TEXT = {"type": "string"}
REMEMBER = Tool(
    "remember",
    "Save a lasting fact or preference about the speaker (user) or the whole business (account). It shows from the "
    "next session. To correct a note, quote it exactly in `replaces`; with an empty `text` it is removed.",
    _shape({"about": {"type": "string", "enum": ["user", "account"]}, "text": _TEXT}, replaces=_TEXT),
    writes=True,
)
READ_SKILL = Tool("read_skill", "Read the steps of an approved skill.", _shape({"name": _TEXT}))
DRAFT_SKILL = Tool(
    "draft_skill",
    "Propose a new reusable procedure. It is not used until an operator approves it.",
    _shape({"name": _TEXT | {"minLength": 1, "maxLength": 120}, "description": _TEXT, "body": _TEXT}),
    writes=True,
)
_NOTHING = Offer()


@dataclass(frozen=True, slots=True)
class _Notes:
    """Where a note goes: the row whose `key_field` is one of `keys`, and there the last of `fields`."""

    resource: str
    key_field: str
    keys: list[str]
    fields: tuple[str, ...]


class MemoryTools(Toolset):
    def __init__(self, backend: Backend, snapshots: DavepiSnapshots, store: Store, drafts: bool) -> None:
        self._backend, self._snapshots, self._store = backend, snapshots, store
        self._offer = Offer((REMEMBER, READ_SKILL, DRAFT_SKILL) if drafts else (REMEMBER, READ_SKILL))

    async def offer(self, caller: Caller) -> Offer:
        return self._offer if self._backend.is_tenant(caller) else _NOTHING

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        if not context.agent_key:
            raise ToolError("This agent has no memory or skills of its own.")
        if call.name == REMEMBER.name and call.args.get("replaces"):
            async with self._snapshots.revising(context.caller, call.args["about"]):
                await self._remember(call.args, context)
            return "Saved. The old text leaves your background with the next message; disregard it now."
        if call.name == REMEMBER.name:
            return await self._remember(call.args, context)
        if call.name == DRAFT_SKILL.name:
            return await self._draft(call.args, context)
        body = await self._snapshots.skill(context.caller, context.agent_key, call.args["name"])
        if body is None:
            raise ToolError("There is no approved skill of that name.")
        return {"name": call.args["name"], "body": body}

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        if call.name != REMEMBER.name or call.args["about"] == "user" or not context.agent_key:
            return None
        notes = _notes(call.args, context)
        before = _texts(notes, await self._row(notes, context.caller))
        after = _edited(before, call.args, may_quote=True)
        return Change("update", "account memory", (FieldChange("memory", before["body"] or None, after["body"]),))

    async def _remember(self, args: JsonObject, context: TurnContext) -> str:
        caller, notes = context.caller, _notes(args, context)
        # The backend has no conditional update, so our own turns take turns.
        async with holding(self._store, key("remember", caller.rights, notes.resource, notes.keys[0])) as lease:
            row = await self._row(notes, caller)
            may_quote = args["about"] == "account" or context.request.personal
            record = _edited(_texts(notes, row), args, may_quote) | {notes.key_field: notes.keys[0]}
            record["updatedBy"] = "agent"
            if args["about"] == "user":
                record["lastSeenAt"] = datetime.now(UTC).isoformat()
            await lease.confirm()
            if row is None:
                await self._backend.call(caller, f"create_{notes.resource}", {"record": record})
            elif row.get("deletedAt"):
                await asyncio.shield(self._reuse(caller, notes.resource, row["_id"], record))
            else:
                await self._backend.call(caller, f"update_{notes.resource}", {"id": row["_id"], "record": record})
        return "Saved. It will be in your background from the next session."

    async def _reuse(self, caller: Caller, resource: str, row_id: str, record: JsonObject) -> None:
        """A deleted row still holds its key. What it said must stay gone, so it is overwritten or deleted again."""
        try:
            await self._backend.call(caller, f"restore_{resource}", {"id": row_id})
            await self._backend.call(caller, f"update_{resource}", {"id": row_id, "record": record})
        except AgentError:
            with contextlib.suppress(AgentError):
                await self._backend.call(caller, f"delete_{resource}", {"id": row_id})
            raise

    async def _row(self, notes: _Notes, caller: Caller) -> JsonObject | None:
        where = {notes.key_field: {"$in": notes.keys}}
        rows = await self._backend.rows(caller, notes.resource, where, includeDeleted=True)
        return min(rows, key=lambda row: notes.keys.index(row[notes.key_field]), default=None)

    async def _draft(self, args: JsonObject, context: TurnContext) -> str:
        # Never an update: a skill could be approved between our reading its state and our writing.
        try:
            await self._backend.call(context.caller, "create_skill", {"record": args | {"agentKey": context.agent_key}})
        except ToolRefused as refusal:
            if refusal.reason == "DUPLICATE":
                raise ToolError("A skill of that name exists, and you cannot change it. Use another name.") from None
            raise
        return "Saved as a draft. An operator must approve it before it is used."


def _notes(args: JsonObject, context: TurnContext) -> _Notes:
    if args["about"] == "account":
        return _Notes("agentMemory", "agentKey", [context.agent_key], ("body",))
    return _Notes("customerProfile", "endUserKey", profile_keys(context.caller), PROFILE_FIELDS)


def _texts(notes: _Notes, row: JsonObject | None) -> dict[str, str]:
    live = row if row and not row.get("deletedAt") else {}
    return {name: live.get(name) or "" for name in notes.fields}


def _edited(texts: dict[str, str], args: JsonObject, may_quote: bool) -> dict[str, str]:
    """`may_quote` is False where others would read the error."""
    text, replaces = args["text"].strip(), args.get("replaces")
    current = f" It now says: {compact(texts)}" if may_quote else ""
    if replaces:
        if sum(each.count(replaces) for each in texts.values()) != 1:
            raise ToolError(f"`replaces` must quote text that occurs exactly once.{current}")
        name = next(name for name, each in texts.items() if replaces in each)
        edited = texts[name].replace(replaces, text).strip()
    elif text:
        *_, name = texts
        edited = texts[name] if f"\n{text}\n" in f"\n{texts[name]}\n" else f"{texts[name]}\n{text}".strip()
    else:
        raise ToolError("`text` is empty.")
    if len(edited) > max(SECTION_LENGTH, len(texts[name])):
        raise ToolError(f"The notes hold {SECTION_LENGTH:,} characters. Shorten one with `replaces` first.{current}")
    return texts | {name: edited}
