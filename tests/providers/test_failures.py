import asyncio
import time

import pytest

from davepi_agent.core.errors import (
    ContextOverflow,
    ModelCutOff,
    ModelError,
    ModelRefused,
    ModelTimeout,
    RequestRefused,
)
from tests.fakes.llm import KEY, call, cut, fail, hold, overflow, raw, say, stall, stop, stream_error
from tests.fakes.ports import reserve_port
from tests.turns import until

from .conftest import Talk


@pytest.fixture
async def skip_ahead(monkeypatch):
    """Moves the event loop's clock, so that no test needs a quiet machine."""
    loop = asyncio.get_running_loop()

    def skip(seconds):
        earlier = loop.time
        monkeypatch.setattr(loop, "time", lambda: earlier() + seconds)

    return skip


async def test_transient_failures_are_retried(llm, talk_to, provider):
    llm.script(stream_error(), fail(429, retry_after=0), fail(529, retry_after="Wed, 21 Oct 2015 07:28:00 GMT"))
    assert (await talk_to(provider).step("hi")).message.text == "ok"
    assert len(llm.requests) == 4


async def test_calls_from_a_cut_stream_are_never_returned(llm, talk_to, provider):
    llm.script(call("delete_deal") + cut(), call("list_deal"))
    assert [c.name for c in (await talk_to(provider).step("hi")).message.calls] == ["list_deal"]


@pytest.mark.parametrize(
    ("step", "error", "words"),
    [
        (say("Half") + cut(), ModelCutOff, "broke off"),
        (say("Half") + cut(abort=True), ModelCutOff, "broke off"),
        (say("Half") + stream_error(), ModelError, "overloaded"),
        (call("list_deal") + stop("length"), ModelCutOff, "length limit"),
        (stop("refusal"), ModelRefused, "declined"),
        (overflow(), ContextOverflow, "LLM_CONTEXT_TOKENS"),
        (fail(413), ContextOverflow, "too long"),
        (fail(429, message="Request too large for x on tokens per min (TPM)"), ContextOverflow, "per minute"),
        (fail(400), RequestRefused, "refused the request"),
        (fail(402), ModelError, "out of credit"),
        (fail(404), ModelError, "LLM_MODEL"),
        (fail(429, kind="insufficient_quota"), ModelError, "out of credit"),
        (fail(429, retry_after=600), ModelError, "in 600 s"),
        (fail(200, kind="invalid_request_error"), RequestRefused, "refused the request"),
        (fail(400, kind="content_filter"), ModelRefused, "declined"),
        (fail(400, message="API key not valid."), ModelError, "refused the key"),
        (fail(400, message="anthropic-workspace-id is required"), ModelError, "ANTHROPIC_WORKSPACE_ID"),
        (fail(400, message="The tokens to keep is greater than the context length"), ContextOverflow, "too long"),
        (fail(402, message="or fewer max_tokens. You can only afford 222."), ModelError, "LLM_MAX_OUTPUT_TOKENS"),
    ],
)
async def test_failures_that_are_not_retried(llm, talk_to, provider, step, error, words):
    llm.script(step)
    with pytest.raises(error, match=words) as raised:
        await talk_to(provider).step("hi")
    assert type(raised.value) is error and len(llm.requests) == 1


@pytest.mark.parametrize(
    ("provider", "event", "words"),
    [
        ("openai", {"type": "response.failed", "response": {"error": {"code": "bio_policy"}}}, "declined"),
        ("openai", {"type": "error", "code": "misalignment_policy_violation", "message": "No."}, "declined"),
        ("openai", {"type": "error", "code": "data_residency_mismatch", "message": "No."}, "refused the request"),
        ("anthropic", {"type": "error", "error": {"type": "billing_error", "message": "No."}}, "out of credit"),
        ("anthropic", {"type": "error", "error": {"type": "permission_error", "message": "No."}}, "refused the key"),
    ],
)
async def test_a_lasting_error_inside_a_stream_is_not_retried(llm, talk_to, provider, event, words):
    llm.script(raw(event))
    with pytest.raises(ModelError, match=words):
        await talk_to(provider).step("hi")


async def test_retries_end(llm, talk_to):
    llm.responder = lambda request: fail(503, retry_after=0)
    with pytest.raises(ModelError, match="503"):
        await talk_to("anthropic").step("hi")
    assert len(llm.requests) == 4


