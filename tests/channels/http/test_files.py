"""POST /files, and the life of a file in its conversation."""

import io

import aiohttp

from .conftest import refusal

PUBLIC = {"agent_http_public": True, "agent_public_uses_bearer": True}
VISITOR = {"X-Agent-Visitor": "new"}


async def upload(client, data, name="Größe.csv", field="file", headers=None):
    form = aiohttp.FormData(quote_fields=False)
    form.add_field(field, io.BytesIO(data), filename=name)
    return await client.post("/files", data=form, headers=headers)


async def test_a_file_crosses_replicas_and_goes_with_its_conversation(serve, redis, llm):
    one, two = [await serve(store_url=redis.url) for _ in range(2)]
    rows = "".join(f"secret-{number},{number}\n" for number in range(60_000))
    file_id = (await (await upload(one, f"SKU,Qty\n{rows}".encode())).json())["fileId"]
    assert (await (await two.chat("", files=[file_id], conversationId="c", stream=False)).json())["text"] == "ok"
    assert "Table f1, 60,000 rows" in llm.requests[0].user_text
    assert len(llm.requests[0].user_text) < 1000
    [part] = (await one.json("/conversations/c/messages"))["messages"][0]["parts"]
    assert part == {"type": "file", "fileId": file_id, "name": "Größe.csv", "size": len(rows) + 8, "notice": ""}

    assert await refusal(await one.chat(files=[file_id], conversationId="other")) == (404, "NOT_FOUND")
    assert (await one.chat(files=[file_id], conversationId="c", stream=False)).status == 200
    assert any(file_id in name for name in await one.app.store.scan(""))
    await one.request("DELETE", "/conversations/c")
    assert [name for name in await one.app.store.scan("") if file_id in name or name.endswith(":files")] == []


async def test_uploads_are_limited_and_are_their_senders_alone(serve):
    client = await serve(**PUBLIC)
    assert (await client.json("/me", VISITOR))["files"] is False
    assert await refusal(await upload(client, b"a", headers=VISITOR)) == (403, "FORBIDDEN")

    client = await serve(**PUBLIC, agent_visitor_files=True)
    file_id = (await (await upload(client, b"a", headers=VISITOR)).json())["fileId"]
    assert await refusal(await client.chat(files=[file_id], headers=VISITOR)) == (404, "NOT_FOUND")
    assert (await client.chat(files=list("0123456789a"), headers=VISITOR)).status == 400
    assert (await upload(client, b"a", field="other")).status == 400
    assert (await client.post("/files", json={})).status == 400
    assert await refusal(await upload(client, bytes(25 * 2**20 + 1))) == (413, "PAYLOAD_TOO_LARGE")
