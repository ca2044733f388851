"""A turn's events as JSON. What visitors may not see is left out here."""

from collections.abc import Iterable
from dataclasses import replace

from davepi_agent.core import events
from davepi_agent.core.callers import Caller
from davepi_agent.core.messages import DialogueLine
from davepi_agent.core.parts import Evidence, File, Part, Scheduled
from davepi_agent.core.storage.codec import Json, JsonObject
from davepi_agent.core.visuals import Table, Visual
from davepi_agent.render import cards, evidence, payloads


def for_caller(caller: Caller, batch: list[events.Event]) -> list[events.Event]:
    return list(map(_for_visitor, batch)) if caller.kind == "visitor" else batch


def _for_visitor(event: events.Event) -> events.Event:
    if isinstance(event, events.ToolReturned):
        return replace(event, value="The tool failed." if event.is_error else {})
    return event


def history(lines: Iterable[DialogueLine]) -> list[JsonObject]:
    return [{"role": line.role, "content": line.content} for line in lines]


def payload(visual: Visual) -> JsonObject:
    if not isinstance(visual, Table):
        return payloads.payload(visual)
    url = f"/exports/{visual.export_id}" if visual.export_id else None
    return payloads.payload(visual) | {"csvUrl": url, "xlsxUrl": url and f"{url}/xlsx"}


def part(shown: Part) -> Json:
    """As the web chat draws it. A part with no form of its own is sent with all its fields."""
    if isinstance(shown, Scheduled):
        return {"type": shown.type, "scheduleId": shown.id, "kind": shown.kind, "name": shown.name}
    if isinstance(shown, File):
        return {"type": "file", "fileId": shown.id, "name": shown.name, "size": shown.size, "notice": shown.notice}
    if isinstance(shown, Evidence):
        return {"type": shown.type} | evidence.fields(shown)
    return payload(shown) if isinstance(shown, Visual) else shown


def chat_fields(event: events.Event) -> JsonObject:
    """The data of a /chat frame. `Done` gives `final`, to which the caller adds the history."""
    fields: JsonObject
    match event:
        case events.Token():
            fields = {"type": event.type, "text": event.text}
            return fields | {"retracts": event.retracts} if event.retracts else fields
        case events.Status():
            fields = {"text": event.text}
        case events.ToolCalled():
            fields = {"name": event.name, "args": event.args}
        case events.ToolReturned():
            fields = {"name": event.name, "result": _result(event)}
        case events.Rendered():
            fields = {"payload": payload(event.visual)}
        case events.CacheUsed():
            fields = {"cacheReadInputTokens": event.read_tokens, "cacheCreationInputTokens": event.write_tokens}
        case events.ApprovalRequested():
            fields = _approval(event)
        case events.ApprovalSettled():
            fields = {"approvalId": event.approval_id, "outcome": event.outcome}
        case events.ChangeSetShown():
            fields = {"changeSet": cards.whole(event.card)}
        case events.Done():
            return {"type": "final", "text": event.text} | evidence.fields(event.evidence)
        case events.Failed():
            return {"code": event.code, "message": event.message} | ({"writes": event.writes} if event.writes else {})
    return {"type": event.type, **fields}


def _result(event: events.ToolReturned) -> Json:
    return {"error": True, "content": [event.text]} if event.is_error else event.value


def _approval(event: events.ApprovalRequested) -> JsonObject:
    """A client that shows only `name` and `args` still shows everything that a yes approves."""
    shown = event.card and cards.whole(event.card)
    calls: list[JsonObject] = [{"name": write.name, "args": write.args} for write in event.writes]
    return {
        "approvalId": event.approval_id,
        "name": ", ".join(dict.fromkeys(write.name for write in event.writes)),
        "args": calls[0]["args"] if len(calls) == 1 else {"writes": calls},
        "changes": [cards.plain_change(write.change) for write in event.writes],
    } | ({"deadline": shown["deadline"], "changeSet": shown} if shown else {})
