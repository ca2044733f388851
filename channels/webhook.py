"""A server of its own for one platform's webhook, so that exposing it exposes nothing else."""

import contextlib
from collections.abc import Sequence

import aiohttp
from aiohttp import web

from davepi_agent.core.channel import Check
from davepi_agent.core.errors import ConfigError

from .listening import listen, local_url

MAX_BODY_BYTES = 4_000_000
SHUTDOWN_SECONDS = 3
SERVER = "davepi-agent"


class Webhook:
    def __init__(self, routes: Sequence[web.RouteDef]) -> None:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.add_routes(routes)
        app.on_response_prepare.append(_name_the_server)
        self._runner = web.AppRunner(app, shutdown_timeout=SHUTDOWN_SECONDS)
        self._path = routes[0].path
        self.url = ""

    async def listen(self, channel: str, host: str, port: int) -> None:
        stem = channel.upper()
        await listen(self._runner, host, port, f"{stem}_PORT or {stem}_HOST")
        self.url = f"http://{host}:{self._runner.addresses[0][1]}{self._path}"

    async def close(self) -> None:
        await self._runner.cleanup()


async def check_port(subject: str, channel: str, host: str, port: int, path: str) -> Check:
    """For `doctor`, which may run beside the agent that holds the port."""
    trial = Webhook([web.get(path, _unused)])
    try:
        await trial.listen(channel, host, port)
    except ConfigError as error:
        server = None
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with aiohttp.request("GET", local_url(host, port), timeout=aiohttp.ClientTimeout(3)) as reply:
                server = reply.headers.get("Server")
        if server != SERVER:
            return Check(subject, False, str(error))
    finally:
        await trial.close()
    return Check(subject, True, f"The platform must reach {path} on port {port}.")


async def _unused(request: web.Request) -> web.Response:
    raise web.HTTPServiceUnavailable


async def _name_the_server(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["Server"] = SERVER
