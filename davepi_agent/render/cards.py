"""A change set's card as the JSON that clients are sent."""

from datetime import UTC, datetime

from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.writes import Card, CardEntry, Change


def overview(card: Card) -> JsonObject:
    """Who, when and how many. It holds no value from any record."""
    who = card.who
    return {
        "id": card.id,
        "state": card.state,
        "summary": card.summary,
        "status": card.status,
        "total": card.total,
        "counts": card.counts,
        "who": {"channel": who.channel, "id": who.account or who.user_id, "name": who.name},
        "createdAt": _moment(card.created_at),
        "deadline": _moment(card.deadline),
        "finishedAt": _moment(card.finished_at),
    }


def whole(card: Card) -> JsonObject:
    return overview(card) | {
        "conversationId": card.conversation,
        "changes": list(map(_entry, card.entries)),
        "notes": card.notes,
        "undoable": card.undoable and not card.open,
        "csvUrl": f"/changes/{card.id}/csv",
    }


def plain_change(change: Change) -> JsonObject:
    fields = [{"field": each.field, "before": each.before, "after": each.after} for each in change.fields]
    return {"action": change.action, "subject": change.subject, "fields": fields}


def _entry(entry: CardEntry) -> JsonObject:
    change = plain_change(entry.change)
    for shown, field in zip(change["fields"], entry.change.fields, strict=True):
        shown |= {"label": field.label or field.field, "beforeText": field.before_text, "afterText": field.after_text}
        shown |= {"passages": field.passages}
    return change | {"notes": entry.change.notes, "outcome": entry.outcome, "verdict": entry.verdict}


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
