"""Ollama drops the start of a prompt that does not fit, and says nothing. So its window is checked first."""

import asyncio
import logging
import time
from contextlib import suppress

import orjson

from davepi_agent.core.errors import ContextOverflow

from .chat_completions import ChatWire
from .endpoint import Endpoint
from .failures import Fault
from .presets import usable_tokens
from .settings import ModelSettings
from .streaming import StreamingModel
from .tokens import most_tokens

log = logging.getLogger(__name__)

# The server may have been restarted with another window.
RECHECK_SECONDS = 60
# Behind a proxy that passes only /v1, there is nothing to learn.
UNKNOWN_RECHECK_SECONDS = 3600


class OllamaModel(StreamingModel):
    def __init__(self, settings: ModelSettings, endpoint: Endpoint, context_tokens: int) -> None:
        super().__init__(settings, endpoint, ChatWire(), context_tokens)
        self._window: int | None = None
        self._checked_until = 0.0
        self._checking = asyncio.Lock()

    async def _prepare(self) -> None:
        async with self._checking:
            if time.monotonic() >= self._checked_until:
                self._window = await self._loaded_window()
                self._checked_until = time.monotonic() + (RECHECK_SECONDS if self._window else UNKNOWN_RECHECK_SECONDS)
                if not self._window:
                    log.warning("Ollama did not report its window. Set LLM_CONTEXT_TOKENS to stay inside it.")
                await self._ask_about_images()

    def _admit(self, body: bytes) -> None:
        if self._window and (tokens := most_tokens(body)) > usable_tokens(self._window):
            self._checked_until = 0
            raise ContextOverflow(
                f"The prompt has about {tokens:,} tokens, too many for Ollama's window of {self._window:,}. "
                f"Restart Ollama with OLLAMA_CONTEXT_LENGTH={max(65_536, self._window * 2)}."
            )

    async def _ask_about_images(self) -> None:
        """Some versions drop an image that the model cannot see, and say nothing."""
        with suppress(Fault, orjson.JSONDecodeError, LookupError, TypeError):
            url, model = self._endpoint.url.removesuffix("/v1") + "/api/show", self._endpoint.model
            shown = await (await self._connected()).request(url, orjson.dumps({"model": model}))
            self._repairs.learn({"images": "vision" in orjson.loads(shown.content)["capabilities"]})

    async def _loaded_window(self) -> int | None:
        connection, model = await self._connected(), self._endpoint.model
        api = self._endpoint.url.removesuffix("/v1") + "/api"
        try:
            # Without a prompt this only loads the model, with the options that /v1 will use.
            await connection.request(f"{api}/generate", orjson.dumps({"model": model, "stream": False}))
            running = await connection.request(f"{api}/ps", None)
        except Fault as fault:
            if fault.is_transient or fault.status == 401 or fault.mentions(model.lower()):
                raise
            return None
        names = (model.lower(), f"{model.lower()}:latest")
        with suppress(orjson.JSONDecodeError, LookupError, TypeError, AttributeError):
            for loaded in orjson.loads(running.content)["models"]:
                if loaded["name"].lower() in names:
                    return int(loaded["context_length"])
        return None
