"""Keep a local model server running for as long as the daemon runs."""

import asyncio
import logging
import os
import re
import signal
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT

from davepi_agent.core.errors import ModelError
from davepi_agent.core.settings import inherited

from .watchdog import GRACE_SECONDS

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
PROGRESS_SECONDS = 5
FIRST_RESTART_SECONDS, MAX_RESTART_SECONDS = 0.2, 60
# What a server needs to find its libraries, its devices, its cache and the model hub.
_PASSED = re.compile(
    r"PATH|HOME|USER|LANG|TMPDIR|TEMP|SYSTEMROOT|USERPROFILE|(LOCAL)?APPDATA|(DY)?LD_LIBRARY_PATH|SSL_CERT_(FILE|DIR)"
    r"|(HTTPS?|NO)_PROXY|HF_(HOME|ENDPOINT|HUB_CACHE)|LLAMA_CACHE|XDG_\w+_HOME|(CUDA|HIP|HSA|GGML|VK|OMP)_\w+",
    re.IGNORECASE,
)


class Supervisor:
    def __init__(self, command: Sequence[str], is_ready: Callable[[], Awaitable[bool]]) -> None:
        self._command, self._is_ready = command, is_ready
        self._name = Path(command[0]).name
        self._output: deque[bytes] = deque(maxlen=16)
        self._running = False
        # Set while the server is ready, and while it rests after a failed start.
        self._settled = asyncio.Event()
        self._task = asyncio.create_task(self._keep_running())

    async def ready(self) -> None:
        await self._settled.wait()
        if not self._running:
            raise ModelError(f"{self._name} stopped before it was ready. The agent's log says why.")

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _keep_running(self) -> None:
        pause = FIRST_RESTART_SECONDS
        while True:
            began = time.monotonic()
            self._settled.clear()
            try:
                await self._run_once()
            except OSError as error:
                self._output.append(str(error).encode())
            if self._running:
                self._settled.clear()
            else:
                self._settled.set()
            self._running = False
            if time.monotonic() - began > MAX_RESTART_SECONDS:
                pause = FIRST_RESTART_SECONDS
            log.error("%s stopped, and starts again in %g s. It said:\n%s", self._name, pause, self._last_lines(8))
            await asyncio.sleep(pause)
            pause = min(pause * 2, MAX_RESTART_SECONDS)

    async def _run_once(self) -> None:
        self._output.clear()
        watchdog = (sys.executable, "-IS", str(Path(__file__).with_name("watchdog.py")))
        env = inherited(_PASSED)
        process = await asyncio.create_subprocess_exec(
            *watchdog, *self._command, stdin=PIPE, stdout=PIPE, stderr=STDOUT, env=env, start_new_session=True
        )
        assert process.stdin and process.stdout
        reading, probing = asyncio.create_task(self._read(process.stdout)), asyncio.create_task(self._await_ready())
        try:
            await asyncio.shield(reading)
        finally:
            probing.cancel()
            process.stdin.close()
            await asyncio.wait([reading], timeout=GRACE_SECONDS + 2)
            # Only if the watchdog itself was killed.
            if not reading.done() and sys.platform != "win32":
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            await process.wait()

    async def _read(self, output: asyncio.StreamReader) -> None:
        while chunk := await output.read(4096):
            self._output.append(chunk)

    async def _await_ready(self) -> None:
        began = reported = time.monotonic()
        log.info("Starting %s.", self._name)
        while not await self._is_ready():
            await asyncio.sleep(POLL_SECONDS)
            if time.monotonic() > reported + PROGRESS_SECONDS:
                reported = time.monotonic()
                log.info("%s is still loading after %.0f s: %s", self._name, reported - began, self._last_lines(1))
        log.info("%s is ready after %.1f s.", self._name, time.monotonic() - began)
        self._running = True
        self._settled.set()

    def _last_lines(self, count: int) -> str:
        return "\n".join(b"".join(self._output).decode(errors="replace").strip().splitlines()[-count:])
