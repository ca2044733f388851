"""One model request from end to end, for every provider: pacing, retries, silence and replay."""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import orjson
from aiolimiter import AsyncLimiter

from davepi_agent.core.codec import Json
from davepi_agent.core.errors import ModelCutOff, ModelError, ModelTimeout
from davepi_agent.core.messages import AssistantMessage, Message
from davepi_agent.core.model import ModelReply, ModelRequest

from .endpoint import Endpoint, SdkClient, connect
from .failures import Fault
from .settings import ModelSettings
from .sse import DataLines
from .wire import Reader, Wire

if TYPE_CHECKING:
    from httpx2 import Response

log = logging.getLogger(__name__)

ATTEMPTS = 4
FIRST_BACKOFF_SECONDS = 0.4
# All the waits between the attempts of one request.
MAX_WAIT_SECONDS = 60
MAX_STREAM_BYTES = 64 * 2**20
MAX_LOGGED_CHARS = 500
STARTS_AT_ONCE = 2


class StreamingModel:
    def __init__(self, settings: ModelSettings, endpoint: Endpoint, wire: Wire, context_tokens: int) -> None:
        self._endpoint, self._wire = endpoint, wire
        self.context_tokens = context_tokens
        self._silence = settings.llm_timeout_seconds
        self._temperature = settings.llm_temperature
        self._pace = AsyncLimiter(1, 60 / settings.llm_rpm) if settings.llm_rpm else None
        self._starting = asyncio.Semaphore(STARTS_AT_ONCE)
        self._source = f"{settings.llm_provider}/{endpoint.model}"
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
        natives = self._natives(request.messages)
        afresh, attempt, waited = False, 0, 0.0
        while True:
            reader = self._wire.reader(on_text)
            temperature = self._temperature
            try:
                await self._send(self._encode(request, natives), reader)
                return self._reply(reader, request.messages, afresh)
            except Fault as fault:
                # Two refusals are mended by leaving something out. Each can happen only once.
                if fault.is_stale_reasoning and any(natives) and not reader.text:
                    natives, afresh = [None] * len(natives), True
                elif (
                    fault.status == 400
                    and temperature is not None
                    and fault.mentions("temperature")
                    and not reader.text
                ):
                    log.warning("%s takes no temperature, so LLM_TEMPERATURE is left out.", self._source)
                    self._temperature = None
                else:
                    attempt += 1
                    waited += await self._back_off(fault, attempt, waited, spoke=bool(reader.text))

    async def _back_off(self, fault: Fault, attempt: int, waited: float, spoke: bool) -> float:
        """Wait before the next attempt, or raise if there is to be none."""
        said = fault.text.replace(self._endpoint.key, "[key]")[:MAX_LOGGED_CHARS]
        log.warning("%s failed on attempt %d (%d): %r", self._source, attempt, fault.status, said)
        wait = fault.retry_after
        if wait is None:
            wait = FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1) * random.uniform(0.75, 1.25)
        if spoke or not fault.is_transient or attempt == ATTEMPTS or waited + wait > MAX_WAIT_SECONDS:
            raise fault.as_error(self._endpoint.key_variable, self._endpoint.url_variable) from None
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

    def _reply(self, reader: Reader, history: Sequence[Message], afresh: bool) -> ModelReply:
        calls = reader.finished_calls(history)
        data = reader.native(calls)
        native = {"source": self._source, "data": data, "afresh": afresh} if data or afresh else None
        return ModelReply(AssistantMessage("".join(reader.text), calls, native), reader.usage)

    def _encode(self, request: ModelRequest, natives: Sequence[Json]) -> bytes:
        body = {"model": self._endpoint.model, "stream": True, **self._wire.body(request, natives)}
        if self._temperature is not None:
            body["temperature"] = self._temperature
        try:
            # A copy, because orjson's result keeps its spare room, and this is held for the whole reply.
            return bytes(memoryview(orjson.dumps(body)))
        except orjson.JSONEncodeError as error:
            raise ModelError(f"The conversation cannot be sent to the model: {error}.") from None

    def _connection(self) -> "asyncio.Task[SdkClient]":
        if self._connecting is None:
            self._connecting = asyncio.create_task(connect(self._endpoint))
        return self._connecting

    async def _connected(self) -> SdkClient:
        connecting = self._connection()
        return connecting.result() if connecting.done() else await asyncio.shield(connecting)

    async def _prepare(self, body: bytes) -> None:
        """Before each attempt, wait until a local server can take this request, or raise."""

    async def _send(self, body: bytes, reader: Reader) -> None:
        connection = await self._connected()
        try:
            async with asyncio.timeout(self._silence):
                await self._prepare(body)
        except TimeoutError:
            raise ModelTimeout("The local model is still loading. Try again shortly.") from None
        await self._take_turn()
        try:
            async with asyncio.timeout(self._silence) as silence:
                response = await connection.request(self._wire.path, body, stream=True)
                try:
                    await self._read(response, reader, silence)
                finally:
                    await response.aclose()
        except TimeoutError:
            if not reader.complete:
                raise ModelTimeout(f"The model was silent for {self._silence:g} s (LLM_TIMEOUT_SECONDS).") from None
        except connection.read_errors as error:
            if not reader.complete:
                raise Fault.cut(repr(error)) from None
        if not reader.complete:
            raise Fault.cut("The stream ended before its final event.")

    async def _take_turn(self) -> None:
        if self._pace is None:
            return
        try:
            async with asyncio.timeout(self._silence + self._pace.time_period):
                await self._pace.acquire()
        except TimeoutError:
            raise ModelTimeout("Too many requests are waiting for the model (LLM_RPM). Try again shortly.") from None

    async def _read(self, response: "Response", reader: Reader, silence: asyncio.Timeout) -> None:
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
        except (orjson.JSONDecodeError, LookupError, TypeError, AttributeError) as error:
            raise Fault.cut(f"An event could not be read: {error!r}") from None
    return progress
