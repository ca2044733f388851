"""A schema whose hook refuses large amounts and alters codes, and short ways to change its records."""

import asyncio
import contextlib
import json

from davepi_agent.core.errors import Unavailable
from davepi_agent.demo.backend.errors import ApiError
from davepi_agent.demo.backend.rules import Rules
from tests.fakes.llm import call
from tests.turns import ask, of

REFUSAL = "Refunds over 100 need a manager"


def _hook(record):
    if (record.get("amount") or 0) > 100:
        raise ApiError("VALIDATION", REFUSAL)
    return record | ({"code": record["code"].upper()} if record.get("code") else {})


def add_refunds(backend, owner, count):
    fields = {"reason": "String", "amount": {"type": "Number", "format": "currency:USD"}, "code": "String"}
    backend.add_schema("refund", fields, Rules(before_write=_hook), displayField="reason")
    return [backend.insert(owner, "refund", {"reason": f"R{n}", "amount": n + 1})["_id"] for n in range(count)]


def amounts(backend):
    return [row.get("amount") for row in backend.rows("refund")]


def update(resource, record_id, **record):
    return call(f"update_{resource}", {"id": record_id, "record": record})


def bulk(sql, action="update", resource="refund", **more):
    return call("change_records", {"resource": resource, "action": action, "sql": sql} | more)


async def finished(app):
    """The latest set's card, once it has ended."""
    async with asyncio.timeout(30):
        while (card := (await app.agent.changes.cards(None, None, 1))[0]).open:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return card


def together(calls):
    first, *others = calls
    return sum(others, first)


class Turn:
    """What came of one step: the card that was asked about, the last card, and what the model was told."""

    def __init__(self, events):
        self.events = events
        self.asked = next((event.card for event in of(events, "pending_approval")), None)
        self.card = next((event.card for event in reversed(of(events, "change_set"))), None)
        self.told = [event.text if event.is_error else json.loads(event.text) for event in of(events, "tool_result")]

    @property
    def outcomes(self):
        return [entry.outcome for entry in self.card.entries]


async def run(app, llm, step, decide=lambda _: True, conversation=None, **options):
    # Once the script is spent the model says "ok". A turn that ends with a code would leave a second reply unused.
    llm.script(step)
    return Turn(await ask(app, "go", conversation, decide, **options))


async def crash(app):
    """Lose the process's memory with nothing saved on the way out, as `kill -9` would."""

    async def gone(_):
        raise Unavailable("The process is dead.")

    await app.store.close()
    app.store._run = gone
    with contextlib.suppress(Unavailable):
        await app.close()
