"""The short form of `python -m bench.fault_run`, and proof that it fails when the product is broken."""

import pytest

from bench.fault_run.run import Run
from bench.fault_run.traffic import KINDS, Schedules, Watches
from tests.fakes.redis_server import require_redis

# A run has a limit of its own, and says what it had found by then.
pytestmark = pytest.mark.timeout(400)
# The others would wait out their patience for posts that a broken daemon never makes.
CHATS = tuple(kind for kind in KINDS if kind not in (Schedules, Watches))


async def execute(folder, **options):
    require_redis()
    await (run := Run(seed=1, limit_seconds=360, wait_seconds=2.5, **options)).execute(folder)
    return run


def kinds(run):
    return {kind for kind, _ in run.violations}


async def test_no_promise_is_broken_under_faults(tmp_path):
    # Outages come five times as often as in the long form.
    run = await execute(tmp_path, turns=100, people_each=4, outage_every=30, most_notices=0.25)
    assert run.violations == []
    faults = run.world.dice.counts
    assert [faults[name] for name in ("replica killed", "redis restarted", "backend restarted")] == [1, 1, 1]
    answered = {each.person.group for each in run.world.script.messages.values() if each.counted and each.answers}
    assert answered == {"http", "slack", "telegram", "whatsapp", "slack room", "telegram group"}
    assert run.figures["schedules"]["reports"] and run.figures["tokens"]["refreshed"] >= 20
    assert run.figures["their changes"]["saved"]
    assert run.figures["watches"]["told"] == run.figures["watches"]["rows"] > 0 and run.figures["tasks"]["reports"]


async def test_it_fails_on_answers_that_are_too_few_shown_twice_or_not_saved(tmp_path):
    broken = ("answering", "sending", "saving")
    run = await execute(tmp_path, turns=24, people_each=2, replicas=1, outage_every=0, kinds=CHATS, without=broken)
    assert kinds(run) >= {"too few answers", "shown twice", "not saved"}
    assert all(
        any(f"of {channel} person" in text for kind, text in run.violations if kind == "shown twice")
        for channel in ("slack", "telegram", "whatsapp")
    )


async def test_it_fails_without_the_guards_on_consent_and_privacy(tmp_path):
    broken = ("consent", "dedup", "isolation", "rotation")
    run = await execute(tmp_path, turns=36, people_each=2, replicas=1, outage_every=0, kinds=CHATS, without=broken)
    assert kinds(run) >= {"unapproved", "ran twice", "crossed", "token reused"}
