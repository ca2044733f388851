"""Speech to text, by any service that speaks OpenAI's `/audio/transcriptions`."""

import logging

import aiohttp
import filetype

from davepi_agent.core.network import proxy_for

from .contents import Unreadable
from .settings import FileSettings

log = logging.getLogger(__name__)

TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10)
FORMATS = ("flac", "m4a", "mp3", "mp4", "ogg", "wav", "webm")
NOT_SET_UP = "Voice notes are not set up here. Please type your message."
FAILED = "The transcription service failed. Try again, or type your message."


def is_audio(data: bytes) -> bool:
    return bool(filetype.is_audio(data[:8192])) and b"\0" in data[:8192] and not data.startswith(b"\xff\xfe")


async def transcribe(settings: FileSettings, data: bytes) -> str:
    if not settings.transcription_url:
        raise Unreadable(NOT_SET_UP)
    # Services go by the name's ending, and the platforms' own, such as .oga, are refused.
    sniffed = filetype.guess(data[:8192])
    if sniffed is None or sniffed.extension not in FORMATS:
        raise Unreadable("This kind of audio cannot be transcribed. Send it as MP3, M4A, OGG or WAV.")
    form = aiohttp.FormData({"model": settings.transcription_model, "response_format": "json"})
    form.add_field("file", data, filename=f"audio.{sniffed.extension}", content_type=sniffed.mime)
    url, secret = f"{settings.transcription_url}/audio/transcriptions", settings.transcription_api_key
    headers = {"Authorization": f"Bearer {secret.get_secret_value()}"} if secret else {}
    try:
        async with (
            aiohttp.ClientSession(timeout=TIMEOUT, proxy=proxy_for(url)) as session,
            # A redirect would take the audio to a service that the operator did not choose.
            session.post(url, data=form, headers=headers, allow_redirects=False) as response,
        ):
            if response.status != 200:
                log.warning("TRANSCRIPTION_URL answered HTTP %s. Check its key and model.", response.status)
                raise Unreadable(FAILED)
            heard: str = (await response.json(content_type=None))["text"].strip()
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError, AttributeError) as error:
        log.warning("TRANSCRIPTION_URL gave no transcript (%s)", type(error).__name__)
        raise Unreadable(FAILED) from None
    if not heard:
        raise Unreadable("I heard no words in it.")
    return heard
