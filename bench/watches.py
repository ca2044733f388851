"""Watches on a real dAvePi: each new ticket told once through `kill -9`, and what 500 of them cost the chat.

    DAVEPI_URL=http://localhost:5050 DAVEPI_BEARER=... python -m bench.watches kill [ROUNDS]
    DAVEPI_URL=http://localhost:5050 DAVEPI_BEARER=... python -m bench.watches load [WATCHES [SECONDS]]

It adds tickets, so give it a user of its own. `kill` needs redis-server. The model and Slack are the tests' fakes.
"""

import asyncio
import contextlib
import os
import random
import signal
import statistics
import sys
import tempfile
import time
import uuid
from collections import Counter
from datetime import datetime
from pathlib import Path

import aiohttp
import psutil

from bench import daemon
from bench.bulk_change import agent, approve
from davepi_agent.core.callers import Caller
from davepi_agent.core.requests import ConversationRef
from davepi_agent.schedules.registry import PersonalSchedule, Registry, new_id
from davepi_agent.stores import open_store
from tests.channels.slack.harness import SlackHarness
from tests.fakes.llm import FakeLLM, call, say
from tests.fakes.ports import reserve_port
from tests.fakes.redis_server import running_redis
from tests.real.conftest import Tenant
from tests.turns import until

URGENT = "SELECT _id, title FROM ticket WHERE priority = 'urgent'"
MOMENTS = ("before Slack takes the post", "after Slack takes it, before its reply", "at a random moment")
TICKETS, BATCH = 2000, 100
BLOCKS, BLOCK_SECONDS, SETTLE_SECONDS = 10, 7, 2
CHART = {"sql": "SELECT status FROM ticket", "kind": "bar", "x": "status", "aggregate": "count"}


def tickets(*titles):
    return [{"title": title, "body": "-", "reporterId": "bench"} for title in titles]


async def raise_urgent(tenant, title):
    """A ticket's priority moves one step at a time."""
    [made] = await tenant.create("ticket", *tickets(title))
    for priority in ("high", "urgent"):
        await tenant.batch([("update_ticket", {"id": made["_id"], "record": {"priority": priority}})])


async def posted_titles(http):
    async with http.get("/conversations/c/messages") as response:
        parts = [part for each in (await response.json())["messages"] for part in each["parts"]]
    return Counter(row["title"] for part in parts if part["type"] == "table" for row in part["rows"])


