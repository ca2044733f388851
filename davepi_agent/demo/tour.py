"""The demo without a model: a script picks the tool calls, and the real tools produce every figure."""

import re
import uuid
from collections.abc import Callable, Generator, Sequence
from datetime import UTC, datetime, timedelta

import orjson

from davepi_agent.core.messages import AssistantMessage, Message, ToolCall, ToolResults, UserMessage
from davepi_agent.core.model import ModelReply, ModelRequest
from davepi_agent.core.storage.codec import Json

NOTICE = (
    "No model is running: a script answers the suggested questions, using the real tools. To ask anything, put "
    "ANTHROPIC_API_KEY=... (or LLM_PROVIDER and its key) in .env and start the demo again."
)
TEAM = (
    {"key": "sales", "name": "Sales analyst", "description": "Deals, accounts and the pipeline."},
    {"key": "support", "name": "Support lead", "description": "Tickets.", "tools": ["*_ticket", "*_ticket_*"]},
)
OPEN_TICKETS = {"status": {"$in": ["open", "in_progress", "reopened"]}}
PIPELINE, ESCALATE = "Show the pipeline by stage as a chart", "Make the oldest open ticket urgent"
SAMPLE_SECONDS, WATCH_SECONDS = 15, 3

# A script yields the calls of each step, is sent their results, and returns its answer.
Script = Generator[list[tuple[str, Json]], list[Json], str]


def _pipeline() -> Script:
    sql = "SELECT stage, amount FROM open_pipeline"
    chart = {"kind": "bar", "x": "stage", "y": "amount", "aggregate": "sum", "title": "Open pipeline by stage"}
    (shown,) = yield [("render_chart", {"sql": sql, **chart})]
    (totals,) = shown["figures"].values()
    stage = max(totals, key=totals.get)
    return (
        f"The open pipeline is **${sum(totals.values()):,.0f}** across {shown['fromRows']} deals. "
        f"The largest stage is {stage}, with ${totals[stage]:,.0f}."
    )


def _top_accounts() -> Script:
    sql = (
        "SELECT a.accountName AS account, count(*) AS deals, sum(d.amount) AS won FROM deal d "
        "JOIN account a ON a._id = d.parentAccountId WHERE d.stage = 'won' AND d.currency = 'USD' "
        "GROUP BY a._id ORDER BY won DESC LIMIT 10"
    )
    (top,) = yield [("render_table", {"sql": sql, "title": "Top accounts by deals won in US dollars"})]
    best = top["figures"][0]
    return f"**{best['account']}** leads, with ${best['won']:,.0f} from {best['deals']} won deals."


def _escalate() -> Script:
    query = {"filter": OPEN_TICKETS | {"priority": {"$ne": "urgent"}}, "sort": "createdAt:asc", "perPage": 1}
    (tickets,) = yield [("list_ticket", query)]
    if not tickets["results"]:
        return "Every open ticket is urgent already."
    oldest = tickets["results"][0]
    yield [("update_ticket", {"id": oldest["_id"], "record": {"priority": "urgent"}})]
    return f"**{oldest['title']}** is now urgent."


def _briefing() -> Script:
    tasks = {"sales": "Sum up the open pipeline.", "support": "Count the open tickets."}
    sales, support = yield [("delegate", {"agent": agent, "task": task}) for agent, task in tasks.items()]
    return f"- **Sales:** {sales['answer']}\n- **Support:** {support['answer']}"


def _open_tickets() -> Script:
    urgent = OPEN_TICKETS | {"priority": "urgent"}
    every, pressing = yield [("list_ticket", {"filter": OPEN_TICKETS}), ("list_ticket", {"filter": urgent})]
    return f"{every['totalResults']} tickets are open, {pressing['totalResults']} of them urgent."


def _products() -> Script:
    sql = "SELECT name, sku, price FROM product ORDER BY price DESC"
    (shown,) = yield [("render_table", {"sql": sql, "title": "Products"})]
    return f"There are {shown['totalRows']} products."


