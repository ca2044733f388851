"""The few messages that are meant for the channel and not for the model."""

import re
from dataclasses import dataclass

from davepi_agent.core.channel import Host

# Slack keeps messages that start with a slash for itself, so the slash is optional.
_COMMAND = re.compile(r"/?(new|stop|help|unlink)[.!]?|/(start)|\"?(approve|reject) +([0-9a-f]{8})\"?\.?", re.IGNORECASE)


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
    return Command((found[1] or found[3] or "help").lower(), (found[4] or "").lower())


def help_text(host: Host) -> str:
    lines = [
        f"I'm {host.branding.name}. Ask me about your data in plain words.",
        *(f"• {suggestion}" for suggestion in host.branding.suggestions),
        "",
        "new – start a fresh conversation",
        "stop – stop the answer in progress",
        "help – show this",
    ]
    return "\n".join([*lines, "unlink – disconnect your dAvePi account"] if host.linking else lines)
