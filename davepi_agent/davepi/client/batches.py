"""JSON-RPC to dAvePi's stateless /mcp. A POST costs the backend the same whatever it holds, so requests that one
credential makes at the same moment travel together."""

import asyncio
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import orjson

from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import AgentError, BackendError, BackendUnauthorized, ToolError
from davepi_agent.core.storage.codec import Json, JsonObject, encode

from .http import Credential, Http, HttpResponse

BODY_LIMIT = 102_400
# The replies to a batch arrive as one body, which is parsed in one go.
BATCH_LIMIT = 25


class Forbidden(BackendUnauthorized):
    """A 403. dAvePi calls a bad token 401, so this says nothing against the token: it may be a proxy's."""


@dataclass(slots=True)
class _Queued:
    id: int
    body: bytes
    reply: asyncio.Future[JsonObject]


class Batches:
    def __init__(self, http: Http, path: str) -> None:
        self._http, self._path = http, path
        self._ids = itertools.count(1)
        self._waiting: dict[Credential, list[_Queued]] = {}
        self._tasks = Tasks()

    async def request(self, credential: Credential, method: str, params: Json) -> JsonObject:
        number = next(self._ids)
        body = encode({"jsonrpc": "2.0", "id": number, "method": method, "params": params or {}})
        if len(body) > BODY_LIMIT:
            raise ToolError(
                f"The request has {len(body):,} bytes, and the backend takes {BODY_LIMIT:,}. Nothing was sent."
            )
        request = _Queued(number, body, asyncio.get_running_loop().create_future())
        if credential not in self._waiting:
            self._tasks.spawn(self._flush(credential))
        self._waiting.setdefault(credential, []).append(request)
        return await request.reply

    async def close(self) -> None:
        await self._tasks.close()

    async def _flush(self, credential: Credential) -> None:
        # Sibling tasks get here within a few passes of the event loop, however deeply they are nested.
        for _ in range(3):
            await asyncio.sleep(0)
        for batch in _packed(self._waiting.pop(credential)):
            self._tasks.spawn(self._post(credential, batch))

    async def _post(self, credential: Credential, batch: list[_Queued]) -> None:
        # A call that was stopped before it left must not run.
        waiting = {request.id: request for request in batch if not request.reply.done()}
        if not waiting:
            return
        bodies = [request.body for request in waiting.values()]
        failure: AgentError = BackendError("The data backend's reply was incomplete.")
        try:
            body = bodies[0] if len(bodies) == 1 else b"[%b]" % b",".join(bodies)
            for message in _messages(await self._http.request("POST", self._path, credential, body)):
                if (request := waiting.get(message.get("id", 0))) and not request.reply.done():
                    _settle(request, message)
        except AgentError as error:
            failure = error
        finally:
            for request in waiting.values():
                if not request.reply.done():
                    request.reply.set_exception(type(failure)(*failure.args))


def _packed(requests: list[_Queued]) -> Iterator[list[_Queued]]:
    batch: list[_Queued] = []
    size = 1
    for request in requests:
        if batch and (len(batch) == BATCH_LIMIT or size + len(request.body) + 1 > BODY_LIMIT):
            yield batch
            batch, size = [], 1
        batch.append(request)
        size += len(request.body) + 1
    yield batch


def check_status(reply: HttpResponse) -> None:
    if reply.status == 403:
        raise Forbidden("The data backend, or a proxy before it, refused the agent (HTTP 403).")
    if reply.status == 401:
        raise BackendUnauthorized(
            "The data backend refused the agent's credential. It may have expired or been revoked."
        )
    if reply.status == 413:
        raise ToolError("The backend refused the request as too large. Nothing was changed.")
    if reply.status != 200:
        raise reply.failure


def _messages(reply: HttpResponse) -> Iterator[JsonObject]:
    check_status(reply)
    # dAvePi writes each message as one `data:` line.
    for line in reply.body.split(b"\n"):
        if line.startswith(b"data:"):
            try:
                yield orjson.loads(line[5:])
            except orjson.JSONDecodeError:
                return


def _settle(request: _Queued, message: JsonObject) -> None:
    if "result" in message:
        request.reply.set_result(message["result"])
    else:
        request.reply.set_exception(ToolError(message.get("error", {}).get("message", "The backend refused the call.")))
