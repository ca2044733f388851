"""A speech-to-text service that refuses what OpenAI's refuses."""

import contextlib
from dataclasses import dataclass, field

from aiohttp import web

KEY = "sk-speech-0123456789"
MARKS = {"ogg": b"OggS", "wav": b"RIFF"}


@dataclass
class FakeTranscription:
    text: str = "How many deals are open?"
    status: int = 200
    recordings: list = field(default_factory=list)
    settings: dict = field(default_factory=dict)

    async def transcribe(self, request):
        if request.headers.get("Authorization") != f"Bearer {KEY}":
            raise web.HTTPUnauthorized
        form = await request.post()
        with form["file"].file as file:
            data = file.read()
        mark = MARKS.get(form["file"].filename.rpartition(".")[2])
        if not (mark and data.startswith(mark) and form["model"] and form["response_format"] == "json"):
            raise web.HTTPBadRequest
        self.recordings.append(data)
        return web.json_response({"text": self.text}, status=self.status)


@contextlib.asynccontextmanager
async def transcribing():
    fake, app = FakeTranscription(), web.Application()
    app.router.add_post("/v1/audio/transcriptions", fake.transcribe)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    fake.settings = {"transcription_url": url, "transcription_api_key": KEY}
    try:
        yield fake
    finally:
        await runner.cleanup()
