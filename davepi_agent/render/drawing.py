"""Charts as pictures. The renderer is large and holds the interpreter while it draws, so it has its own process."""

import asyncio
import contextlib
import logging
import sys
from asyncio.subprocess import PIPE, Process
from pathlib import Path
from urllib.parse import quote

from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import AgentError
from davepi_agent.core.storage.codec import compact, encode
from davepi_agent.core.visuals import Chart

from .charts import chart_js, vega_lite

log = logging.getLogger(__name__)

WORKER = Path(__file__).with_name("drawing_worker.py")
# Includes the wait for other charts, so the queue cannot grow without bound.
DRAW_SECONDS = 30
IDLE_SECONDS = 300
# Slack's limit for an image URL.
MAX_URL_LENGTH = 3000


class ChartImages:
    def __init__(self, quickchart_url: str | None = None) -> None:
        self._quickchart_url = quickchart_url
        self._worker: Process | None = None
        self._turn = asyncio.Lock()
        self._tasks = Tasks()
        self._retiring: asyncio.Task[None] | None = None

    def url(self, chart: Chart) -> str | None:
        """None also for a chart that is too large for a URL, which `png` can still draw."""
        if not self._quickchart_url:
            return None
        url = f"{self._quickchart_url}/chart?version=4&w=720&h=420&bkg=white&c={quote(compact(chart_js(chart)))}"
        return url if len(url) <= MAX_URL_LENGTH else None

    async def png(self, chart: Chart) -> bytes:
        try:
            async with asyncio.timeout(DRAW_SECONDS), self._turn:
                return await self._draw(encode(vega_lite(chart)))
        except (OSError, EOFError, RuntimeError) as error:
            log.warning("A chart could not be drawn (%s)", type(error).__name__)
            raise AgentError("The chart could not be drawn.") from None

    async def close(self) -> None:
        await self._tasks.close()
        await self._stop()

    async def _draw(self, spec: bytes) -> bytes:
        if self._retiring:
            self._retiring.cancel()
        if self._worker is None or self._worker.returncode is not None:
            self._worker = await asyncio.create_subprocess_exec(sys.executable, "-P", WORKER, stdin=PIPE, stdout=PIPE)
        assert self._worker.stdin and self._worker.stdout
        try:
            self._worker.stdin.write(spec + b"\n")
            length = int.from_bytes(await self._worker.stdout.readexactly(4))
            png = await self._worker.stdout.readexactly(length)
        except BaseException:
            # A reply left unread would be taken for the next caller's chart.
            await self._stop()
            raise
        self._retiring = self._tasks.spawn(self._retire())
        if not png:
            log.warning("A chart has text in a script that no installed font covers. Install the Noto fonts.")
            raise AgentError("The chart could not be drawn, for lack of a font.")
        return png

    async def _retire(self) -> None:
        await asyncio.sleep(IDLE_SECONDS)
        await self._stop()

    async def _stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
            await worker.communicate()