def _slip() -> Script:
    (found,) = yield [("query_results", {"sql": "SELECT count(*) AS deals, sum(amount) AS total FROM open_pipeline"})]
    deals, total = found["results"][0].values()
    return (
        f"The {deals} open deals are worth ${total:,.0f}. Had a model slipped a decimal point and written "
        f"${total / 10:,.2f}, code would mark it, as it has here."
    )


def _watch() -> Script:
    sql = "SELECT _id, title, status, createdAt FROM ticket WHERE priority = 'urgent'"
    yield [("watch_query", {"name": "Urgent tickets", "sql": sql})]
    return f"I will post new urgent tickets here, with no model. To see it, send “{ESCALATE}”."


def _weekly() -> Script:
    soon = (datetime.now(UTC) + timedelta(seconds=SAMPLE_SECONDS)).isoformat(timespec="seconds")
    weekly, _ = yield [
        ("schedule_task", {"name": "Weekly pipeline", "cron": "0 9 * * 1", "prompt": PIPELINE}),
        ("schedule_task", {"name": "Weekly pipeline, a sample", "at": soon, "prompt": PIPELINE}),
    ]
    return f"The first is due on {weekly['next']}, and a sample comes in a moment. The Schedules page lists them."


_SUGGESTED: dict[str, Callable[[], Script]] = {
    PIPELINE: _pipeline,
    "Which accounts have won the most?": _top_accounts,
    ESCALATE: _escalate,
    "Ask the team for a morning briefing": _briefing,
    "What products do we have?": _products,
    "What if the model mistypes a figure?": _slip,
    "Send me the pipeline every Monday": _weekly,
    "Tell me when a ticket becomes urgent": _watch,
}
QUESTIONS = tuple(_SUGGESTED)


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower()))


_SCRIPTS = {
    _words(question): script
    for question, script in {
        **_SUGGESTED,
        "Sum up the open pipeline.": _pipeline,
        "Count the open tickets.": _open_tickets,
    }.items()
}


def knows(question: str) -> bool:
    return _words(question) in _SCRIPTS


class Tour:
    """A `Model` that only knows its scripts."""

    context_tokens = 64_000

    async def respond(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        step = _next_step(request.messages)
        if isinstance(step, str):
            # Only the leader's words reach the person, who may be on curl and not see the page's notice.
            if NOTICE not in step and any(tool.name == "delegate" for tool in request.tools):
                step += "\n\n*Scripted: no model is running. Put ANTHROPIC_API_KEY in .env to ask anything.*"
            on_text(step)
            return ModelReply(AssistantMessage(step))
        return ModelReply(AssistantMessage("", tuple(ToolCall(uuid.uuid4().hex, name, args) for name, args in step)))

    async def start(self) -> None:
        """There is nothing to load."""

    async def close(self) -> None:
        """There is nothing to let go of."""


def _next_step(messages: Sequence[Message]) -> str | list[tuple[str, Json]]:
    """Replay the question's script over the results so far."""
    position, question = [(n, each) for n, each in enumerate(messages) if isinstance(each, UserMessage)][-1]
    if not question.text:
        return "Approved, and done." if " ran, " in question.note else "Nothing was changed."
    # A task's request is the last paragraph of its message.
    if (make := _SCRIPTS.get(_words(question.text.strip().rpartition("\n\n")[2]))) is None:
        return "\n".join([NOTICE, "", "Without a model I can answer these:", *(f"- {each}" for each in QUESTIONS)])
    script = make()
    step = next(script)
    for message in messages[position:]:
        if isinstance(message, ToolResults):
            if failure := next((result.text for result in message.results if result.is_error), None):
                return failure.replace("the person", "you")
            try:
                step = script.send([orjson.loads(result.text) for result in message.results])
            except StopIteration as finished:
                return str(finished.value)
    return step
