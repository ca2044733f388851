"""One model request from end to end, for every provider: pacing, retries, silence and replay."""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence
from contextlib import aclosing
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import orjson
from aiolimiter import AsyncLimiter

from davepi_agent.core.errors import ModelCutOff, ModelError, ModelTimeout
from davepi_agent.core.messages import AssistantMessage, Message, ToolResults
from davepi_agent.core.model import ModelReply, ModelRequest, Usage
from davepi_agent.core.storage.codec import Json

from .endpoint import Endpoint, SdkClient, connect
from .failures import Fault, unreadable_calls
from .quirks import quirks_of
from .repairs import Repairs
from .settings import ModelSettings
from .sse import DataLines
from .tokens import BYTES_PER_TOKEN, likely_tokens
from .wire import FUMBLED, Reader, Wire, WireRequest

if TYPE_CHECKING:
    from httpx2 import Response

log = logging.getLogger(__name__)

ATTEMPTS = 4
# For a provider that is busy and names no time. Their waits add up to about 50 seconds.
BUSY_ATTEMPTS = 9
FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.4, 12
MAX_REPAIRS = 8
# How often in a row the model is asked to make a call again.
MAX_FUMBLES = 2
# All the waits between the attempts of one request.
MAX_WAIT_SECONDS = 60
MAX_STREAM_BYTES = 64 * 2**20
MAX_LOGGED_CHARS = 500
STARTS_AT_ONCE, ENDS_AT_ONCE = 2, 8


