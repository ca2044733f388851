"""Several updates under one approval, which must be applied to their end whatever becomes of the turn."""

import asyncio
import contextlib
import functools
import operator
from collections import Counter

from davepi_agent.changes.job import HALTED
from davepi_agent.changes.storage import APPLYING, StoredSets
from davepi_agent.stores import open_store
from tests.fakes.llm import call

from ..person import PATIENCE_SECONDS, RETRY_SECONDS
from ..script import Verb
from ..world import Traffic

ROWS_EACH = 6


class ChangeSets(Traffic):
    async def prepare(self):
        world, backend = self.world, self.world.backend
        world.script.verbs["update"] = Verb(6, self._calls, writes=True)
        backend.add_schema("counter", {"text": "String"})
        self._rows = {
            person: [backend.insert(person.tenant.user, "counter", {"text": "new"})["_id"] for _ in range(ROWS_EACH)]
            for person in world.people
        }
        # A row keeps only its last text, so each update is counted as it lands.
        table, self._landed = backend._database.tables["counter"], Counter()
        update = table.update

        def counting(caller, row_id, record):
            updated = update(caller, row_id, record)
            self._landed[row_id, record["text"]] += 1
            return updated

        table.update = counting

    async def finish(self):
        store = await open_store(self.world.settings["store_url"])
        self.world.running.push_async_callback(store.close)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while await store.ranked(APPLYING):  # noqa: ASYNC110
                    await asyncio.sleep(RETRY_SECONDS)
        log = StoredSets(store, 86_400)
        found = await log.latest(None, None, len(self.world.script.messages))
        self._sets = [(each.card, await log.steps(each.id), await log.results(each.id)) for each in found]

    def violations(self):
        messages = self.world.script.messages
        for (_, tag), count in self._landed.items():
            if not messages[tag].consented:
                yield "unapproved", f"{tag} of {messages[tag].person} was written without a yes"
            if count > 1:
                yield "ran twice", f"{tag} of {messages[tag].person} was written {count} times"
        done = {card.id for card, _, _ in self._sets if card.state == "done"}
        for message in messages.values():
            if message.confirmed and message.confirmed not in done:
                yield "dropped", f"the approval of {message.tag} of {message.person} was accepted, and not acted on"
        yield from self._check_log()

    def _check_log(self):
        # By change: how many the log calls saved, and how many unknown. A question that is asked again has two sets.
        saved, unknown = Counter(), Counter()
        for card, steps, results in self._sets:
            if card.state == "applying":
                yield "stuck", f"change set {card.id} was never finished"
            for position, result in results.items():
                edit = steps[position].edit
                saved[edit.id, edit.values["text"]] += result.outcome in ("saved", "altered")
                unknown[edit.id, edit.values["text"]] += result.outcome == "unknown"
                if result.reason == HALTED:
                    yield "dropped", f"change set {card.id} was stopped, though nobody asked for that"
        landed = self._landed + Counter(("", note["text"]) for note in self.world.backend.rows("note"))
        for change in landed | saved:
            if not saved[change] <= landed[change] <= saved[change] + unknown[change]:
                yield "misreported", f"{change[1]} was written {landed[change]} times, and logged {saved[change]} times"

    def figures(self):
        outcomes = Counter(result.outcome for _, _, results in self._sets for result in results.values())
        return {"change sets": Counter(card.state for card, _, _ in self._sets), "their changes": outcomes}

    def _calls(self, tag):
        rows = self._rows[self.world.script.messages[tag].person]
        calls = (call("update_counter", {"id": row, "record": {"text": tag}}) for row in rows)
        return functools.reduce(operator.add, calls)
