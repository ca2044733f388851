"""What a chart and a table cost against a real dAvePi, with a scripted model, and whether every figure is exact.

    DAVEPI_REAL_URL=http://localhost:5050 DAVEPI_REAL_KEYS=dpk_one,dpk_two python -m bench.answers

Each key is one tenant with deals, such as 300 and 10,000 of them. The figures are checked against rows read over REST.
"""

import asyncio
import csv
import io
import os
import statistics
import time
from collections import Counter
from decimal import Decimal

import aiohttp

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from davepi_agent.core.callers import Caller
from davepi_agent.core.events import Done, Rendered
from davepi_agent.core.requests import TurnRequest
from tests.fakes.llm import FakeLLM, call, say

CALLER = Caller("operator", "bench", "local")
RUNS = 5
CHART = {"source": "r1", "kind": "bar", "x": "stage", "y": "amount", "aggregate": "sum"}
QUESTIONS = {
    "pipeline by stage as a chart": ("render_chart", CHART),
    "all deals as a table": ("render_table", {"source": "r1"}),
}


async def read_deals(url, key):
    deals = []
    async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {key}"}, raise_for_status=True) as rest:
        page = 1
        while page:
            async with rest.get("/api/v1/deal", params={"__page": page, "__sort": "_id:asc"}) as response:
                body = await response.json()
            deals += body["results"]
            page = body.get("nextPage")
    return deals


async def is_exact(app, visual, deals):
    if visual.type == "chart":
        totals = Counter()
        for deal in deals:
            totals[deal["stage"]] += Decimal(str(deal["amount"]))
        return dict(zip(visual.labels, map(Decimal, map(str, visual.series[0].values)), strict=True)) == totals
    export = await app.exports.read(CALLER, visual.export_id)
    rows = csv.DictReader(io.StringIO(export.decode("utf-8-sig")))
    shown = Counter((row["Title"], row["Amount"], row["Stage"]) for row in rows)
    return visual.total_rows == len(deals) and shown == Counter(
        (d["title"], str(d["amount"]), d["stage"]) for d in deals
    )


def count_requests(app):
    """A list that gains an item for each request to the backend's tools."""
    http, sent = app.davepi.backend.http, []
    request = http.request

    async def counted(method, path, *args, **options):
        sent.extend([path] * (path != "/_describe"))
        return await request(method, path, *args, **options)

    http.request = counted
    return sent


async def ask(app, llm, question):
    llm.requests.clear()
    llm.script(
        call("call_tool", {"name": "list_deal", "arguments": {}}), call(*QUESTIONS[question]), say("Here it is.")
    )
    async with app.agent.turn(TurnRequest(CALLER, question)) as feed:
        events = [event async for event in feed]
    assert isinstance(events[-1], Done), events[-1]
    return next(event.visual for event in events if isinstance(event, Rendered))


async def measure(url, key, llm):
    deals = await read_deals(url, key)
    settings = llm.settings() | {"davepi_url": url, "davepi_bearer": key, "store_url": "memory:"}
    app = await App.create(Environment(settings, env_file=None))
    sent, exact = count_requests(app), True
    try:
        for question in QUESTIONS:
            await ask(app, llm, question)
            seconds = []
            for _ in range(RUNS):
                sent.clear()
                started = time.perf_counter()
                visual = await ask(app, llm, question)
                seconds.append(time.perf_counter() - started)
                exact &= await is_exact(app, visual, deals)
            prompt = sum(request.size for request in llm.requests)
            print(
                f"| {question} | {len(deals):,} | {len(llm.requests)} | {prompt:,} | {len(sent)} "
                f"| {statistics.median(seconds) * 1000:,.0f} | {'yes' if exact else 'NO'} |"
            )
    finally:
        await app.close()
    return exact


async def main():
    llm = await FakeLLM().start()
    print(
        "| Question | Deals | Model calls | Prompt bytes | Backend requests | Median ms | Exact |\n" + "|---" * 7 + "|"
    )
    url, keys = os.environ["DAVEPI_REAL_URL"], os.environ["DAVEPI_REAL_KEYS"].split(",")
    exact = [await measure(url, key, llm) for key in keys]
    await llm.stop()
    return 0 if all(exact) else 1


if __name__ == "__main__":
    raise SystemExit(asyncio.run(main()))
