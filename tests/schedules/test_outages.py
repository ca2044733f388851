"""Schedules while dAvePi is down, and while the clock is wrong."""

# Fixtures are imported by name.
# ruff: noqa: F811

import asyncio
import time

import pytest

from davepi_agent.core.errors import BackendError
from davepi_agent.schedules import clock as clock_module
from tests.schedules.test_schedules import at, make_clock, posted, slack  # noqa: F401
from tests.turns import until


async def test_a_tick_waits_for_the_backend_and_in_the_end_says_so(make_clock, backend, slack):
    clock = await make_clock()
    await clock.catch_up(at("2027-03-01 08:00"))
    backend.fail_next(502)
    with pytest.raises(BackendError):
        await clock.catch_up(at("2027-03-01 09:59"))
    await clock.catch_up(at("2027-03-01 10:04"), waited=300)
    assert posted(slack) == ["ok"]

    backend.fail_next(502)
    await clock.catch_up(at("2027-03-02 09:10"), waited=clock_module.OUTAGE_SECONDS)
    assert "failed" in posted(slack)[1]


async def test_one_failed_read_does_not_cost_a_run(make_clock, backend):
    skill = (await make_clock(davepi_retry_seconds=5)).skill
    backend.fail_next(502, tool="list_skill")
    assert (await skill()).outcome == "posted"


async def test_runs_resume_when_a_clock_that_was_ahead_is_corrected(make_clock, slack, monkeypatch, caplog):
    clock, now = await make_clock(cron="* * * * * *"), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 86_400)
    ticking = asyncio.create_task(clock.keep_time())
    await until(lambda: slack.messages)
    monkeypatch.setattr(time, "time", now)
    assert await clock.next_run() < now() + 2
    await until(lambda: "went back" in caplog.text)
    before = len(slack.messages)
    await until(lambda: len(slack.messages) > before)
    ticking.cancel()
    await asyncio.wait([ticking])


async def test_a_small_step_back_repeats_no_tick(make_clock, llm):
    clock = await make_clock()
    for now in ("08:00", "09:00", "08:57", "09:00"):
        await clock.catch_up(at(f"2027-03-01 {now}"))
    assert len(llm.requests) == 1
