"""Metrics, spans and the trace log, as wrappers round the turn, the model and the tools."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opentelemetry import trace
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from davepi_agent.core.callers import Caller
from davepi_agent.core.context import TurnContext
from davepi_agent.core.events import ApprovalSettled, Done, Failed, Token
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.model import ModelReply, ModelRequest, ModelWrapper, Usage, usage_before
from davepi_agent.core.storage.codec import Json
from davepi_agent.core.tools import Offer, Toolset
from davepi_agent.core.writes import Change
from davepi_agent.engine.turn import Turn

log = logging.getLogger(__name__)

SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60)


class Telemetry:
    def __init__(self, trace_turns: bool) -> None:
        self._trace_turns = trace_turns
        self._tracer = trace.get_tracer("davepi_agent")
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        prefix = "davepi_agent_"
        self._running = Gauge(f"{prefix}turns_running", "Turns now running", registry=registry)
        self._turns = Counter(f"{prefix}turns", "Turns, by outcome", ["channel", "outcome"], registry=registry)
        self._first_token = Histogram(
            f"{prefix}first_token_seconds", "Wait for an answer to begin", buckets=SECONDS, registry=registry
        )
        self._approvals = Counter(f"{prefix}approvals", "Requests for approval", ["outcome"], registry=registry)
        self.tokens = Counter(
            f"{prefix}tokens", "Model tokens; input includes cached ones", ["kind"], registry=registry
        )
        self.requests = Counter(f"{prefix}model_requests", "Model requests, retries aside", registry=registry)
        self.tool_seconds = Histogram(
            f"{prefix}tool_seconds", "Tool latency", ["tool"], buckets=SECONDS, registry=registry
        )
        self.delivery_failures = Counter(
            f"{prefix}delivery_failures", "Answers not delivered", ["channel"], registry=registry
        )

    def spent(self) -> tuple[int, int]:
        """Model requests and tokens."""
        total = self._registry.get_sample_value
        tokens = sum(total("davepi_agent_tokens_total", {"kind": kind}) or 0 for kind in ("input", "output"))
        return int(total("davepi_agent_model_requests_total") or 0), int(tokens)

    def metrics(self) -> bytes:
        return generate_latest(self._registry)

    @contextlib.contextmanager
    def span(self, name: str) -> Iterator[trace.Span]:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            # Nothing records spans, and even an unrecorded one costs about 1% of a turn.
            yield trace.INVALID_SPAN
            return
        # An error's text may quote business data, so only its class is recorded.
        with self._tracer.start_as_current_span(name, record_exception=False, set_status_on_exception=False) as span:
            try:
                yield span
            except Exception as error:
                span.set_status(trace.StatusCode.ERROR, type(error).__name__)
                raise

    @contextlib.contextmanager
    def observe(self, turn: Turn) -> Iterator[None]:
        started, feed, caller = time.monotonic(), turn.feed, turn.request.caller
        with self.span("turn") as span, self._running.track_inprogress():
            yield
            ending = feed.events[-1]
            outcome = ending.code if isinstance(ending, Failed) else "done"
            span.set_attributes({"turn.id": feed.turn_id, "turn.channel": caller.channel, "turn.outcome": outcome})
            if isinstance(ending, Failed):
                span.set_status(trace.StatusCode.ERROR, outcome)
        self._turns.labels(caller.channel, outcome).inc()
        if feed.first_token_at:
            self._first_token.observe(feed.first_token_at - started)
        steps = [event for event in feed.events if not isinstance(event, Token)]
        for event in steps:
            if isinstance(event, ApprovalSettled):
                self._approvals.labels(event.outcome).inc()
            elif isinstance(event, Done) and event.awaits_approval:
                self._approvals.labels("code sent").inc()
        details = {"input": turn.request.text, "events": steps} if self._trace_turns else {}
        milliseconds = round((time.monotonic() - started) * 1000)
        log.info("Turn ended", extra={"channel": caller.channel, "outcome": outcome, "ms": milliseconds, **details})


@dataclass(frozen=True)
class WatchedModel(ModelWrapper):
    telemetry: Telemetry

    async def respond(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        with self.telemetry.span("model") as span:
            try:
                reply = await self.model.respond(request, on_text)
            except BaseException as error:
                self._count(usage_before(error), span)
                raise
            self._count(reply.usage, span)
        return reply

    def _count(self, usage: Usage, span: trace.Span) -> None:
        self.telemetry.requests.inc()
        span.set_attributes(
            {"gen_ai.usage.input_tokens": usage.input_tokens, "gen_ai.usage.output_tokens": usage.output_tokens}
        )
        for kind, count in (
            ("input", usage.input_tokens),
            ("output", usage.output_tokens),
            ("cache_read", usage.cache_read_tokens),
            ("cache_write", usage.cache_write_tokens),
        ):
            if count:
                self.telemetry.tokens.labels(kind).inc(count)


@dataclass(frozen=True)
class WatchedTools(Toolset):
    toolset: Toolset
    telemetry: Telemetry

    async def offer(self, caller: Caller) -> Offer:
        return await self.toolset.offer(caller)

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        with self.telemetry.span(f"tool {call.name}"), self.telemetry.tool_seconds.labels(call.name).time():
            return await self.toolset.call(call, context)

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        return await self.toolset.preview(call, context)
