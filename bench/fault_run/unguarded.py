"""A daemon with guards patched out, to show that the checker notices: `python -m bench.fault_run.unguarded GUARD...`"""

import itertools
import secrets
import sys
from dataclasses import replace
from unittest.mock import AsyncMock, patch

from davepi_agent.cli import main
from davepi_agent.core.errors import ModelError


def consent():
    """Every write counts as approved."""
    patch("davepi_agent.tools.policy.Policy.approves", lambda *_: True).start()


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


def answering():
    """Every fourth request to the model fails."""
    from davepi_agent.engine.spending.quotas import MeteredModel

    respond, calls = MeteredModel.respond, itertools.count()

    async def fail_often(*arguments):
        if next(calls) % 4 == 3:
            raise ModelError("The model failed.")
        return await respond(*arguments)

    MeteredModel.respond = fail_often


def sending():
    """A chat is sent every answer twice."""
    from davepi_agent.channels.delivery.sender import MessageSender

    send = MessageSender.markdown

    async def twice(*arguments):
        await send(*arguments)
        await send(*arguments)

    MessageSender.markdown = twice


def ticks():
    """Each replica runs every tick of a schedule."""
    patch("davepi_agent.schedules.clock.Clock._name", property(lambda clock: f"{id(clock)}")).start()


def rotation():
    """A replica sends its first refresh twice."""
    from davepi_agent.davepi.client.http import Http

    request = Http.request

    async def repeat(http, method, path, *arguments, **options):
        if path == "/auth/refresh" and not repeated:
            repeated.append(await request(http, method, path, *arguments, **options))
        return await request(http, method, path, *arguments, **options)

    repeated = []
    Http.request = repeat


def news():
    """A watch forgets which rows it has told."""
    from davepi_agent.schedules import runs

    advanced = runs.advanced
    runs.advanced = lambda watched, found: advanced(replace(watched, known=()), found)


ALL = (consent, dedup, isolation, recovery, saving, answering, sending, ticks, rotation, news)
GUARDS = {guard.__name__: guard for guard in ALL}

if __name__ == "__main__":
    for name in sys.argv[1:]:
        GUARDS[name]()
    main(["serve"])
