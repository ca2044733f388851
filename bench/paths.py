"""CPU per turn through every interface, at a usual size and at ten times it.

    python -m bench.paths [WORD ...]

Runs the cases whose names hold one of the words, or all. Each has a daemon of its own, with the default SQLite file.
A turn lists deals and then streams an answer, which is checked. A file, a change set or a watch's look counts as one
turn. The fakes and the clients run in this process.
"""

import asyncio
import contextlib
import itertools
import json
import re
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add
from pathlib import Path

import psutil

from davepi_agent.demo.data import seed
from tests.fakes.davepi import FakeDavepi
from tests.fakes.llm import FakeLLM, call, say
from tests.fakes.redis_server import running_redis

from .daemon import cpu_seconds, module, running
from .interfaces import OWNER, Chat, PerUser, Platform, PythonApi, Sessions, Stored
from .jobs import ChangeSet, Job, Sheet, Watch
from .other_clients import McpAsk, McpQuery, OpenAi

# The daemon's start-up work, such as loading SDKs, is over by then.
SETTLE_SECONDS = 6
FOLLOW_UPS = {
    "table": lambda handle: call("render_table", {"source": handle}),
    "SQL": lambda handle: call("query_results", {"sql": f"SELECT stage, sum(amount) FROM {handle} GROUP BY 1"}),
    "chart": lambda handle: call(
        "render_chart", {"source": handle, "kind": "bar", "x": "stage", "y": "amount", "aggregate": "sum"}
    ),
}


@dataclass(frozen=True)
class Case:
    interface: Callable = Chat
    provider: str = "openai-compatible"
    redis: bool = False
    # Each takes one second.
    specialists: int = 0
    follow_up: str | None = None
    words: int = 100
    word_seconds: float = 0.01
    history: int = 20
    rows: int = 300
    job_rows: int = 0
    more_schemas: int = 0
    at_once: int = 10
    rounds: int = 10


USUAL = Case()
ALONE = Case(at_once=1, rounds=5, word_seconds=0)
CASES = {
    "/chat": USUAL,
    "Anthropic": replace(USUAL, provider="anthropic"),
    "Responses": replace(USUAL, provider="openai"),
    "sessions": replace(USUAL, interface=Sessions),
    "stored": replace(USUAL, interface=Stored),
    "per-user": replace(USUAL, interface=PerUser),
    "Redis": replace(USUAL, interface=Stored, redis=True),
    "Python API": replace(USUAL, interface=PythonApi),
    **{name: replace(USUAL, interface=partial(Platform, name)) for name in ("Slack", "Telegram", "WhatsApp")},
    "/chat, 10x history": replace(USUAL, history=200),
    "stored, 10x history": replace(USUAL, interface=Stored, history=200),
    "/chat, 10x schemas": replace(USUAL, more_schemas=153),
    "/chat, 10x answer": replace(USUAL, words=1000, rounds=2),
    **{
        f"{name}, 10x answer": replace(USUAL, interface=partial(Platform, name), words=1000, rounds=2)
        for name in ("Slack", "Telegram", "WhatsApp")
    },
    "/chat, 100 at once": replace(USUAL, at_once=100, rounds=2, word_seconds=0.03),
    "/chat, 1,000 at once": replace(USUAL, at_once=1000, rounds=1, word_seconds=0.3),
    "stored, 1,000 at once": replace(USUAL, interface=Stored, at_once=1000, rounds=1, word_seconds=0.3),
    **{
        f"{name}, {rows:,} rows": replace(ALONE, follow_up=name, rows=rows)
        for name in FOLLOW_UPS
        for rows in (300, 3000)
    },
    "/v1": replace(USUAL, interface=OpenAi),
    "/v1, 10x history": replace(USUAL, interface=OpenAi, history=200),
    "/v1, 10x answer": replace(USUAL, interface=OpenAi, words=1000, rounds=2),
    "/mcp ask": replace(USUAL, interface=McpAsk),
    "/mcp ask, with a session": replace(USUAL, interface=partial(McpAsk, "legacy")),
    "/mcp ask, 10x answer": replace(USUAL, interface=McpAsk, words=1000, rounds=2),
    **{f"/mcp SQL, {rows:,} rows": replace(ALONE, interface=McpQuery, rows=rows) for rows in (300, 3000)},
    **{
        f"{kind} file, {rows:,} rows": replace(ALONE, interface=partial(Sheet, kind), job_rows=rows, rounds=3)
        for kind in ("csv", "xlsx")
        for rows in (3000, 30_000)
    },
    **{
        f"{name}, {rows:,} rows": replace(ALONE, interface=job, rows=rows, job_rows=rows, rounds=rounds)
        for name, job, rounds in (("change set", ChangeSet, 1), ("watch", Watch, 4))
        for rows in (300, 3000)
    },
    "team of four": replace(ALONE, specialists=4),
}


