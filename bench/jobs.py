"""The cases of `bench.paths` that do more than answer: a file, a change set and a watch, each over `rows` rows."""

import io
import json

import aiohttp
import openpyxl

from tests.fakes.llm import call, say
from tests.turns import until

from .bulk_change import approve, outcome
from .interfaces import Chat, Platform

PATIENCE_SECONDS = 300


class Job:
    """The model makes one call, `tool`, and says "Done.". `run` does the job once, and checks its outcome."""

    def given(self, backend, owner, rows):
        self.backend, self.owner, self.rows = backend, owner, rows

    def reply(self, request):
        self.results = request.tool_results
        return say("Done.") if self.results else self.tool


class HttpJob(Job, Chat):
    async def prepare(self, stack):
        settings = await super().prepare(stack)
        session = aiohttp.ClientSession(self.url, raise_for_status=True, read_bufsize=2**22)
        self.api = await stack.enter_async_context(session)
        return settings


class Sheet(HttpJob):
    """Uploaded to a new conversation, parsed, and summed."""

    tool = call("query_results", {"sql": 'SELECT sum("Qty") AS qty FROM f1'})

    def __init__(self, kind):
        self._kind = kind

    def given(self, backend, owner, rows):
        super().given(backend, owner, rows)
        table = [["SKU", "Name", "Qty", "Price", "Delivered"]]
        table += [[f"S-{n}", f"Product {n}", n, n % 900 + 0.25, f"2026-03-{n % 28 + 1:02}"] for n in range(rows)]
        self._data = _workbook(table) if self._kind == "xlsx" else _csv(table)

    async def run(self, name):
        (form := aiohttp.FormData()).add_field("file", io.BytesIO(self._data), filename=f"stock.{self._kind}")
        upload = await (await self.api.post("/files", data=form)).json()
        await self.stream("/chat", {"message": "How many?", "files": [upload["fileId"]], "conversationId": name})
        assert json.loads(self.results[0])["results"] == [{"qty": sum(range(self.rows))}], self.results


class ChangeSet(HttpJob):
    """Every deal is changed on one approval."""

    tool = call(
        "change_records", {"resource": "deal", "action": "update", "sql": "SELECT _id, amount + 1 AS amount FROM deal"}
    )

    async def run(self, name):
        expected = {row["_id"]: row["amount"] + 1 for row in self.backend.rows("deal")}
        set_id, _ = await approve(self.api, name)
        await outcome(self.api, set_id)
        assert {row["_id"]: row["amount"] for row in self.backend.rows("deal")} == expected


class Watch(Job, Platform):
    """One look at every deal, which finds one that is new and posts it to Slack."""

    tool = call("watch_query", {"name": "Deals", "sql": "SELECT _id, title FROM deal"})

    def __init__(self):
        super().__init__("Slack")

    async def prepare(self, stack):
        return await super().prepare(stack) | {"agent_watch_seconds": 4}

    async def connect(self, daemon):
        await super().connect(daemon)
        chat, user = self.chat, self.chat.user(0)
        await chat.say(user, "Tell me of new deals.")
        card = await until(lambda: next((seen for seen in chat.private(user) if seen.buttons), None), PATIENCE_SECONDS)
        await chat.press(user, card, True)
        await self._posted("Done.")

    async def run(self, name):
        account = self.backend.rows("account")[0]["_id"]
        self.backend.insert(self.owner, "deal", {"title": f"New {name}", "amount": 1, "parentAccountId": account})
        await self._posted(f"New {name}")

    async def _posted(self, text):
        await until(lambda: any(text in seen.text for seen in self.chat.private(self.chat.user(0))), PATIENCE_SECONDS)


def _csv(table):
    return "".join(",".join(map(str, row)) + "\n" for row in table).encode()


def _workbook(table):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Stock")
    for row in table:
        sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()
