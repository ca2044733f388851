"""Raises many prices on one approval, kills the daemon halfway, edits one record, and undoes the rest.

    DAVEPI_URL=http://localhost:5050 DAVEPI_BEARER=... python -m bench.bulk_change [RECORDS]

It adds RECORDS products to a real dAvePi, so give it a user of its own. A proxy counts what the daemon sends there.
"""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
import time
import uuid
from collections import Counter

import aiohttp
import psutil
from aiohttp import web

from bench import daemon
from tests.fakes.llm import FakeLLM, call, say
from tests.fakes.ports import reserve_port
from tests.real.conftest import Tenant

BATCH = 100
PASSED = ("authorization", "accept", "content-type", "idempotency-key", "mcp-", "ratelimit-", "retry-after")


def passed(headers):
    return {name: value for name, value in headers.items() if name.lower().startswith(PASSED)}


class Proxy:
    def __init__(self, session):
        self._session, self.port = session, reserve_port(self)
        self.writes, self.statuses, self.batches, self.least_room = Counter(), Counter(), 0, None
        # The write of this number lands, and its reply is held until the daemon is dead.
        self.fatal, self.reached, self.dead = None, asyncio.Event(), asyncio.Event()

    async def forward(self, request):
        body, headers = await request.read(), passed(request.headers)
        async with self._session.request(request.method, request.path_qs, data=body, headers=headers) as reply:
            answer = web.Response(status=reply.status, body=await reply.read(), headers=passed(reply.headers))
        self.statuses[reply.status] += 1
        self.batches += request.path == "/mcp"
        if room := reply.headers.get("RateLimit-Remaining"):
            self.least_room = min(int(room), self.least_room if self.least_room is not None else int(room))
        if request.method == "PUT":
            self.writes[request.path] += 1
            if self.writes.total() == self.fatal:
                self.reached.set()
                await self.dead.wait()
        return answer

    def report(self):
        found = {
            "REST writes": self.writes.total(),
            "most to one record": max(self.writes.values()),
            "429s": self.statuses[429],
            "requests to /mcp": self.batches,
            "least room left in the rate limit": self.least_room,
        }
        self.writes, self.statuses, self.batches, self.fatal = Counter(), Counter(), 0, None
        return found


@contextlib.asynccontextmanager
async def agent(settings, folder):
    url = f"http://127.0.0.1:{settings['agent_http_port']}"
    async with (
        daemon.running(daemon.SERVE, settings, folder) as process,
        aiohttp.ClientSession(url, raise_for_status=True, read_bufsize=2**22) as http,
    ):
        while process.returncode is None:
            with contextlib.suppress(aiohttp.ClientConnectionError):
                await http.get("/health")
                break
            await asyncio.sleep(0.1)
        yield process, http


async def approve(http, message):
    """Returns the set's id, how many approvals were asked for, and the seconds until the card."""
    body, asked, began = {"message": message, "conversationId": "c", "approvals": True}, [], time.monotonic()
    async with http.post("/chat", json=body) as response:
        async for line in response.content:
            event = json.loads(line[5:]) if line.startswith(b"data:") else {}
            if event.get("type") == "pending_approval":
                asked.append((event["approvalId"], time.monotonic() - began))
                await http.post(f"/approvals/{event['approvalId']}", json={"approved": True})
    return asked[0][0], {"approvals": len(asked), "seconds to the card": round(asked[0][1], 1)}


async def outcome(http, set_id):
    while (card := await (await http.get(f"/changes/{set_id}")).json())["state"] != "done":  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    return card["counts"]


async def prices(tenant, name, count):
    query = {"filter": {"name": name}, "perPage": 200, "sort": "_id:asc"}
    pages = await tenant.batch(("list_product", query | {"page": n + 1}) for n in range(-(-count // 200)))
    return {row["_id"]: row["price"] for page in pages for row in page["results"]}


async def measure(count, tenant, proxy, llm, folder):
    name = uuid.uuid4().hex
    records = [{"name": name, "sku": f"{name}-{n}", "price": 20 * (n + 1)} for n in range(count)]
    for start in range(0, count, BATCH):
        await tenant.create("product", *records[start : start + BATCH])
    before = await prices(tenant, name, count)
    settings = llm.settings() | {"davepi_url": f"http://127.0.0.1:{proxy.port}", "davepi_bearer": tenant.key}
    settings |= {"agent_http_port": reserve_port(llm), "log_level": "warning"}
    sql = f"SELECT _id, round(price * 1.05, 2) AS price FROM product WHERE name = '{name}'"
    llm.script(call("change_records", {"resource": "product", "action": "update", "sql": sql}), say("It is under way."))
    proxy.fatal, began = count // 2, time.monotonic()

    async with agent(settings, folder) as (process, http):
        set_id, asked = await approve(http, "Raise these prices by 5%")
        await proxy.reached.wait()
        cpu = daemon.cpu_seconds(process)
        process.kill()
        await process.wait()
        proxy.dead.set()
    async with agent(settings, folder) as (process, http):
        counts, after = await outcome(http, set_id), await prices(tenant, name, count)
        raised = asked | counts | proxy.report() | {"seconds": round(time.monotonic() - began)}
        raised |= {"model calls": len(llm.requests), "prompt bytes": sum(each.size for each in llm.requests)}
        raised |= {"CPU seconds": round(cpu + daemon.cpu_seconds(process), 1)}
        raised |= {"exactly 5% higher": sum(after[each] * 20 == price * 21 for each, price in before.items())}
        print("Raised:", json.dumps(raised), flush=True)

        edited = next(iter(before))
        await tenant.batch([("update_product", {"id": edited, "record": {"price": 1}})])
        set_id, asked = await approve(http, f"undo {set_id}")
        undone = asked | await outcome(http, set_id) | proxy.report()
        undone |= {"daemon MB": psutil.Process(process.pid).memory_info().rss // 10**6}
        restored = await prices(tenant, name, count) == before | {edited: 1}
        print("Undone:", json.dumps(undone | {"all restored but the edited one": restored}))
    once = raised["exactly 5% higher"] == raised["REST writes"] == count
    return once and restored and not raised["429s"] + undone["429s"]


async def main(count):
    llm = await FakeLLM().start()
    async with aiohttp.ClientSession(os.environ["DAVEPI_URL"]) as session:
        proxy = Proxy(session)
        runner = web.ServerRunner(web.Server(proxy.forward, access_log=None))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", proxy.port).start()
        try:
            with tempfile.TemporaryDirectory() as folder:
                return await measure(count, Tenant(session, "", os.environ["DAVEPI_BEARER"]), proxy, llm, folder)
        finally:
            await runner.cleanup()
            await llm.stop()


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 500)))
