"""Speech to text, by any service that speaks OpenAI's `/audio/transcriptions`."""

import io
import logging
import wave

import aiohttp
import filetype

from davepi_agent.core.channel import Check
from davepi_agent.core.errors import Unavailable
from davepi_agent.core.network import proxy_for, why_unreachable

from .contents import Unreadable
from .settings import FileSettings

log = logging.getLogger(__name__)

TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10)
FORMATS = ("flac", "m4a", "mp3", "mp4", "ogg", "wav", "webm")
NOT_SET_UP = "Voice notes are not set up here. Please type your message."
FAILED = "The transcription service failed. Try again, or type your message."


def is_audio(name: str, data: bytes) -> bool:
    # These hold video as well, so only the name tells.
    if filetype.guess_extension(data[:8192]) in ("mp4", "webm"):
        return name.lower().endswith((".m4a", ".weba", ".webm"))
    return bool(filetype.is_audio(data[:8192])) and b"\0" in data[:8192] and not data.startswith(b"\xff\xfe")


async def transcribe(settings: FileSettings, data: bytes) -> str:
    if not settings.transcription_url:
        raise Unreadable(NOT_SET_UP)
    # Services go by the name's ending, and the platforms' own, such as .oga, are refused.
    sniffed = filetype.guess(data[:8192])
    if sniffed is None or sniffed.extension not in FORMATS:
        raise Unreadable("This kind of audio cannot be transcribed. Send it as MP3, M4A, OGG or WAV.")
    try:
        heard = await _ask(settings, data, sniffed.extension, sniffed.mime)
    except Unavailable as error:
        log.warning("%s", error)
        raise Unreadable(FAILED) from None
    if not heard:
        raise Unreadable("I heard no words in it.")
    return heard


async def check_transcription(settings: FileSettings) -> list[Check]:
    with wave.open(silence := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(32_000))
    await _ask(settings, silence.getvalue(), "wav", "audio/wav")
    return [Check("Voice notes", True, f"{settings.transcription_model} takes a recording")]


async def _ask(settings: FileSettings, data: bytes, extension: str, media_type: str) -> str:
    """Raises `Unavailable`, with the cause for the operator."""
    form = aiohttp.FormData({"model": settings.transcription_model, "response_format": "json"})
    form.add_field("file", data, filename=f"audio.{extension}", content_type=media_type)
    url, secret = f"{settings.transcription_url}/audio/transcriptions", settings.transcription_api_key
    headers = {"Authorization": f"Bearer {secret.get_secret_value()}"} if secret else {}
    try:
        async with (
            aiohttp.ClientSession(timeout=TIMEOUT, proxy=proxy_for(url)) as session,
            # A redirect would take the audio to a service that the operator did not choose.
            session.post(url, data=form, headers=headers, allow_redirects=False) as response,
        ):
            if response.status != 200:
                fix = "Check it, TRANSCRIPTION_API_KEY and TRANSCRIPTION_MODEL."
                raise Unavailable(f"TRANSCRIPTION_URL answered HTTP {response.status}. {fix}")
            return str((await response.json(content_type=None))["text"].strip())
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Unavailable(
            f"TRANSCRIPTION_URL is out of reach: {why_unreachable(error) or type(error).__name__}"
        ) from None
    except ValueError, LookupError, TypeError, AttributeError:
        raise Unavailable("TRANSCRIPTION_URL answered with something other than a transcript.") from None
