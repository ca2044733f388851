"""What `davepi-agent doctor` finds out about Slack."""

from davepi_agent.core.channel import Check
from davepi_agent.core.errors import ConfigError

from ..delivery import PlatformError, Unreachable
from ..webhook import check_port
from .api import SlackApi
from .settings import SlackSettings

POSTING_SCOPES = ("chat:write",)
LISTENING_SCOPES = ("app_mentions:read", "chat:write", "im:history", "im:write", "users:read")
OPTIONAL_SCOPES = {
    "files:write": "for CSV files and chart images",
    "files:read": "to read files and voice clips",
    "channels:history": "to read threads in public channels",
    "groups:history": "to read threads in private channels",
    "mpim:history": "to read threads in group messages",
    "channels:read": "to keep watches out of a public channel that is later shared with outsiders",
    "groups:read": "to do so for a private channel",
}


async def check(api: SlackApi, settings: SlackSettings) -> list[Check]:
    try:
        bot = await api.call("auth_test")
    except PlatformError as error:
        return [_failed("Slack token", error, "Copy the Bot User OAuth Token (xoxb-…) to SLACK_BOT_TOKEN.")]
    granted = {scope.strip() for scope in bot.headers.get("X-OAuth-Scopes", "").split(",")}
    found = [
        Check("Slack token", True, f"@{bot['user']} in {bot['team']}"),
        _scopes(granted, LISTENING_SCOPES if settings.listens else POSTING_SCOPES),
    ]
    return [*found, await _events(api, settings)] if settings.listens else found


def _scopes(granted: set[str], needed: tuple[str, ...]) -> Check:
    if missing := ", ".join(scope for scope in needed if scope not in granted):
        return Check("Slack scopes", False, f"Add {missing} under OAuth & Permissions, then reinstall the app.")
    wanted = OPTIONAL_SCOPES if needed == LISTENING_SCOPES else ("files:write",)
    optional = "".join(f" Add {scope} {OPTIONAL_SCOPES[scope]}." for scope in wanted if scope not in granted)
    return Check("Slack scopes", True, f"All that are needed are granted.{optional}")


async def _events(api: SlackApi, settings: SlackSettings) -> Check:
    try:
        secret = settings.listening_secret()
        if not settings.slack_socket_mode:
            return await check_port("Slack events", "slack", settings.slack_host, settings.slack_port, "/slack/events")
        await api.call("apps_connections_open", app_token=secret)
    except ConfigError as error:
        return Check("Slack events", False, str(error))
    except PlatformError as error:
        return _failed("Slack events", error, "Set SLACK_APP_TOKEN to an app-level token with connections:write.")
    return Check("Slack events", True, "Socket mode is available.")


def _failed(subject: str, error: PlatformError, fix: str) -> Check:
    advice = "Check the network and SLACK_API_URL." if isinstance(error, Unreachable) else fix
    return Check(subject, False, f"{error}. {advice}")
