"""A model whose server the daemon starts and owns: llama.cpp's or QVAC's."""

import asyncio
import secrets
import shutil
import socket
import tempfile
from pathlib import Path

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.storage.codec import compact

from .chat_completions import ChatWire
from .endpoint import Endpoint
from .failures import Fault
from .llamacpp import LlamaCppModel
from .presets import LOCAL_CONTEXT_TOKENS, model_of, usable_tokens
from .processes.supervisor import Supervisor
from .settings import ModelSettings

PROBE_SECONDS = 5
# For each provider: its program, how to install that, and the path that answers 200 once the model is loaded.
PROGRAMS = {
    "llamacpp": ("llama-server", "`brew install llama.cpp` or `conda install -c conda-forge llama.cpp`", "/health"),
    "qvac": ("qvac", "`npm install -g @qvac/cli`", "/models"),
}


def is_managed(settings: ModelSettings) -> bool:
    if settings.llm_mode:
        return settings.llm_mode == "managed"
    return settings.llm_provider in PROGRAMS and not settings.llm_base_url


class ManagedModel(LlamaCppModel):
    def __init__(self, settings: ModelSettings) -> None:
        self._provider = settings.llm_provider
        if self._provider not in PROGRAMS or settings.llm_base_url:
            raise ConfigError("LLM_MODE=managed needs LLM_PROVIDER=llamacpp or qvac, and no LLM_BASE_URL.")
        model = model_of(settings)
        if model.endswith(".gguf") and self._provider == "llamacpp" and not Path(model).expanduser().is_file():
            raise ConfigError(f"LLM_MODEL: there is no file at {model}.")
        window = settings.llm_context_tokens or LOCAL_CONTEXT_TOKENS
        self._config = {"ctx_size": window, "reasoning_budget": 0, **(settings.llm_model_config or {})}
        if not isinstance(size := self._config["ctx_size"], int) or size < 1024:
            raise ConfigError("LLM_MODEL_CONFIG: ctx_size must be a whole number, 1024 or more.")
        name, install, self._ready_path = PROGRAMS[self._provider]
        if not (program := shutil.which(name)):
            raise ConfigError(f"{name} is not on the PATH. Install it with {install}, or set LLM_BASE_URL.")
        self._program, self._port = program, _free_port()
        # The key keeps other local users, and pages in a browser, away from the server.
        url, key = f"http://127.0.0.1:{self._port}/v1", secrets.token_hex(16)
        endpoint = Endpoint("openai", model, url, key, "the agent's log", "the agent's log")
        # Until the server says how large a slot is.
        slots = str(self._config.get("parallel", 1))
        size //= max(1, int(slots)) if slots.isdigit() and not self._config.get("kv_unified") else 1
        super().__init__(settings, endpoint, ChatWire(), min(window, usable_tokens(size)))
        self._server: tuple[Supervisor, tempfile.TemporaryDirectory[str]] | None = None

    async def start(self) -> None:
        self._supervisor()

    async def close(self) -> None:
        if server := self._server:
            self._server = None
            await server[0].close()
            server[1].cleanup()
        await super().close()

    async def _prepare(self) -> None:
        await self._supervisor().ready()
        await super()._prepare()

    def _supervisor(self) -> Supervisor:
        if self._server is None:
            folder = tempfile.TemporaryDirectory(prefix="davepi-agent-")
            self._server = Supervisor(self._command(Path(folder.name)), self._is_ready), folder
        return self._server[0]

    def _command(self, folder: Path) -> list[str]:
        (folder / "key").write_text(self._endpoint.key)
        model = self._endpoint.model
        address = ["--host", "127.0.0.1", "--port", str(self._port), "--api-key-file", str(folder / "key")]
        if self._provider == "qvac":
            entry = {"model": model, "default": True, "preload": True, "config": {"tools": True, **self._config}}
            (folder / "qvac.config.json").write_text(compact({"serve": {"models": {model: entry}}}), encoding="utf-8")
            return [self._program, "serve", "openai", "--config", str(folder / "qvac.config.json"), *address]
        path = Path(model).expanduser()
        command = [self._program, *(["--model", str(path)] if path.is_file() else ["--hf-repo", model]), "--jinja"]
        for name, value in self._config.items():
            flag = name.replace("_", "-")
            command += [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", str(value)]
        return command + address

    async def _is_ready(self) -> bool:
        connection = await self._connected()
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                await connection.request(self._ready_path, None)
        except Fault, TimeoutError:
            return False
        return True


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
