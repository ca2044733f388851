"""`POST /chat` on a daemon process, between the scripted model and a real dAvePi."""

import asyncio
import contextlib
import csv
import io
import json
import os
import sys
from collections import Counter
from decimal import Decimal

import aiohttp
import pytest

from tests.davepi.records.test_reads import FIRST_OF_MARCH, TIMES, WHOLE_DAY
from tests.fakes.llm import call, say
from tests.fakes.ports import reserve_port
from tests.turns import code_in

ZONE = "America/New_York"


class Answer(list):
    """A turn's events, as (name, data)."""

    def of(self, name):
        return [data for event, data in self if event == name]

    @property
    def results(self):
        return [data["result"] for data in self.of("tool_result")]

    @property
    def text(self):
        return self.of("final")[0]["text"]


class Chat:
    def __init__(self, session, llm):
        self.session, self._llm = session, llm

    async def ask(self, *calls, message="Go.", decide=None):
        """The model makes the calls, one a step. Without `decide`, the client has no buttons."""
        steps = [call("call_tool", {"name": name, "arguments": args}) for name, args in calls]
        self._llm.responder = lambda _: steps.pop(0) if steps else say("Done.")
        body, answer = {"message": message, "conversationId": "c", "approvals": bool(decide)}, Answer()
        async with self.session.post("/chat", json=body) as response:
            while frame := (await response.content.readuntil(b"\n\n")).decode():
                fields = dict(line.split(": ", 1) for line in frame.strip().split("\n"))
                if "event" in fields:
                    answer.append((fields["event"], data := json.loads(fields["data"])))
                if fields.get("event") == "pending_approval":
                    await self.session.post(f"/approvals/{data['approvalId']}", json={"approved": await decide()})
        assert answer[-1][0] == "done", answer[-1]
        return answer


async def yes():
    return True


async def no():
    return False


@pytest.fixture
async def tenant(register):
    tenant = await register()
    async with aiohttp.request("GET", f"{os.environ['DAVEPI_REAL_URL']}/_describe") as response:
        if not {"v1/deal", "v1/article"} <= (await response.json())["schemas"].keys():
            pytest.skip("The backend needs the deal and article schemas of dAvePi's CRM and content templates")
    return tenant


@pytest.fixture
async def deal(tenant):
    """The fields that a deal needs."""
    [account] = await tenant.create("account", {"accountName": "Alder"})
    return {"parentAccountId": account["_id"], "title": "Oak", "amount": 10.5}


@pytest.fixture
async def chat(real_url, tenant, llm):
    port = reserve_port(llm)
    settings = llm.settings() | {"davepi_url": real_url, "davepi_bearer": tenant.key, "agent_http_port": port}
    settings |= {"agent_timezone": ZONE, "agent_key": "help", "llm_max_steps": 12}
    env = os.environ | {name.upper(): str(value) for name, value in settings.items()}
    daemon = await asyncio.create_subprocess_exec(sys.executable, "-m", "davepi_agent", env=env)
    try:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True, read_bufsize=2**21) as http:
            while daemon.returncode is None:
                with contextlib.suppress(aiohttp.ClientConnectionError):
                    await http.get("/health")
                    break
                await asyncio.sleep(0.1)
            yield Chat(http, llm)
    finally:
        daemon.terminate()
        await daemon.wait()


async def test_a_question_a_table_and_a_chart_are_exact(chat, tenant, register, deal, llm):
    await (await register()).create("deal", deal | {"amount": 1_000_000})
    amounts = [Decimal(n % 40 * 10_007) / 100 for n in range(230)]
    made = await tenant.create("deal", *(deal | {"title": f"D{n}", "amount": float(a)} for n, a in enumerate(amounts)))
    lost = (("update_deal", {"id": row["_id"], "record": {"stage": "lost"}}) for row in made[::3])
    await tenant.batch([*lost, ("delete_deal", {"id": made[-1]["_id"]})])
    totals = Counter()
    for n, amount in enumerate(amounts[:-1]):
        totals["lead" if n % 3 else "lost"] += amount

    listing = ("list_deal", {"sort": "amount:desc", "include": ["account"]})
    answer = await chat.ask(listing, ("query_results", {"sql": "SELECT count(*) n, sum(amount) total FROM r1"}))
    assert answer.results[1]["results"] == [{"n": 229, "total": float(totals.total())}]
    assert str(totals.total()).rstrip("0") in llm.requests[-1].tool_results[-1]
    assert answer.text == "Done."

    plot = {"source": "r1", "kind": "bar", "x": "stage", "y": "amount", "aggregate": "sum"}
    answer = await chat.ask(("render_table", {"source": "r1"}), ("render_chart", plot))
    table, chart = (data["payload"] for data in answer.of("render"))
    assert [row["amount"] for row in table["rows"]] == sorted(map(float, amounts[:-1]), reverse=True)
    assert {row["account.accountName"] for row in table["rows"]} == {"Alder"}
    export = await (await chat.session.get(table["csvUrl"])).text("utf-8-sig")
    assert sorted(row["Title"] for row in csv.DictReader(io.StringIO(export))) == sorted(f"D{n}" for n in range(229))
    points = chart["vegaLiteSpec"]["data"]["values"]
    assert {point["x"]: Decimal(str(point["y"])) for point in points} == totals


