"""The listening socket, and the routes that say how the daemon is."""

import asyncio
import contextlib

import aiohttp
from aiohttp import web

from davepi_agent.core.callers import Sender
from davepi_agent.core.channel import Channel, Check, Health, Host
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import ConfigError, TurnActive, Unavailable
from davepi_agent.core.requests import ConversationRef
from davepi_agent.core.schedules import Place, Post, Postponed

from ..listening import close_port, listen, local_url
from .api.changes import ChangeRoutes
from .api.chat import ChatRoutes
from .api.downloads import DownloadRoutes
from .api.feedback import FeedbackRoutes
from .api.files import FileRoutes
from .api.history import HistoryRoutes
from .api.profile import ProfileRoutes
from .api.schedules import ScheduleRoutes
from .api.sessions import SessionRoutes
from .auth import Auth, public_id
from .other_clients import OtherClientRoutes
from .responses import MAX_BODY_BYTES, answer_errors, json_reply
from .settings import HttpSettings
from .web.pages import Pages
from .web.sign_in import SignInRoutes

# By the time of `stop` every turn has ended, so this is only for the last bytes to leave.
FLUSH_SECONDS = 2
# For people who have just signed out.
UNLINK_SECONDS = 8


class HttpChannel(Channel):
    def __init__(self, host: Host, settings: HttpSettings) -> None:
        # Where a browser on this machine finds it, once started.
        self.url = ""
        self._host, self._settings, self._auth = host, settings, Auth(host, settings)
        self._tasks = Tasks()
        pages, others = Pages(host, settings), OtherClientRoutes(host, self._auth, settings)
        self.application = web.Application(middlewares=[answer_errors], client_max_size=MAX_BODY_BYTES)
        self.application.on_response_prepare.append(self._auth.add_headers)
        self.application.on_shutdown.append(others.close)
        self.application.add_routes(
            [
                *ChatRoutes(host.agent, self._auth).routes(),
                *FileRoutes(host.agent.uploads, self._auth).routes(),
                *ChangeRoutes(host, self._auth).routes(),
                *FeedbackRoutes(host, self._auth).routes(),
                *HistoryRoutes(host, self._auth).routes(),
                *DownloadRoutes(host, self._auth).routes(),
                *ProfileRoutes(host, self._auth).routes(),
                *ScheduleRoutes(host, self._auth).routes(),
                *SessionRoutes(host, self._auth).routes(),
                *(SignInRoutes(host.linking, self._auth, pages, self._tasks).routes() if host.linking else ()),
                *others.routes(),
                *pages.routes(),
                web.get("/health", self._health),
                web.get("/ready", self._ready),
                web.get("/metrics", self._metrics),
                web.get("/me", self._me),
            ]
        )
        # Cancelling the handler is how a turn learns at once that its listener has gone.
        self._runner = web.AppRunner(self.application, handler_cancellation=True, shutdown_timeout=FLUSH_SECONDS)

    async def start(self) -> None:
        settings = self._settings
        variables = f"{'AGENT_HTTP_PORT' if settings.port is None else 'PORT'} or AGENT_HTTP_HOST"
        self.url = await listen(self._runner, settings.agent_http_host, settings.listen_port, variables)

    async def pause(self) -> None:
        # A balancer then turns to another replica. A lone daemon stays open, for its running turns' approvals.
        if self._host.store.shared:
            await close_port(self._runner)
            # A balancer cannot send again what it has just sent here, so those requests may still start their turns.
            await asyncio.sleep(0.25)

    async def stop(self) -> None:
        if self._runner.server:
            await self._runner.cleanup()
        await self._tasks.close(UNLINK_SECONDS)

    def health(self) -> Health:
        return Health("up", self.url) if self.url else Health("starting")

    async def look_up(self, user_id: str) -> Sender | None:
        return await self._auth.people.look_up(user_id)

    async def place_of(self, ref: ConversationRef) -> Place:
        return Place("The web conversation where it was made")

    async def require_reachable(self, ref: ConversationRef) -> None:
        """A post waits in its conversation for as long as it takes."""

    async def deliver(self, ref: ConversationRef, post: Post) -> None:
        try:
            await self._host.agent.conversations.post(ref, post)
        except TurnActive as error:
            raise Postponed(str(error)) from None

    async def check(self) -> list[Check]:
        return [await self._check_port(), *self._check_cookie()]

    async def _check_port(self) -> Check:
        url = local_url(self._settings.agent_http_host, self._settings.listen_port)
        try:
            await self.start()
            await self.stop()
        except ConfigError as error:
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with aiohttp.request("GET", f"{url}/health", timeout=aiohttp.ClientTimeout(3)) as reply:
                    if b'"davepi-agent"' in await reply.content.read(1000):
                        return Check("HTTP", True, f"an agent is already running at {url}")
            return Check("HTTP", False, str(error))
        return Check("HTTP", True, f"can listen at {url}")

    def _check_cookie(self) -> list[Check]:
        base = self._settings.agent_link_base_url or ""
        plain = base.startswith("http://") and not base.startswith(("http://localhost", "http://127."))
        if self._host.linking and plain and self._settings.agent_cookie_secure:
            fix = "Browsers drop it over plain HTTP. Use an https AGENT_LINK_BASE_URL, or AGENT_COOKIE_SECURE=false."
            return [Check("Session cookie", False, fix)]
        return []

    async def _health(self, request: web.Request) -> web.Response:
        return json_reply(self._host.health())

    async def _ready(self, request: web.Request) -> web.Response:
        if reason := await self._host.not_ready():
            raise Unavailable(reason)
        return json_reply({"ok": True})

    async def _metrics(self, request: web.Request) -> web.Response:
        # A collector holds the shared token and is nobody.
        if not self._auth.people.has_shared_token(request):
            await self._auth.require_operator(request)
        return web.Response(body=self._host.metrics(), headers={"Content-Type": "text/plain; version=0.0.4"})

    async def _me(self, request: web.Request) -> web.Response:
        caller, linking = await self._auth.caller(request), self._host.linking
        reply = json_reply(
            {
                "kind": caller.kind,
                "id": public_id(caller),
                "name": await linking.email(Sender("http", caller.user_id)) if linking else caller.name,
                "memory": bool(self._host.profiles and self._host.profiles.kept_for(caller)),
                "files": self._host.agent.uploads.allows(caller),
                "schedules": self._host.schedules.offered_to(caller),
                "operator": await self._auth.is_operator(request),
            }
        )
        # The web chat asks at each visit, so only someone who stays away is signed out.
        if caller.kind == "linked":
            await self._auth.sign_in(reply, Sender("http", caller.user_id))
            await self._host.schedules.signed_in(caller)
        return reply
