"""A server of its own for one platform's webhook, so that exposing it exposes nothing else."""

from collections.abc import Sequence

from aiohttp import web

from .listening import listen

MAX_BODY_BYTES = 4_000_000
SHUTDOWN_SECONDS = 3


class Webhook:
    def __init__(self, routes: Sequence[web.RouteDef]) -> None:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.add_routes(routes)
        self._runner = web.AppRunner(app, shutdown_timeout=SHUTDOWN_SECONDS)
        self._path = routes[0].path
        self.url = ""

    async def listen(self, channel: str, host: str, port: int) -> None:
        stem = channel.upper()
        await listen(self._runner, host, port, f"{stem}_PORT or {stem}_HOST")
        self.url = f"http://{host}:{self._runner.addresses[0][1]}{self._path}"

    async def close(self) -> None:
        await self._runner.cleanup()
