"""The `changes` command."""

import sys
from datetime import datetime

from davepi_agent.app.environment import Environment
from davepi_agent.core.errors import NotAllowed

from .running import opened, printable


async def changes(set_id: str | None, as_csv: bool, limit: int) -> None:
    async with opened(Environment(), quiet=True) as app:
        log, zone = app.agent.changes, app.settings.agent_timezone
        # In per-user mode the operator has no rights to anyone's records.
        sees_values = app.linking is None
        if set_id and as_csv:
            if not sees_values:
                raise NotAllowed("In per-user mode, only the person who asked can see the values of a change.")
            sys.stdout.buffer.write(await log.csv(None, set_id))
            return
        cards = [await log.card(None, set_id)] if set_id else await log.cards(None, None, limit)
    for card in cards:
        when = f"{datetime.fromtimestamp(card.created_at, zone):%Y-%m-%d %H:%M}"
        who = f"{card.who.channel}:{card.who.account or card.who.user_id}"
        print("\t".join(map(printable, (card.id, when, who, card.summary, card.status))))
        if set_id and sees_values:
            print("", *map(printable, card.text().split("\n")), sep="\n")
    if not cards:
        print("Nothing has been changed.", file=sys.stderr)
