"""What `/_describe` leaves out about the sample schemas."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .errors import Json

Aggregation = Callable[[list[Json]], list[Json]]


@dataclass(frozen=True)
class Rules:
    # For each field, the states that each state leads to. The first state is the initial one.
    states: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    unique: tuple[str, ...] = ()
    agent_delete_refusal: str | None = None
    # The hook before a create or an update. It may alter the values, or refuse them.
    before_write: Callable[[Json], Json] = dict
    aggregations: Mapping[str, Aggregation] = field(default_factory=dict)


def _groups(rows: list[Json], key: Callable[[Json], object]) -> dict[object, list[Json]]:
    groups: dict[object, list[Json]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _count_by(name: str, **where: str) -> Aggregation:
    def aggregate(rows: list[Json]) -> list[Json]:
        groups = _groups([row for row in rows if where.items() <= row.items()], lambda row: row.get(name))
        counts: list[Json] = [{"_id": value, "count": len(group)} for value, group in groups.items()]
        return sorted(counts, key=lambda group: -group["count"])

    return aggregate


def _deal_totals(key: object, deals: list[Json]) -> Json:
    return {"_id": key, "total": sum(deal.get("amount") or 0 for deal in deals), "count": len(deals)}


def _pipeline_by_stage(deals: list[Json]) -> list[Json]:
    totals = [_deal_totals(*group) for group in _groups(deals, lambda deal: deal["stage"]).items()]
    return sorted(totals, key=lambda group: -group["total"])


def _won_by_month(deals: list[Json]) -> list[Json]:
    won = sorted(
        (deal for deal in deals if deal["stage"] == "won" and deal.get("closedAt")), key=lambda d: d["closedAt"]
    )
    months = _groups(won, lambda deal: deal["closedAt"][:7])
    return [
        _deal_totals({"year": int(group[0]["closedAt"][:4]), "month": int(group[0]["closedAt"][5:7])}, group)
        for group in months.values()
    ]


def _urgent_open(tickets: list[Json]) -> list[Json]:
    urgent = [row for row in tickets if row["priority"] == "urgent" and row["status"] in ("open", "in_progress")]
    return sorted(urgent, key=lambda row: row["createdAt"], reverse=True)[:50]


RULES = {
    "agentMemory": Rules(unique=("userId", "agentKey")),
    "agentPersona": Rules(unique=("userId", "agentKey"), agent_delete_refusal="agents cannot delete a persona"),
    "article": Rules(
        states={
            "status": {
                "draft": "review archived",
                "review": "published draft",
                "published": "archived draft",
                "archived": "draft",
            }
        },
        aggregations={"byStatus": _count_by("status"), "byCategory": _count_by("categoryId", status="published")},
    ),
    "conversation": Rules(
        states={"status": {"open": "resolved abandoned"}}, unique=("userId", "agentKey", "channel", "conversationId")
    ),
    "customerProfile": Rules(unique=("userId", "endUserKey")),
    "deal": Rules(
        states={
            "stage": {
                "lead": "qualified lost",
                "qualified": "proposal lost",
                "proposal": "negotiation won lost",
                "negotiation": "won lost",
                "won": "",
                "lost": "lead",
            }
        },
        aggregations={"pipelineByStage": _pipeline_by_stage, "wonByMonth": _won_by_month},
    ),
    "product": Rules(unique=("accountId", "sku")),
    "quote": Rules(aggregations={"countByAccount": _count_by("accountId")}),
    "skill": Rules(
        states={"status": {"draft": "approved deprecated", "approved": "deprecated"}},
        unique=("userId", "agentKey", "name"),
        agent_delete_refusal="agents cannot delete a skill; ask an operator to deprecate it",
    ),
    "ticket": Rules(
        states={
            "priority": {"normal": "low high", "low": "normal", "high": "normal urgent", "urgent": "high"},
            "status": {
                "open": "in_progress closed",
                "in_progress": "resolved open",
                "resolved": "closed reopened",
                "closed": "reopened",
                "reopened": "in_progress closed",
            },
        },
        aggregations={"byStatus": _count_by("status"), "urgentOpen": _urgent_open},
    ),
}
