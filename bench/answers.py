"""What a chart, a table and a query cost against a real dAvePi, with a scripted model, and whether each is exact.

    DAVEPI_REAL_URL=http://localhost:5050 DAVEPI_REAL_KEYS=dpk_one,dpk_two python -m bench.answers [RUNS]

Each key is one tenant whose deals are in one currency, such as 300 and 100,000 of them.
"""

import asyncio
import os
import statistics
import sys
import time
from collections import Counter
from decimal import Decimal

import aiohttp

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment
from davepi_agent.core.callers import Caller
from davepi_agent.core.events import Done, Rendered, ToolReturned
from davepi_agent.core.requests import TurnRequest
from tests.fakes.llm import FakeLLM, call, say

CALLER = Caller("operator", "bench", "local")
TOTALS = "SELECT stage, sum(amount) AS amount FROM deal GROUP BY stage"
QUESTIONS = {
    "a query": ("query_results", {"sql": TOTALS}),
    "a chart": ("render_chart", {"sql": TOTALS, "kind": "bar", "x": "stage", "y": "amount"}),
    "a table": ("render_table", {"sql": "SELECT title, stage, amount FROM deal"}),
}


def totals_of(rows):
    totals = Counter()
    for row in rows:
        totals[row["stage"]] += Decimal(str(row["amount"]))
    return totals


async def read_totals(url, key):
    """The number of deals, and their totals by stage, read without the agent."""
    totals, count, after = Counter(), 0, "0" * 24
    async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {key}"}, raise_for_status=True) as http:
        while True:
            page = f'filter:{{_operators:{{_id:{{gt:"{after}"}}}}}},sort:_ID_ASC,limit:5000'
            async with http.post(
                "/graphql/", json={"query": f"{{dealMany({page}){{_id stage amount deletedAt}}}}"}
            ) as reply:
                deals = (await reply.json())["data"]["dealMany"]
            if not deals:
                return count, totals
            live = [deal for deal in deals if not deal["deletedAt"]]
            totals.update(totals_of(live))
            count, after = count + len(live), deals[-1]["_id"]


async def shown_totals(app, events):
    visual = next((event.visual for event in events if isinstance(event, Rendered)), None)
    if visual is None:
        return totals_of(next(event.value for event in events if isinstance(event, ToolReturned))["results"])
    if visual.type == "table":
        return totals_of((await app.exports.rows(CALLER, visual.export_id))[1])
    return totals_of({"stage": x, "amount": y} for x, y in zip(visual.labels, visual.series[0].values, strict=True))


async def ask(app, llm, question):
    llm.requests.clear()
    llm.script(call(*QUESTIONS[question]), say("Here it is."))
    async with app.agent.turn(TurnRequest(CALLER, question)) as feed:
        events = [event async for event in feed]
    assert isinstance(events[-1], Done), events[-1]
    return events


async def measure(url, key, llm, runs):
    count, totals = await read_totals(url, key)
    settings = llm.settings() | {"davepi_url": url, "davepi_bearer": key, "store_url": "memory:"}
    app = await App.create(Environment(settings | {"agent_rate_limit_per_minute": 0}, env_file=None))
    all_exact = True
    try:
        for question in QUESTIONS:
            exact = await shown_totals(app, await ask(app, llm, question)) == totals
            seconds = []
            for _ in range(runs):
                started = time.perf_counter()
                await ask(app, llm, question)
                seconds.append(time.perf_counter() - started)
            prompt, median = sum(request.size for request in llm.requests), statistics.median(seconds)
            print(
                f"| {question} | {count:,} | {len(llm.requests)} | {prompt:,} | {median * 1000:,.0f} "
                f"| {'yes' if exact else 'NO'} |"
            )
            all_exact &= exact
    finally:
        await app.close()
    return all_exact


async def main(runs=5):
    llm = await FakeLLM().start()
    print("| Question | Deals | Model calls | Prompt bytes | Median ms | Exact |\n" + "|---" * 6 + "|")
    url, keys = os.environ["DAVEPI_REAL_URL"], os.environ["DAVEPI_REAL_KEYS"].split(",")
    exact = [await measure(url, key, llm, runs) for key in keys]
    await llm.stop()
    return 0 if all(exact) else 1


if __name__ == "__main__":
    raise SystemExit(asyncio.run(main(*map(int, sys.argv[1:]))))
