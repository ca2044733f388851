"""The Bolt app, and the two ways that Slack reaches it. Importing this takes about half a second."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable

from aiohttp import web
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.signature import SignatureVerifier
from slack_sdk.web.async_client import AsyncWebClient

from davepi_agent.core.errors import AgentError
from davepi_agent.core.storage.codec import JsonObject

from ..delivery import Unreachable
from . import blocks

log = logging.getLogger(__name__)

PATH = "/slack/events"
CONNECT_SECONDS = 10
WATCH_SECONDS = 0.5
Listener = Callable[[JsonObject], Awaitable[None]]


def build_app(client: AsyncWebClient, on_event: Listener, on_press: Listener) -> AsyncApp:
    """Each listener runs before the acknowledgement. If it raises there is none, and Slack sends the event again."""

    async def authorize(enterprise_id: str | None, team_id: str | None) -> AuthorizeResult:
        # Bolt's own would call Slack first, and would turn to OAuth if SLACK_CLIENT_ID happened to be set.
        return AuthorizeResult(enterprise_id=enterprise_id, team_id=team_id, bot_token=client.token)

    async def event(body: JsonObject) -> None:
        await on_event(body)

    async def press(ack: AsyncAck, body: JsonObject) -> None:
        await on_press(body)
        await ack()

    async def failed(error: Exception) -> None:
        known = isinstance(error, AgentError)
        log.error("A Slack event was not accepted: %s", error if known else "", exc_info=None if known else error)

    # Bolt logs whole messages and socket URLs, and warns about the choices above.
    quiet = log.getChild("sdk")
    quiet.setLevel(logging.CRITICAL)
    app = AsyncApp(
        name="davepi-agent",
        logger=quiet,
        client=client,
        authorize=authorize,
        process_before_response=True,
        request_verification_enabled=False,
        ignoring_self_events_enabled=False,
        attaching_conversation_kwargs_enabled=False,
    )
    app.event(re.compile(".*"))(event)
    app.action(re.compile(f"^({blocks.APPROVE}|{blocks.REJECT}|{blocks.UNDO}|{blocks.RATE})$"))(press)
    app.error(failed)
    return app


def routes(app: AsyncApp, signing_secret: str) -> list[web.RouteDef]:
    verifier = SignatureVerifier(signing_secret)

    async def handle(request: web.Request) -> web.Response:
        # Checked here, because Bolt parses a body before it looks at the signature.
        if not verifier.is_valid_request(await request.read(), request.headers):
            return web.Response(status=401, text="The signature does not match SLACK_SIGNING_SECRET, or is too old.")
        try:
            parsed = await to_bolt_request(request)
        except ValueError:
            return web.Response(status=400, text="The body is not valid JSON.")
        return await to_aiohttp_response(await app.async_dispatch(parsed))

    return [web.post(PATH, handle)]


async def hold_socket(app: AsyncApp, app_token: str, url: str, on_open: Callable[[], None]) -> None:
    """Take events over a socket until it is lost.

    The SDK follows Slack's requests to move to a new socket. After a failure it would keep trying a spent URL, so
    each loss ends this client, and the caller starts another.
    """
    handler = AsyncSocketModeHandler(app, app_token)
    handler.client.wss_uri, handler.client.proxy = url, app.client.proxy
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            await handler.connect_async()  # type: ignore[no-untyped-call]
        on_open()
        while await handler.client.is_connected():  # noqa: ASYNC110
            await asyncio.sleep(WATCH_SECONDS)
    except TimeoutError:
        raise Unreachable("the socket did not open") from None
    finally:
        await handler.close_async()  # type: ignore[no-untyped-call]
