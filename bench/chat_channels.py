"""The first reaction on an idle daemon, and many conversations at once, on each chat channel.

    python -m bench.chat_channels [telegram slack whatsapp] [--conversations 200] [--no-rate-limits]

The daemon is a process of its own, with a SQLite file. This process holds the fakes: the platform, which enforces its
rate limits unless told not to, the model and the backend. The exit code is 1 if an answer was lost or doubled.
"""

import argparse
import asyncio
import contextlib
import importlib
import statistics
import sys
import time
from collections import Counter

import psutil

from bench import daemon
from tests.channels.stage import asked
from tests.fakes.davepi import FakeDavepi
from tests.fakes.llm import FakeLLM, say
from tests.turns import until

HARNESSES = {"telegram": "TelegramHarness", "slack": "SlackHarness", "whatsapp": "WhatsAppHarness"}
IDLE_SAMPLES = 30
WORDS, WORD_SECONDS = 100, 0.03
# One event in this many is sent twice.
REDELIVER_EVERY = 10
PATIENCE_SECONDS = 180
QUIET_SECONDS = 3


def answer(question, words):
    return [f"{question} ", *(f"word{n} " for n in range(words)), "end."]


async def converse(chat, user, words, redeliver=False):
    """Returns the seconds to the first reaction and to the whole answer, or None if that never came."""
    began = time.monotonic()
    event = await chat.say(user, f"from-{user}")
    if redeliver:
        await chat.redeliver(event)
    whole = "".join(answer(f"from-{user}", words))
    while not any(message.text == whole for message in chat.private(user)):
        if time.monotonic() - began > PATIENCE_SECONDS:
            return None
        await asyncio.sleep(0.1)
    return chat.reacted_at(user) - began, time.monotonic() - began


async def measure(name, conversations, rate_limits):
    chat = getattr(importlib.import_module(f"tests.channels.{name}.harness"), HARNESSES[name])()
    llm, backend = FakeLLM(), FakeDavepi()
    async with contextlib.AsyncExitStack() as running:
        for fake in (chat, llm, backend):
            await fake.start()
            running.push_async_callback(fake.stop)
        bearer = backend.api_key(backend.add_user("owner@example.com", "owner-password"))
        settings = {"davepi_url": backend.url, "davepi_bearer": bearer, "agent_http_port": 0, "log_level": "warn"}
        settings |= llm.settings() | chat.settings() | {f"{name}_allowed_users": "*"}
        process = psutil.Process((await running.enter_async_context(daemon.running(daemon.SERVE, settings))).pid)
        await chat.ready()

        llm.responder = lambda request: say(answer(asked(request), 0))
        await converse(chat, chat.user(0), 0)
        idle = [await converse(chat, chat.user(1 + n), 0) for n in range(IDLE_SAMPLES)]
        print(f"{name}: idle, first reaction {spread(times[0] for times in idle)}")

        await asyncio.sleep(1)
        if rate_limits:
            chat.enforce_rates()
        llm.responder = lambda request: say(answer(asked(request), WORDS), gap=WORD_SECONDS)
        users = [chat.user(100 + n) for n in range(conversations)]
        turns, cpu = len(llm.requests), sum(process.cpu_times()[:2])
        timed = await asyncio.gather(*(converse(chat, u, WORDS, n % REDELIVER_EVERY == 0) for n, u in enumerate(users)))
        cpu = sum(process.cpu_times()[:2]) - cpu
        await until(lambda: not llm.active)
        await asyncio.sleep(QUIET_SECONDS)

        lost, doubled = timed.count(None), sum(len(chat.private(user)) > 1 for user in users)
        turns, answered = len(llm.requests) - turns, [times for times in timed if times]
        print(f"  {conversations} at once: {turns} turns, {lost} lost, {doubled} doubled")
        print(f"  platform rules broken: {dict(Counter(chat.violations)) or 'none'}")
        print(f"  first reaction {spread(times[0] for times in answered)}")
        early = sum(times[0] < WORDS * WORD_SECONDS for times in answered)
        print(f"  {early} saw a reaction while the model was still writing")
        print(f"  whole answer {spread(times[1] for times in answered)} (the model takes {WORDS * WORD_SECONDS:g} s)")
        print(f"  daemon: {cpu / conversations * 1000:.0f} CPU ms a turn, {process.memory_info().rss / 1e6:.0f} MB")
        return not (lost or doubled or chat.violations) and turns == conversations


def spread(seconds):
    ordered = sorted(seconds)
    return f"p50 {statistics.median(ordered) * 1000:,.0f} ms, max {ordered[-1] * 1000:,.0f} ms"


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("channels", nargs="*", default=list(HARNESSES))
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--no-rate-limits", action="store_true")
    options = parser.parse_args()
    passed = [await measure(name, options.conversations, not options.no_rate_limits) for name in options.channels]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
