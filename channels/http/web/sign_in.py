"""Per-user mode: the sign-in form behind a one-time link, and signing out."""

import asyncio
from urllib.parse import parse_qsl

from aiohttp import web

from davepi_agent.core.callers import Linking, Sender
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import AgentError, InvalidRequest, NotAllowed, NotFound, RateLimited

from ..auth import COOKIE, Auth
from ..responses import STATUSES, json_reply
from .pages import Pages

UNLINK_SECONDS = 0.3


class SignInRoutes:
    def __init__(self, linking: Linking, auth: Auth, pages: Pages, tasks: Tasks) -> None:
        self._linking, self._auth, self._pages = linking, auth, pages
        self._tasks = tasks

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/link/{nonce}", self._form),
            web.post("/link/{nonce}", self._submit),
            web.post("/logout", self._logout),
        ]

    async def _form(self, request: web.Request) -> web.Response:
        try:
            return await self._pages.render("link.html", sender=await self._invited(request))
        except NotFound:
            return await self._expired()

    async def _submit(self, request: web.Request) -> web.Response:
        if not self._auth.from_own_page(request):
            raise NotAllowed("This form can only be sent from the agent's own page.")
        email = ""
        try:
            sender = await self._invited(request)
        except NotFound:
            return await self._expired()
        try:
            email, password = await _credentials(request)
            linked = await self._linking.complete(request.match_info["nonce"], email, password)
        except NotFound:
            return await self._expired()
        except AgentError as error:
            return await self._try_again(sender, email, error)
        if sender.channel == "http" and "chat" in request.query:
            response = web.Response(status=303, headers={"Location": "../"})
        else:
            response = await self._pages.render("link.html", sender=sender, linked=linked)
        # Whoever opens a chat user's link may be on any computer, and asked for no web session.
        if sender.channel == "http":
            await self._auth.sign_in(response, sender)
        return response

    async def _logout(self, request: web.Request) -> web.Response:
        self._auth.require_known_origin(request)
        if sender := await self._auth.signed_in(request):
            # Unlinking waits for dAvePi, so it goes on in the background if that is slow, or if the tab is closed.
            unlinking = self._tasks.spawn(self._linking.unlink(sender))
            await self._auth.sign_out(sender)
            await asyncio.wait([unlinking], timeout=UNLINK_SECONDS)
        response = json_reply({"ok": True})
        response.del_cookie(COOKIE)
        return response

    async def _invited(self, request: web.Request) -> Sender:
        return await self._linking.invited(request.match_info["nonce"])

    async def _expired(self) -> web.Response:
        return await self._pages.render("link.html", 404)

    async def _try_again(self, sender: Sender, email: str, error: AgentError) -> web.Response:
        status = 401 if isinstance(error, NotAllowed) else STATUSES.get(error.code, 502)
        response = await self._pages.render("link.html", status, sender=sender, email=email, problem=str(error))
        if isinstance(error, RateLimited):
            response.headers["Retry-After"] = str(error.retry_after)
        return response


async def _credentials(request: web.Request) -> tuple[str, str]:
    """Read as our form sends it. `request.post()` takes any charset and multipart too, and fails in many ways."""
    form = dict(parse_qsl((await request.read()).decode(errors="replace")))
    email, password = form.get("email", "").strip(), form.get("password")
    if not (email and password):
        raise InvalidRequest("Enter your email and your password.")
    return email, password
