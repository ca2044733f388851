"""POST /files: a file that a later message names by its id."""

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError

from davepi_agent.core.conversations import Uploads
from davepi_agent.core.errors import InvalidRequest
from davepi_agent.core.requests import MAX_FILE_BYTES

from ..auth import Auth
from ..responses import Refusal, json_reply

# What a form adds around its file.
FORM_BYTES = 2**16
CHUNK_BYTES = 2**18
EXPECTED = "body: it must be multipart/form-data, with the file in a field named file"
TOO_LARGE = f"The file is larger than {MAX_FILE_BYTES // 2**20} MB, the most that a file may be."


class FileRoutes:
    def __init__(self, uploads: Uploads, auth: Auth) -> None:
        self._uploads, self._auth = uploads, auth

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/files", self._upload)]

    async def _upload(self, request: web.Request) -> web.Response:
        self._uploads.require_allowed(caller := await self._auth.caller(request))
        await self._auth.count_message(request, caller)
        if (request.content_length or 0) > MAX_FILE_BYTES + FORM_BYTES:
            raise Refusal("PAYLOAD_TOO_LARGE", TOO_LARGE)
        if request.content_type != "multipart/form-data":
            raise InvalidRequest(EXPECTED)
        try:
            name, data = await _file_in(request)
        except ValueError, HttpProcessingError:
            raise InvalidRequest(EXPECTED) from None
        await self._auth.count_upload(request, caller, len(data))
        return json_reply({"fileId": await self._uploads.upload(caller, name, data)})


async def _file_in(request: web.Request) -> tuple[str, bytes]:
    found, room = list[tuple[str, bytes]](), MAX_FILE_BYTES + FORM_BYTES
    async for part in await request.multipart():
        if not isinstance(part, BodyPartReader):
            raise InvalidRequest(EXPECTED)
        data = bytearray()
        while chunk := await part.read_chunk(CHUNK_BYTES):
            data += chunk
            if len(data) > MAX_FILE_BYTES or (room := room - len(chunk)) < 0:
                raise Refusal("PAYLOAD_TOO_LARGE", TOO_LARGE)
        if part.name == "file":
            found.append(((part.filename or "file").encode(errors="replace").decode(), bytes(data)))
    if len(found) != 1:
        raise InvalidRequest("file: send one in each request" if found else EXPECTED)
    return found[0]
