"""Sending a message once, and finding, naming and deleting conversations."""

import asyncio
import contextlib
import io
import sqlite3
import zipfile

import aiohttp

from tests.fakes.llm import call, hold, say, stall
from tests.turns import until

from .conftest import first, read_all, read_until, refusal

ONCE = {"conversationId": "c", "messageId": "m1"}


async def test_a_message_that_is_sent_again_is_answered_once_on_any_replica(serve, llm, redis):
    one, two = [await serve(store_url=redis.url) for _ in range(2)]
    llm.script(say("One") + hold(release := asyncio.Event()) + say(" two"))
    await read_until(lost := await one.chat("Count", **ONCE), "token")
    lost.close()
    seen = await two.json("/conversations/c/messages")
    assert (seen["messages"], seen["running"]["parts"][0]["text"]) == ([], "Count")
    assert (await two.json("/conversations"))["conversations"][0]["title"] == "Count"
    assert await refusal(await two.chat("hello?", conversationId="c", messageId="m2")) == (409, "TURN_ACTIVE")
    again = [await client.chat("Count", **ONCE) for client in (one, two)]
    release.set()
    for response in (*again, None):
        response = response or await two.chat("Count", **ONCE)
        assert response.headers["X-Turn-Id"] == seen["running"]["turnId"]
        assert first(await read_all(response), "final")["text"] == "One two"
    assert len(llm.requests) == 1
    assert len((await one.json("/conversations/c"))["history"]) == 2
    assert await refusal(await one.chat(messageId="m1")) == (400, "VALIDATION_ERROR")


async def test_a_message_is_still_known_after_a_restart(serve, llm):
    await read_all(await (client := await serve(store_url="sqlite:agent.db")).chat(**ONCE))
    await client.app.close()
    client = await serve(store_url="sqlite:agent.db")
    assert await refusal(await client.chat(**ONCE)) == (409, "ALREADY_ANSWERED")
    assert len(llm.requests) == 1


async def test_search_reads_names_and_messages_in_any_language(serve, llm):
    client = await serve()
    for name, answer in (("a", "The Café in Zürich is Groß"), ("b", "東京の売上は مَرْحَبًا")):
        llm.script(say(answer))
        await read_all(await client.chat(f"Question {name}", conversationId=name))
    assert (await client.request("PATCH", "/conversations/b", json={"title": " Q3\nplan "})).status == 200
    assert (await client.request("PATCH", "/conversations/none", json={"title": "x"})).status == 404
    for query, expected in {
        "zurich CAFE": "a",
        "gross": "a",
        "売上": "b",
        "مرحبا": "b",
        "q3 plan": "b",
        "%": "",
    }.items():
        found = await (await client.get("/conversations", params={"q": query})).json()
        assert "".join(each["conversationId"] for each in found["conversations"]) == expected, query
    assert [each["title"] for each in (await client.json("/conversations"))["conversations"]] == [
        "Q3 plan",
        "Question a",
    ]


async def test_deleting_leaves_no_word_in_the_store_or_in_the_copy(serve, llm, backend):
    client = await serve(store_url="sqlite:agent.db", agent_key="help")
    table = {"rows": [{"name": "zebra"}], "title": "zebra"}
    llm.script(
        call("query_results", {"sql": "SELECT name, 'zebra' AS kind FROM f1"}),
        call("render_table", table),
        say("A zebra."),
        say("zebra") + stall(),
    )
    form = aiohttp.FormData()
    form.add_field("file", b"name,legs\nzebra,4\n", filename="animals.csv")
    upload = await client.session.post("/files", data=form)
    files = [(await upload.json())["fileId"]]
    frames = await read_all(answered := await client.chat("zebra?", conversationId="c", files=files))
    assert "error" not in first(frames, "tool_result")["result"]
    await client.request("PATCH", "/conversations/c", json={"title": "zebra"})
    await client.app.davepi.mirror.flush("http:local")
    assert "zebra" in dict(backend.calls)["create_conversation"]["record"]["history"]
    await client.json("/conversations")
    await read_until(running := await client.chat("zebra again", conversationId="c"), "token")

    assert (await client.request("DELETE", "/conversations/c")).status == 200
    assert (await read_all(running))[-1].data["code"] == "CANCELLED"
    await until(lambda: dict(backend.calls).get("update_conversation", {}).get("record", {}).get("history") == "[]")
    csv, events = first(frames, "render")["payload"]["csvUrl"], f"/turns/{answered.headers['X-Turn-Id']}/events"
    for path in ("/conversations/c", f"{csv}?conversationId=c", events):
        assert (await client.get(path)).status == 404
    assert (await client.json("/conversations"))["conversations"] == []
    await client.app.close()
    with contextlib.closing(sqlite3.connect("agent.db")) as database:
        assert [line for line in database.iterdump() if "zebra" in line or b"zebra".hex().upper() in line] == []


async def test_a_long_table_is_sorted_and_downloaded_whole(serve, llm):
    client = await serve()
    rows = [{"name": f"Deal {n}", "amount": n} for n in range(1, 601)] + [{"name": "écru", "amount": None}]
    llm.script(call("render_table", {"rows": rows}))
    url = first(await read_all(await client.chat()), "render")["payload"]["csvUrl"]
    for query, expected in {
        "sort=amount&order=descending": ["Deal 600", "Deal 599"],
        "sort=amount": ["Deal 1", "Deal 2"],
        "sort=name": ["Deal 1", "Deal 2"],
        "sort=name&order=descending": ["écru", "Deal 600"],
    }.items():
        assert [row["name"] for row in (await client.json(f"{url}/rows?limit=2&{query}"))["rows"]] == expected
    with zipfile.ZipFile(io.BytesIO(await (await client.get(f"{url}/xlsx")).read())) as workbook:
        assert workbook.read("xl/worksheets/sheet1.xml").count(b"<row ") == 602
    assert await refusal(await client.get(f"{url}/rows?sort=other")) == (400, "VALIDATION_ERROR")
