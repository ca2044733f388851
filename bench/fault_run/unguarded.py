"""A daemon with guards patched out, to show that the checker notices: `python -m bench.fault_run.unguarded GUARD...`"""

import secrets
import sys
from dataclasses import replace
from unittest.mock import AsyncMock, patch

from davepi_agent.cli import main


def consent():
    """Every write counts as approved."""
    patch("davepi_agent.engine.run.Run.ask", AsyncMock(return_value="approved")).start()


def dedup():
    """Every copy of a chat message counts as a new one."""
    from davepi_agent.channels.delivery.inbox import Inbox

    add = Inbox.add
    Inbox.add = lambda inbox, lane, message: add(inbox, lane, replace(message, id=secrets.token_hex()))


def isolation():
    """A conversation's key does not name its owner."""
    patch("davepi_agent.core.requests.ConversationRef.owner", "anyone").start()


def recovery():
    """A chat message that a dead replica had begun is dropped in silence."""
    patch("davepi_agent.channels.delivery.dispatcher.INTERRUPTED", "").start()


def saving():
    """The end of a turn is not saved."""
    patch("davepi_agent.engine.conversations.StoredConversations.close", AsyncMock()).start()


GUARDS = {guard.__name__: guard for guard in (consent, dedup, isolation, recovery, saving)}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        GUARDS[name]()
    main(["serve"])