@dataclass
class Daemon:
    process: asyncio.subprocess.Process
    pauses: list = field(default_factory=list)
    answers: dict = field(default_factory=dict)

    async def listen(self):
        async for line in self.process.stdout:
            kind, first, rest = line.decode().split(" ", 2)
            if kind == "pause":
                self.pauses.append((float(first), *map(float, rest.split())))
            else:
                self.answers[first] = f"{first} {rest}"

    def cpu_seconds(self):
        return cpu_seconds(self.process)


@contextlib.asynccontextmanager
async def watched(arguments, settings, folder):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    async with running(module("bench.watched", *arguments), settings, folder, **pipes) as process:
        daemon = Daemon(process)
        listening = asyncio.create_task(daemon.listen())
        yield daemon
    await listening


def words_for(question, case):
    return [f"{question} ", *(f"word{n} " for n in range(case.words)), "end."]


def reply(case, request):
    results = request.tool_results
    if request.user_text.endswith("task"):
        return say("Done.", gap=1)
    if case.specialists and not results:
        return reduce(add, (call("delegate", {"agent": f"s{n}", "task": "task"}) for n in range(case.specialists)))
    if not results:
        return call("list_deal", {})
    if case.follow_up and len(results) == 1:
        return FOLLOW_UPS[case.follow_up](json.loads(results[0])["handle"])
    assert all(result.startswith("{") for result in results), results
    return say(words_for(re.search(r"q\d+$", request.user_text)[0], case), gap=case.word_seconds)


async def measure(case):
    interface, llm, numbers = case.interface(), FakeLLM(), itertools.count()
    history = [{"role": ("user", "assistant")[n % 2], "content": f"Line {n}. " * 40} for n in range(case.history)]

    async def converse(person, rounds):
        for _ in range(rounds):
            question = f"q{next(numbers)}"
            if isinstance(interface, Job):
                await interface.run(question)
            else:
                answer = await interface.ask(person, question, history)
                expected = str(case.rows) if case.interface is McpQuery else "".join(words_for(question, case))
                assert answer.partition("Sources: ")[0].split() == expected.split(), answer[-300:]
            llm.requests.clear()

    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        backend = await stack.enter_async_context(FakeDavepi())
        seed(backend, owner := backend.add_user(**OWNER), case.rows)
        for n in range(case.more_schemas):
            backend.add_schema(f"thing{n}", {f"field{m}": "Number" for m in range(8)})
        stack.push_async_callback((await llm.start()).stop)
        llm.responder = partial(reply, case)
        if isinstance(interface, Job):
            interface.given(backend, owner, case.job_rows)
            llm.responder = interface.reply
        settings = {"davepi_url": backend.url, "davepi_bearer": backend.api_key(owner), "log_level": "warn"}
        settings |= llm.settings(case.provider) | await interface.prepare(stack)
        roster = "".join(f'[[team]]\nkey = "s{n}"\n' for n in range(case.specialists))
        await asyncio.to_thread(Path(folder, "agent.toml").write_text, roster)
        if case.redis:
            settings["store_url"] = (await stack.enter_async_context(running_redis(folder))).url
        daemon = await stack.enter_async_context(watched(interface.arguments, settings, folder))
        await interface.connect(daemon)
        warming = (converse(person, 1) for person in range(min(case.at_once, USUAL.at_once)))
        await asyncio.gather(asyncio.sleep(SETTLE_SECONDS), *warming)
        if case.interface is Watch:
            # So that the clock starts just after a look.
            await converse(0, 1)

        began, cpu = time.monotonic(), daemon.cpu_seconds()
        await asyncio.gather(*(converse(person, case.rounds) for person in range(case.at_once)))
        cpu = (daemon.cpu_seconds() - cpu) / (case.at_once * case.rounds)
        seconds = (time.monotonic() - began) / case.rounds
        pauses = [each for each in daemon.pauses if each[0] > began]
        pause, busy = (max((each[n] for each in pauses), default=0) * 1000 for n in (1, 2))
        return cpu * 1000, seconds, pause, busy, psutil.Process(daemon.process.pid).memory_info().rss / 1e6


async def main():
    print(f"{'':26}{'CPU per turn, ms':>18}{'seconds':>9}{'longest pause, ms':>19}{'in CPU, ms':>12}{'memory, MB':>12}")
    for name, case in CASES.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            cpu, seconds, pause, busy, memory = await measure(case)
            print(f"{name:26}{cpu:18.1f}{seconds:9.2f}{pause:19.0f}{busy:12.0f}{memory:12.0f}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
