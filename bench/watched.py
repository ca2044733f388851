"""The daemon, or with `api` a program that answers each line of its input, reporting every pause of its event loop."""

import asyncio
import sys
import time

import uvloop

from davepi_agent import create_agent, run_turn
from davepi_agent.cli import main

TICK_SECONDS = 0.01


async def report_pauses():
    while True:
        began, cpu = time.monotonic(), time.thread_time()
        await asyncio.sleep(TICK_SECONDS)
        if (late := time.monotonic() - began - TICK_SECONDS) > 0.002:
            print("pause", began, late, min(late, time.thread_time() - cpu), flush=True)


async def answer_lines():
    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)

    async def answer(question):
        print("answer", (await run_turn(agent, question)).text, flush=True)

    async with await create_agent() as agent, asyncio.TaskGroup() as turns:
        async for line in lines:
            turns.create_task(answer(line.decode().strip()))


def run_watched(job):
    async def watched():
        watching = asyncio.create_task(report_pauses())
        await job
        watching.cancel()

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(watched())


if __name__ == "__main__":
    # The command starts its loop through this name.
    uvloop.run = run_watched
    run_watched(answer_lines()) if "api" in sys.argv else main()
