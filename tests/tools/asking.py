"""Runs tools through a real turn, one model step each, and gives back what the model and the person got."""

import json
from dataclasses import dataclass
from functools import reduce
from operator import add

from davepi_agent.render.cells import format_cell
from tests.fakes.llm import call, say
from tests.turns import ask, of


@dataclass
class Outcome:
    # A tool's JSON, or the text of its error.
    results: list
    visuals: list

    @property
    def last(self):
        return self.results[-1]


async def use(app, llm, *calls, **options):
    llm.script(*(call("call_tool", {"name": name, "arguments": args}) for name, args in calls), say("Done."))
    events = await ask(app, "Go.", **options)
    assert events[-1].type == "done", events[-1]
    results = [event.text if event.is_error else json.loads(event.text) for event in of(events, "tool_result")]
    return Outcome(results, [event.visual for event in of(events, "render")])


def listing(resource="deal", **args):
    return f"list_{resource}", args


def sql(text):
    return "query_results", {"sql": text}


def table(source="r1", **args):
    return "render_table", {"source": source} | args


def chart(source="r1", kind="bar", **args):
    return "render_chart", {"source": source, "kind": kind} | args


def add_sales(backend, owner, *rows):
    fields = {"name": "String", "amount": {"type": "Number", "format": "currency:USD"}, "currency": "String"}
    backend.add_schema("sale", fields | {"at": "Date", "details": "Mixed"})
    return [backend.insert(owner, "sale", row) for row in rows]


async def answers(app, llm, *calls, **options):
    """The results of many calls that are made in one step, in the order of the calls. Text stands for its query."""
    calls = [sql(each) if isinstance(each, str) else each for each in calls]
    llm.script(
        reduce(add, (call("call_tool", {"name": name, "arguments": args}) for name, args in calls)), say("Done.")
    )
    events = await ask(app, "Go.", **options)
    assert events[-1].type == "done", events[-1]
    results = {event.call_id: event.text if event.is_error else event.value for event in of(events, "tool_result")}
    ordered = [json.loads(json.dumps(results[event.call_id])) for event in of(events, "tool_call")]
    return Outcome(ordered, [event.visual for event in of(events, "render")])


def value_of(result):
    """A query's only value, or its error."""
    if isinstance(result, str):
        return result
    [row] = result["results"]
    return next(iter(row.values()))


def cells(shown, key):
    """A table's column as the person reads it."""
    [column] = (column for column in shown.columns if column.key == key)
    return [format_cell(row[key], column, row) for row in shown.rows]
