"""The daemon."""

import asyncio
import gc
import logging
import signal

from davepi_agent.app.application import App
from davepi_agent.app.environment import Environment

from .running import opened

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# By then the SDKs are loaded, and the collector need never look at their objects again.
WARM_SECONDS = 5
# After this many, a full collection is made at the next idle moment.
YOUNG_COLLECTIONS = 20


async def serve() -> None:
    async with opened(Environment(), daemon=True) as app:
        app.load_channels()
        stopping = await start(app)
        await stopping.wait()
        log.info(
            "Stopping. Running turns get %g seconds; signal again to quit now", app.settings.agent_shutdown_seconds
        )


async def start(app: App) -> asyncio.Event:
    """Start serving. The event is set by the first signal to stop; a second one ends the process."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()

    def on_signal(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stopping.set)

    for number in STOP_SIGNALS:
        signal.signal(number, on_signal)
    loop.call_later(WARM_SECONDS, _start_collecting, app)
    await app.start()
    return stopping


def _start_collecting(app: App) -> None:
    gc.freeze()
    gc.enable()
    _collect_while_idle(app)


def _collect_while_idle(app: App) -> None:
    """Left to itself, a full collection comes in the middle of a burst, when it takes longest and pauses the most."""
    if not app.agent.running and gc.get_count()[2] >= YOUNG_COLLECTIONS:
        gc.collect()
    asyncio.get_running_loop().call_later(1, _collect_while_idle, app)