async def test_each_write_waits_for_a_yes(chat, tenant, deal):
    async def amounts():
        return [row["amount"] for row in await tenant.rows("deal")]

    async def refused_then_approved(write, before, after):
        assert "rejected" in str((await chat.ask(write, decide=no)).results)
        assert await amounts() == before
        [asked] = (await chat.ask(write, decide=yes)).of("pending_approval")
        assert await amounts() == after
        assert asked["changes"][0]["subject"] == 'deal "Oak"'
        return asked["changes"][0]["fields"]

    await refused_then_approved(("create_deal", {"record": deal}), [], [10.5])
    named = {"id": (await tenant.rows("deal"))[0]["_id"]}
    shown = await refused_then_approved(("update_deal", named | {"record": {"amount": 7}}), [10.5], [7])
    assert shown == [{"field": "amount", "before": 10.5, "after": 7}]
    assert {"field": "amount", "before": 7, "after": None} in await refused_then_approved(
        ("delete_deal", named), [7], []
    )
    await refused_then_approved(("restore_deal", named), [], [7])


async def test_a_code_runs_each_write_once(chat, tenant, deal):
    async def by_code(write):
        before = await tenant.rows("deal")
        reply = f"approve {code_in((await chat.ask(write)).text)}"
        assert await tenant.rows("deal") == before
        assert "warning" not in (await chat.ask(message=reply)).results[0]
        assert "not valid" in (await chat.ask(message=reply)).text
        return await tenant.rows("deal")

    [made] = await by_code(("create_deal", {"record": deal | {"closedAt": "2026-07-01T15:00"}}))
    assert made["closedAt"] == "2026-07-01T19:00:00.000Z"
    named = {"id": made["_id"]}
    [moved] = await by_code(("update_deal", named | {"record": {"stage": "qualified", "closedAt": None}}))
    assert (moved["stage"], moved["closedAt"]) == ("qualified", None)
    assert await by_code(("delete_deal", named)) == []
    assert await by_code(("restore_deal", named)) == [moved]


async def test_a_record_changed_while_the_person_decides_is_skipped(chat, tenant, deal):
    [made] = await tenant.create("deal", deal)

    async def meddle():
        await tenant.batch([("update_deal", {"id": made["_id"], "record": {"amount": 99}})])
        return True

    answer = await chat.ask(("update_deal", {"id": made["_id"], "record": {"amount": 7}}), decide=meddle)
    assert answer.of("change_set")[-1]["changeSet"]["counts"] == {"skipped": 1}
    assert (await tenant.rows("deal"))[0]["amount"] == 99


async def test_states_and_files(chat, tenant, deal):
    [article] = await tenant.create("article", {"title": "News"})
    named = {"id": article["_id"]}
    answer = await chat.ask(
        ("create_deal", {"record": deal | {"stage": "won"}}),
        ("update_article", named | {"record": {"status": "published"}}),
        ("upload_article_heroImage", named | {"base64": "AAAA", "filename": "a.png", "mimeType": "image/png"}),
        ("fetch_article_heroImage", named),
        ("list_article", {"filter": {"heroImage.size": 3}}),
        ("delete_article_heroImage", named),
        decide=yes,
    )
    forced, skipped, _, fetched, found, removed = answer.results
    assert 'is not saved as "won"' in forced["notes"][0] and "cannot go from draft" in str(skipped)
    assert (fetched["meta"]["originalName"], found["totalResults"], removed) == ("a.png", 1, {"outcome": "saved"})


async def test_a_day_is_the_persons_whole_day(chat, tenant, deal):
    await tenant.create("deal", deal, *(deal | {"title": title, "closedAt": at} for title, at in TIMES.items()))
    for view in (await chat.ask(*(("list_deal", {"filter": {"closedAt": day}}) for day in WHOLE_DAY))).results:
        assert {row["title"] for row in view["results"]} == FIRST_OF_MARCH[ZONE]


async def test_what_the_backend_would_answer_wrongly_is_an_error(chat, tenant, deal):
    await tenant.create("article", {"title": "News"})
    _, gone = await tenant.create("deal", deal, deal)
    await tenant.batch([("delete_deal", {"id": gone["_id"]})])
    traps = {
        "deleted records": ("aggregate_deal_pipelineByStage", {}),
        "qualified": ("list_deal", {"filter": {"stage": "open"}}),
        "no field": ("list_article", {"filter": {"heroImage.name": "x"}}),
    }
    answer = await chat.ask(*traps.values(), ("aggregate_deal_pipelineByStage", {"acceptInexact": True}))
    for expected, result in zip(traps, answer.results, strict=False):
        assert expected in result["content"][0]
    assert answer.results[-1]["results"] == [{"_id": "lead", "total": 21, "count": 2}]
