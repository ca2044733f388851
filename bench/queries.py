"""The CPU, time and memory that one query takes in a daemon of its own, with its worker, against a real dAvePi.

DAVEPI_REAL_URL=http://localhost:5050 DAVEPI_REAL_KEY=dpk_one python -m bench.queries "SELECT …" [RUNS] [AT_ONCE] [TOOL]
"""

import asyncio
import contextlib
import os
import statistics
import sys
import time

import aiohttp
import psutil
from aiohttp.test_utils import unused_port

from tests.fakes.llm import FakeLLM, call, say

from .daemon import SERVE, cpu_seconds, family, running


def megabytes(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return sum(member.memory_info().rss for member in family(process)) / 1e6
    return 0


async def watch_memory(process, samples):
    while True:
        samples.append(megabytes(process))
        await asyncio.sleep(0.1)


async def ask(http, message):
    started = time.perf_counter()
    async with http.post("/chat", json={"message": message, "stream": False}) as reply:
        events = (await reply.json())["events"]
    return time.perf_counter() - started, [event["result"] for event in events if event["type"] == "tool_result"]


async def wait_until_ready(http):
    async with asyncio.timeout(120):
        while True:
            with contextlib.suppress(aiohttp.ClientConnectionError):
                return await ask(http, "SELECT 1")
            await asyncio.sleep(0.2)


async def main(sql, runs=20, at_once=1, tool="query_results"):
    llm, port, runs, at_once = await FakeLLM().start(), unused_port(), int(runs), int(at_once)
    llm.responder = lambda request: (
        say("There.") if request.tool_results else call(tool, {"sql": request.user_text.split("\n")[-1]})
    )
    backend = {"davepi_url": os.environ["DAVEPI_REAL_URL"], "davepi_bearer": os.environ["DAVEPI_REAL_KEY"]}
    settings = (
        llm.settings() | backend | {"agent_http_port": port, "agent_rate_limit_per_minute": 0, "log_level": "error"}
    )
    timeout = aiohttp.ClientTimeout(total=None)
    async with (
        running(SERVE, settings) as daemon,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}", timeout=timeout) as http,
    ):
        await wait_until_ready(http)
        watcher = asyncio.create_task(watch_memory(daemon, samples := []))
        cpu, answers = cpu_seconds(daemon), []
        for _ in range(runs):
            answers += await asyncio.gather(*(ask(http, sql) for _ in range(at_once)))
        print(str(answers[-1][1])[:300])
        print(
            f"{sum('totalResults' in str(results) or 'totalRows' in str(results) for _, results in answers)} of "
            f"{len(answers)} answered; median {statistics.median(seconds for seconds, _ in answers):.2f} s; "
            f"CPU {(cpu_seconds(daemon) - cpu) / len(answers) * 1000:.0f} ms each; "
            f"memory {max(samples):.0f} MB at its peak and {megabytes(daemon):.0f} after; load {os.getloadavg()[0]:.1f}"
        )
        watcher.cancel()
    await llm.stop()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