class StreamingModel:
    def __init__(self, settings: ModelSettings, endpoint: Endpoint, wire: Wire, context_tokens: int) -> None:
        self._settings, self._endpoint, self._wire = settings, endpoint, wire
        self.context_tokens = context_tokens
        self._silence = settings.llm_timeout_seconds
        self._pace = AsyncLimiter(1, 60 / settings.llm_rpm) if settings.llm_rpm else None
        self._starting, self._ending = asyncio.Semaphore(STARTS_AT_ONCE), asyncio.Semaphore(ENDS_AT_ONCE)
        self._source = f"{settings.llm_provider}/{endpoint.model}"
        self._repairs = Repairs(self._source, quirks_of(settings.llm_provider, endpoint.url, endpoint.model))
        if not settings.llm_prompt_caching:
            self._repairs.learn({"cache_marks": False})
        elif "llm_prompt_caching" in settings.model_fields_set and not self._repairs.quirks.cache_marks:
            log.warning("LLM_PROMPT_CACHING has no effect on %s: only Claude needs to be told to cache.", self._source)
        self._connecting: asyncio.Task[SdkClient] | None = None

    async def start(self) -> None:
        self._connection()

    async def close(self) -> None:
        if connecting := self._connecting:
            self._connecting = None
            await (await connecting).client.close()

    async def respond(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        # Building a request is a turn's costliest moment. In a burst, streams get the loop between one and the next.
        async with self._starting:
            await asyncio.sleep(0)
        spent: list[Usage] = []
        try:
            reply = await self._respond(request, on_text, spent)
            # Replies that began together end together, and each is then checked, saved and sent.
            async with self._ending:
                await asyncio.sleep(0)
        except BaseException as error:
            vars(error)["usage"] = sum(spent, Usage())
            raise
        return ModelReply(reply.message, sum(spent, Usage()), reply.unseen)

    async def _respond(self, request: ModelRequest, on_text: Callable[[str], None], spent: list[Usage]) -> ModelReply:
        attempt: WireRequest | None = None
        failures, repairs, waited = 0, 0, 0.0
        while True:
            reader = None
            try:
                await self._wait_until_ready()
                attempt = attempt or self._first_attempt(request)
                reader = self._wire.reader(attempt, on_text)
                await self._send(attempt, reader, spent)
                return self._reply(attempt, reader)
            except Fault as fault:
                spoke = bool(reader and reader.text)
                if attempt and reader and spoke and fault.is_fumble:
                    reader.calls.clear()
                    reader.fumbled()
                    return self._reply(attempt, reader)
                if attempt and not spoke and repairs < MAX_REPAIRS and (mended := self._repairs.mend(attempt, fault)):
                    attempt, repairs = mended, repairs + 1
                else:
                    failures += 1
                    waited += await self._back_off(fault, failures, waited, spoke)

    def _first_attempt(self, request: ModelRequest) -> WireRequest:
        quirks = self._repairs.quirks
        limit = self._settings.llm_max_output_tokens or quirks.output_tokens
        return WireRequest(request, quirks, self._natives(request.messages), limit, self._repairs.unseen(request))

    async def _back_off(self, fault: Fault, failures: int, waited: float, spoke: bool) -> float:
        """Wait before the next attempt, or raise if there is to be none."""
        said = fault.text.replace(self._endpoint.key, "[key]")[:MAX_LOGGED_CHARS]
        log.warning("%s failed on attempt %d (%d): %r", self._source, failures, fault.status, said)
        wait, most = fault.retry_after, ATTEMPTS
        if wait is None:
            wait = min(FIRST_BACKOFF_SECONDS * 2 ** (failures - 1), MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1.25)
            most = BUSY_ATTEMPTS if fault.is_busy else ATTEMPTS
        if spoke or not fault.is_transient or failures >= most or waited + wait > MAX_WAIT_SECONDS:
            error = fault.as_error(self._endpoint.key_variable, self._endpoint.url_variable)
            error.transient = fault.is_transient
            if said:
                error.add_note(said)
            raise error from None
        await asyncio.sleep(wait)
        return wait

    def _natives(self, messages: Sequence[Message]) -> list[Json]:
        """For each message, what this same model asked to have replayed."""
        natives: list[Json] = [None] * len(messages)
        for place in reversed(range(len(messages))):
            message = messages[place]
            native = message.native if isinstance(message, AssistantMessage) else None
            if isinstance(native, dict) and native.get("source") == self._source:
                natives[place] = native["data"]
                # This reply was made with the earlier reasoning left out, so that must stay out.
                if native.get("afresh"):
                    break
        return natives

    def _reply(self, attempt: WireRequest, reader: Reader) -> ModelReply:
        self._repairs.learn(shown := reader.finish())
        if shown.get("starts_in_thought") and not attempt.quirks.starts_in_thought and reader.text:
            # What was said began with reasoning. Asked again, the model is known to do so.
            leaked = ModelError("The model's reasoning ran into its answer. Try again.")
            leaked.transient = True
            raise leaked
        self._repairs.succeeded(attempt)
        calls = reader.finished_calls()
        if any(call.fault == FUMBLED for call in calls) and _fumbles(attempt.request.messages) >= MAX_FUMBLES:
            raise unreadable_calls()
        data = reader.native(calls)
        native = {"source": self._source, "data": data, "afresh": attempt.afresh} if data or attempt.afresh else None
        return ModelReply(AssistantMessage("".join(reader.text), calls, native), unseen=attempt.unseen)

    def _encode(self, attempt: WireRequest) -> bytes:
        body = {"model": self._endpoint.model, "stream": True, **self._wire.body(attempt)}
        if self._settings.llm_temperature is not None and attempt.quirks.temperature:
            body["temperature"] = self._settings.llm_temperature
        try:
            # A copy, because orjson's result keeps its spare room, and this is held for the whole reply.
            return bytes(memoryview(orjson.dumps(body)))
        except orjson.JSONEncodeError as error:
            raise ModelError(f"The conversation cannot be sent to the model: {error}.") from None

    def _connection(self) -> asyncio.Task[SdkClient]:
        if self._connecting is None:
            self._connecting = asyncio.create_task(connect(self._endpoint))
        return self._connecting

    async def _connected(self) -> SdkClient:
        connecting = self._connection()
        return connecting.result() if connecting.done() else await asyncio.shield(connecting)

    async def _prepare(self) -> None:
        """Before each attempt, wait until a local server is ready, and learn what it can take."""

    def _admit(self, body: bytes) -> None:
        """Raise if the server would mishandle this request without saying so."""

    async def _wait_until_ready(self) -> None:
        await self._connected()
        try:
            async with asyncio.timeout(self._silence):
                await self._prepare()
        except TimeoutError:
            raise ModelTimeout("The local model is still loading. Try again shortly.") from None

    async def _send(self, attempt: WireRequest, reader: Reader, spent: list[Usage]) -> None:
        self._admit(body := self._encode(attempt))
        await self._take_turn()
        try:
            await self._exchange(body, reader)
        except asyncio.CancelledError, ModelTimeout:
            # The provider has the prompt, and charges for it.
            reader.began = True
            raise
        finally:
            if reader.began:
                spent.append(_usage(reader, body, bool(attempt.request.media)))
        if reader.failure:
            raise reader.failure
        if not reader.complete:
            raise Fault.cut("The stream ended before its final event.")

    async def _exchange(self, body: bytes, reader: Reader) -> None:
        connection = await self._connected()
        try:
            async with asyncio.timeout(self._silence) as silence:
                response = await connection.request(self._wire.path, body, stream=True)
                try:
                    await self._read(response, reader, silence)
                finally:
                    await response.aclose()
        except TimeoutError:
            if not reader.complete:
                silent = ModelTimeout(f"The model was silent for {self._silence:g} s (LLM_TIMEOUT_SECONDS).")
                silent.transient = True
                raise silent from None
        except connection.read_errors as error:
            if not reader.complete:
                raise Fault.cut(repr(error)) from None

    async def _take_turn(self) -> None:
        if self._pace is None:
            return
        try:
            async with asyncio.timeout(self._silence + self._pace.time_period):
                await self._pace.acquire()
        except TimeoutError:
            raise ModelTimeout("Too many requests are waiting for the model (LLM_RPM). Try again shortly.") from None

    async def _read(self, response: Response, reader: Reader, silence: asyncio.Timeout) -> None:
        if response.headers.get("content-type", "").startswith(("application/json", "text/html")):
            raise Fault.of_unstreamed(await response.aread())
        lines, size, loop = DataLines(), 0, asyncio.get_running_loop()
        # Moving the timer costs more than reading a token, so it moves only now and then.
        slack, moved = self._silence / 50, loop.time()
        silence.reschedule(loop.time() + self._silence + slack)
        # The decoding layer is skipped when it has nothing to do.
        source: Any = response.aiter_bytes() if "content-encoding" in response.headers else response.stream
        async with aclosing(aiter(source)) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > MAX_STREAM_BYTES:
                    raise ModelCutOff("The model's reply did not end, and was stopped.")
                if _feed(reader, lines.feed(chunk)) and (now := loop.time()) > moved + slack:
                    moved = now
                    silence.reschedule(now + self._silence + slack)
        _feed(reader, lines.feed(b"\n"))


def _usage(reader: Reader, body: bytes, has_files: bool) -> Usage:
    """As reported. What was not, because the server never does or the stream broke off, is estimated."""
    usage = reader.usage
    if usage.input_tokens and reader.complete:
        return usage
    written = "".join([*reader.text, *(piece for call in reader.calls for piece in call.arguments)])
    output = max(usage.output_tokens, -(-len(written.encode(errors="replace")) // BYTES_PER_TOKEN))
    prompt = usage.input_tokens or (likely_tokens(body) if has_files else len(body) // BYTES_PER_TOKEN)
    return Usage(prompt, output, usage.cache_read_tokens, usage.cache_write_tokens)


def _fumbles(messages: Sequence[Message]) -> int:
    """How many of the latest steps in a row were calls that could not be read."""
    steps = (message for message in reversed(messages) if not isinstance(message, ToolResults))
    fumbled = takewhile(lambda m: isinstance(m, AssistantMessage) and any(c.fault == FUMBLED for c in m.calls), steps)
    return len(list(fumbled))


def _feed(reader: Reader, payloads: list[bytes]) -> bool:
    """Whether the model made progress. A keep-alive shows only that the connection is open."""
    progress = False
    for payload in payloads:
        if payload == b"[DONE]":
            reader.read_done()
            continue
        try:
            event = orjson.loads(payload)
            progress = progress or event.get("type") not in ("ping", "keepalive")
            reader.read(event)
            reader.began = True
        except (orjson.JSONDecodeError, LookupError, TypeError, AttributeError) as error:
            raise Fault.cut(f"An event could not be read: {error!r}") from None
    return progress