async def kill(stack, settings, llm, tenant, rounds=9):
    redis = await stack.enter_async_context(running_redis(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
    chat, replicas, ports, trap = SlackHarness(), [], [], []
    serve = chat.slack._api

    async def trapped(request):
        """Kills whichever replica is sending a watch's table."""
        if not (trap and b"new row" in await request.read()):
            return await serve(request)
        port, moment = request.transport.get_extra_info("peername")[1], trap.pop()
        reply = await serve(request) if moment == MOMENTS[1] else aiohttp.web.Response(status=500)
        for process, _ in replicas:
            if any(each.laddr.port == port for each in psutil.Process(process.pid).net_connections()):
                process.kill()
        return reply

    async def start():
        own = {"agent_http_port": reserve_port(stack), "slack_port": reserve_port(stack)}
        ports.append(own["slack_port"])
        return await stack.enter_async_context(agent(settings | own, None))

    chat.slack._api = trapped
    await chat.start()
    stack.push_async_callback(chat.stop)
    settings |= chat.settings() | {"store_url": redis.url, "agent_watch_seconds": 0.2}
    replicas += [await start(), await start()]
    chat.slack.events_url = f"http://127.0.0.1:{ports[0]}/slack/events"
    await chat.ready()
    llm.responder = lambda request: (
        say("Done.") if request.tool_results else call("watch_query", {"name": "Urgent", "sql": URGENT})
    )
    await approve(replicas[0][1], "Tell me of urgent tickets.")
    await chat.say(user := chat.user(1), "Tell me of urgent tickets.")
    await chat.press(user, await until(lambda: next((each for each in chat.private(user) if each.buttons), None)), True)
    await until(lambda: any("Done." in each.text for each in chat.private(user)))
    calls, rows = len(llm.requests), []
    for number in range(rounds):
        moment, title = MOMENTS[number % 3], f"Ticket-{uuid.uuid4().hex[:8]}"
        trap += [moment] * (moment != MOMENTS[2])
        await raise_urgent(tenant, title)
        began = time.monotonic()
        if moment == MOMENTS[2]:
            await asyncio.sleep(random.uniform(0, 0.3))
            random.choice(replicas)[0].kill()
        await until(lambda: any(process.returncode == -signal.SIGKILL for process, _ in replicas))
        replicas[:] = [each for each in replicas if each[0].returncode is None]
        # A later ticket shows that the survivor has taken over, and has dealt with what was left.
        await raise_urgent(tenant, later := f"Later-{uuid.uuid4().hex[:8]}")
        await until(lambda later=later: any(later in each.text for each in chat.private(user)), 90)
        rows.append((moment, title, later, time.monotonic() - began))
        replicas.append(await start())
    await asyncio.sleep(20)
    on_web, on_slack = await posted_titles(replicas[0][1]), "".join(each.text for each in chat.private(user))
    for moment, title, _, seconds in rows:
        counts = f"{on_slack.count(title)} on Slack, {on_web[title]} on the web"
        print(f"Killed {moment}: {counts}, going on after {seconds:.0f} s")
    print(f"Model calls by the watches: {len(llm.requests) - calls}")
    return all(on_slack.count(title) == on_web[title] == 1 for _, *titles, _ in rows for title in titles)


async def turn_seconds(http, message):
    began = time.perf_counter()
    async with http.post("/chat", json={"message": message, "stream": False}) as response:
        await response.read()
    return time.perf_counter() - began


async def store_watches(store_url, count):
    """Each has a query of its own. Asking for them one by one would take longer than the measurement."""
    store, ref = await open_store(store_url), ConversationRef(Caller("operator", "http", "local"), "c")
    for number in range(count):
        sql = f"{URGENT} AND title NOT LIKE '%Skip {number}.%'"
        await Registry(store).swap(
            None, PersonalSchedule(new_id(), "watch", str(number), ref, "UTC", sql=sql, since=time.time())
        )
    await store.close()


async def load(stack, settings, llm, tenant, watches=500, seconds=300):
    [page] = await tenant.batch([("list_ticket", {"perPage": 1})])
    for first in range(page["totalResults"], TICKETS, BATCH):
        await tenant.create("ticket", *tickets(*(f"Old {first + n}" for n in range(BATCH))))

    def respond(request):
        return (
            call("render_chart", CHART)
            if request.user_text.endswith("chart") and not request.tool_results
            else say("Done.")
        )

    llm.responder = respond
    store_url = f"file:{stack.enter_context(tempfile.TemporaryDirectory())}/store.db"
    await store_watches(store_url, watches)
    (_, quiet), (process, busy) = [
        await stack.enter_async_context(agent(settings | own | {"agent_http_port": reserve_port(stack)}, None))
        for own in ({}, {"agent_watch_seconds": seconds, "store_url": store_url})
    ]
    cpu, began = daemon.cpu_seconds(process), time.time()
    await asyncio.sleep(seconds + SETTLE_SECONDS)
    cpu, memory = daemon.cpu_seconds(process) - cpu, sum(each.memory_info().rss for each in daemon.family(process))
    async with busy.get("/schedules") as response:
        runs = [each["runs"][0] for each in (await response.json())["schedules"] if each["runs"]]
    looks = [datetime.fromisoformat(run["startedAt"]).timestamp() for run in runs if run["outcome"] == "empty"]
    tenths = Counter(int((at - began) % seconds * 10 / seconds) for at in looks)
    print(f"{len(looks)} of {watches} looked in {seconds} s. In each tenth of it: {[tenths[n] for n in range(10)]}")
    print(f"CPU with workers: {cpu / len(looks) * 1000:.0f} ms a look. Memory with workers: {memory / 1e6:.0f} MB")

    # In short turns, so that both meet the same machine. While the quiet daemon is timed, no watch runs.
    times = {(name, verb): [] for name in ("without", "with") for verb in ("plain", "chart")}
    for _ in range(BLOCKS):
        for name, http, number in (("without", quiet, signal.SIGSTOP), ("with", busy, signal.SIGCONT)):
            process.send_signal(number)
            await asyncio.sleep(SETTLE_SECONDS)
            await turn_seconds(http, "chart")
            end = time.monotonic() + BLOCK_SECONDS
            while time.monotonic() < end:
                for verb in ("chart", "plain", "plain"):
                    await asyncio.sleep(random.uniform(0, 0.05))
                    times[name, verb].append(await turn_seconds(http, verb))
    ratios = []
    for verb in ("plain", "chart"):
        for label, measure in (
            ("median", statistics.median),
            ("p95", lambda each: statistics.quantiles(each, n=20)[-1]),
        ):
            without, with_ = (measure(times[name, verb]) * 1000 for name in ("without", "with"))
            ratios += [with_ / without] * (label == "median")
            print(f"{verb} turn, {label}: {without:.1f} ms without, {with_:.1f} ms with ({with_ / without - 1:+.1%})")
    print(f"Turns: {[len(each) for each in times.values()]}. Load: {os.getloadavg()[1]:.1f}")
    return max(ratios) <= 1.1


async def main(part, *numbers):
    url, bearer = os.environ["DAVEPI_URL"], os.environ["DAVEPI_BEARER"]
    async with contextlib.AsyncExitStack() as stack:
        await (llm := FakeLLM()).start()
        stack.push_async_callback(llm.stop)
        tenant = Tenant(await stack.enter_async_context(aiohttp.ClientSession(url)), "", bearer)
        settings = llm.settings("anthropic") | {"davepi_url": url, "davepi_bearer": bearer, "log_level": "error"}
        return await {"kill": kill, "load": load}[part](stack, settings, llm, tenant, *map(int, numbers))


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(*sys.argv[1:])))
