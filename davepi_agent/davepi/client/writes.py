"""The two ways to write a record. Only REST runs the backend's hooks, sends its events and obeys a key's scopes."""

import contextlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from davepi_agent.changes.records import WriteFailed
from davepi_agent.changes.sets import RecordEdit
from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import BackendError, BackendTimeout, RateLimited
from davepi_agent.core.storage.codec import Json, JsonObject, encode

from .backend import Backend, ToolRefused
from .http import HttpResponse
from .pacing import Pacer
from .rate_limits import rate_limited

_METHODS = {"create": "POST", "update": "PUT", "delete": "DELETE", "restore": "POST"}
MESSAGE_LENGTH = 500


@dataclass(frozen=True, slots=True)
class FileBody:
    name: str
    media_type: str
    data: bytes


@dataclass(frozen=True)
class Writes:
    backend: Backend
    api: Literal["rest", "mcp"]
    pacer: Pacer = field(default_factory=Pacer)

    async def record(self, caller: Caller, route: str, edit: RecordEdit, idempotency_key: str) -> str:
        """Returns the record's id."""
        try:
            if self.api == "mcp":
                args: JsonObject = {"id": edit.id} if edit.id else {"idempotencyKey": idempotency_key}
                saved = await self.tool(caller, edit.tool, args | ({"record": edit.values} if edit.values else {}))
            else:
                path = f"{route}/{quote(edit.id, safe='')}" if edit.verb != "create" else route
                path += "/restore" if edit.verb == "restore" else ""
                body = encode(edit.values) if edit.values else None
                headers = {} if edit.id else {"Idempotency-Key": idempotency_key}
                reply = await self._send(caller, _METHODS[edit.verb], path, body, headers)
                saved = None if edit.id else reply.json()
        except ToolRefused as refusal:
            if refusal.reason == "IDEMPOTENCY_IN_PROGRESS":
                raise RateLimited("The data backend is still at work on the first request.", 1) from None
            raise
        return edit.id or str(saved["_id"])

    async def file(self, caller: Caller, route: str, record_id: str, name: str, upload: FileBody | None) -> None:
        """Fill or empty a file field over REST."""
        path = f"{route}/{quote(record_id, safe='')}/{quote(name, safe='')}"
        if upload is None:
            await self._send(caller, "DELETE", path, None, {})
            return
        boundary = secrets.token_hex(16)
        head = (
            f'--{boundary}\r\nContent-Disposition: form-data; name="file"; '
            f"filename*=UTF-8''{quote(upload.name, safe='')}\r\n"
            f"Content-Type: {quote(upload.media_type, safe='/+')}\r\n\r\n"
        )
        body = b"%b%b\r\n--%b--\r\n" % (head.encode(), upload.data, boundary.encode())
        await self._send(caller, "POST", path, body, {"Content-Type": f"multipart/form-data; boundary={boundary}"})

    async def tool(self, caller: Caller, name: str, args: JsonObject) -> Json:
        try:
            return await self.backend.call(caller, name, args)
        except ToolRefused as refusal:
            if refusal.unexplained:
                raise WriteFailed("The data backend failed in the middle of a change.") from None
            raise

    async def _send(
        self, caller: Caller, method: str, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> HttpResponse:
        self.pacer.sending()
        reply = await self.backend.send(caller, method, path, body, headers)
        self.pacer.note(reply)
        if reply.status < 300:
            return reply
        if reply.status == 429:
            raise rate_limited(reply)
        if reply.status < 500:
            raise _refusal(reply)
        # Any other status is a proxy's, which cannot know whether the backend is still at work.
        kind = {500: WriteFailed, 504: BackendTimeout}.get(reply.status, BackendError)
        raise kind(str(reply.failure))


def _refusal(reply: HttpResponse) -> ToolRefused:
    with contextlib.suppress(BackendError, KeyError, TypeError):
        error = reply.json()["error"]
        return ToolRefused(" ".join(str(error["message"]).split())[:MESSAGE_LENGTH], error["code"])
    return ToolRefused(f"The data backend, or a proxy before it, refused the request (HTTP {reply.status}).")
