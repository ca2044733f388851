"""llama.cpp splits its window among its slots, so the server is asked how much one request may hold."""

import time
from contextlib import suppress

import orjson

from .failures import Fault
from .presets import usable_tokens
from .streaming import StreamingModel

# The server may have been restarted with other flags.
RECHECK_SECONDS = 60


class LlamaCppModel(StreamingModel):
    _checked_until = 0.0

    async def _prepare(self) -> None:
        if self._settings.llm_provider != "llamacpp" or time.monotonic() < self._checked_until:
            return
        try:
            reply = await (await self._connected()).request(self._endpoint.url.removesuffix("/v1") + "/props", None)
        except Fault as fault:
            if fault.is_transient:
                raise
        else:
            with suppress(orjson.JSONDecodeError, LookupError, TypeError):
                properties = orjson.loads(reply.content)
                if window := usable_tokens(properties["default_generation_settings"]["n_ctx"]):
                    self.context_tokens = min(window, self._settings.llm_context_tokens or window)
                self._repairs.learn({"images": bool(properties["modalities"]["vision"])})
        self._checked_until = time.monotonic() + RECHECK_SECONDS