async def test_an_overloaded_provider_is_waited_for_through_most_of_a_minute(llm, talk_to, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr("davepi_agent.providers.streaming.FIRST_BACKOFF_SECONDS", 0.4)
    monkeypatch.setattr("asyncio.sleep", lambda seconds: sleep(waits.append(seconds) or 0))
    llm.responder = lambda request: fail(529)
    with pytest.raises(ModelError, match="529"):
        await talk_to("anthropic").step("hi")
    assert 35 < sum(waits) <= 60


async def test_calls_that_broke_their_schema_are_not_returned(llm, talk_to):
    llm.script(say("One moment.") + call("list_deal") + stop("schema_enforcement_failed"))
    with pytest.raises(ModelCutOff):
        await talk_to("anthropic").step("hi")


@pytest.mark.parametrize("event", [b"data: {oops\n\n", [1], {"choices": [{"delta": {"content": [1]}}]}])
async def test_an_unreadable_event_is_not_skipped(llm, talk_to, event):
    llm.script(raw({"choices": [{"delta": {"content": "1"}}]}, event, b"data: [DONE]\n\n"))
    with pytest.raises(ModelCutOff):
        await talk_to("qvac").step("hi")


@pytest.mark.parametrize("step", [stall(), say("Half") + stall(pings=True)])
async def test_silence_times_out_and_hangs_up(llm, talk_to, provider, step):
    llm.script(step)
    with pytest.raises(ModelTimeout, match="LLM_TIMEOUT_SECONDS"):
        await talk_to(provider, llm_timeout_seconds=0.15).step("hi")
    await until(lambda: llm.abandoned == len(llm.requests))


async def test_a_long_reply_is_not_silence(llm, talk_to, skip_ahead):
    gates = [asyncio.Event() for _ in range(3)]
    llm.script(sum((hold(gate) + say(".") for gate in gates), say(".")))
    talk = talk_to("anthropic", llm_timeout_seconds=1000)
    step = asyncio.create_task(talk.step("hi"))
    for heard, gate in enumerate(gates, 1):
        await until(lambda heard=heard: len(talk.deltas) == heard)
        skip_ahead(600)
        gate.set()
    assert (await step).message.text == "...."


async def test_cancelling_hangs_up(llm, talk_to, provider):
    llm.script(say("Half") + stall())
    talk = talk_to(provider)
    step = asyncio.create_task(talk.step("hi"))
    await until(lambda: talk.deltas)
    step.cancel()
    await until(lambda: llm.abandoned == 1)
    assert step.cancelled()


async def test_a_wrong_key_is_named_and_never_shown(llm, talk_to, provider, caplog):
    llm.key = "another"
    with pytest.raises(ModelError, match=f"{provider.upper()}_API_KEY") as raised:
        await talk_to(provider).step("hi")
    assert "Incorrect API key" in caplog.text and KEY not in caplog.text + str(raised.value)


async def test_a_server_that_is_down_is_named(llm, talk_to):
    with pytest.raises(ModelError, match="OLLAMA_BASE_URL"):
        await talk_to("ollama", ollama_base_url=f"http://127.0.0.1:{reserve_port(llm)}/v1").step("hi")


async def test_retry_after_is_waited_out(llm, talk_to):
    seen = []
    llm.responder = lambda request: seen.append(time.monotonic()) or (say("ok") if seen[1:] else fail(429, 0.7))
    await talk_to("openai").step("hi")
    assert seen[1] - seen[0] > 0.65


async def test_pacing_holds_requests_back_and_bounds_the_wait(llm, talk_to, skip_ahead):
    model = talk_to("anthropic", llm_rpm=0.1, llm_timeout_seconds=300).model
    steps = [asyncio.create_task(Talk(model).step("hi")) for _ in range(4)]
    for answered, seconds in ((1, 601), (2, 300)):
        await until(lambda answered=answered: sum(step.done() for step in steps) == answered)
        assert len(llm.requests) == answered
        skip_ahead(seconds)
    outcomes = await asyncio.gather(*steps, return_exceptions=True)
    assert (len(llm.requests), sum("LLM_RPM" in str(outcome) for outcome in outcomes)) == (2, 2)


async def test_ollama_refuses_a_prompt_that_it_would_cut(llm, talk_to):
    llm.ollama_window = 4096
    talk = talk_to("ollama")
    await talk.step("hi")
    await talk.step("again")
    assert llm.ollama_requests == 2
    with pytest.raises(ContextOverflow, match=r"4,096.*OLLAMA_CONTEXT_LENGTH"):
        await talk.step("1234567890" * 500)
    assert len(llm.requests) == 2
    llm.ollama_window = 65536
    assert (await talk.step()).message.text == "ok"


async def test_an_unknown_ollama_window_is_asked_for_once(llm, talk_to):
    talk = talk_to("ollama")
    for _ in range(3):
        await talk.step("hi")
    assert llm.ollama_requests == 1
