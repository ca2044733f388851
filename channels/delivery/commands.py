"""The few messages that are meant for the channel and not for the model."""

import re
from dataclasses import dataclass

from davepi_agent.core.channel import Host
from davepi_agent.core.writes import typed_code

# Slack keeps messages that start with a slash for itself, so the slash is optional.
_COMMAND = re.compile(r"/?(new(?: chat| conversation)?|stop|help|unlink)[.!]?|/(start)", re.IGNORECASE)
_QUESTION = re.compile(r"[?？؟](?![\w=&])|？")
STARTED_ANEW = "Started a new conversation."


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    question_id: str = ""

    @property
    def urgent(self) -> bool:
        """It does not wait for the running turn."""
        return self.name not in ("new", "unlink")


def command_in(text: str) -> Command | None:
    found = _COMMAND.fullmatch(text.strip())
    if found is None:
        return None
    return Command((found[1] or "help").lower().split()[0])


def stands_alone(text: str) -> bool:
    """Such a message is never joined to another."""
    return bool(command_in(text) or typed_code(text))


def is_bare_new(text: str) -> bool:
    return text.strip().rstrip(".!").lower() == "new"


def asks(answer: str) -> bool:
    """After a question such as "New or existing customer?", the bare word is the reply to it."""
    return _QUESTION.search(answer) is not None


def help_text(host: Host) -> str:
    lines = [
        f"I'm {host.branding.name}. Ask me about your data in plain words.",
        *(f"• {suggestion}" for suggestion in host.branding.suggestions),
        "",
        "new chat – start a fresh conversation",
        "stop – stop the answer in progress",
        "help – show this",
    ]
    return "\n".join([*lines, "unlink – disconnect your dAvePi account"] if host.linking else lines)
