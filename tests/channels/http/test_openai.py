import base64
import io
import json
import re

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

from davepi_agent.core.visuals import Column, Table
from davepi_agent.render import exports
from davepi_agent.render.answers import markdown_table
from tests.fakes.llm import call, fail, say, stall
from tests.turns import code_in, until

from .conftest import writes

MODEL = "davepi-agent"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
NEW_ACCOUNT = call("create_account", {"record": {"accountName": "Acme"}})


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def data_url(media_type, data):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


class Sdk:
    def __init__(self, client, key="unused", **options):
        self.http = client
        self.api = openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key=key, **options)

    async def create(self, *messages, model=MODEL, **options):
        return await self.api.chat.completions.create(model=model, messages=list(messages), **options)

    async def text(self, *messages, stream=False, **options):
        if not stream:
            return (await self.create(*messages, **options)).choices[0].message.content
        chunks = await self.create(*messages, stream=True, **options)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


@pytest.fixture
async def sdk(serve):
    made = []

    async def start(key="unused", **settings):
        made.append(each := Sdk(await serve(**settings), key))
        return each

    yield start
    for each in made:
        await each.api.close()


async def test_the_sdk_lists_the_model_and_gets_whole_and_streamed_answers(sdk, llm):
    client = await sdk()
    assert [model.id async for model in client.api.models.list()] == [MODEL]
    assert (await client.api.models.retrieve(MODEL)).id == MODEL
    assert (await client.http.json("/v1/models"))["object"] == "list"
    llm.script(*[call("list_deal", {"perPage": 1}), say(["One ", "deal!"])] * 2)
    earlier = [{"role": "system", "content": "Answer in German."}, user("hi"), assistant("Hello")]
    tools = [{"type": "function", "function": {"name": "theirs"}}]
    reply = await client.create(*earlier, user("Deals?"), temperature=0.2, tools=tools)
    assert reply.choices[0].message.content.startswith("One deal!\n\nSources: deal")
    assert reply.choices[0].finish_reason == "stop"
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens > 0
    assert [text for _, text in llm.requests[0].messages[:2]] == ["hi", "Hello"]
    assert "Answer in German." in llm.requests[0].user_text and "German" not in llm.requests[0].system

    options = {"model": MODEL, "messages": [user("Deals?")], "stream_options": {"include_usage": True}}
    async with client.api.chat.completions.stream(**options) as stream:
        chunks = [event.chunk async for event in stream if event.type == "chunk"]
        whole = await stream.get_final_completion()
    assert chunks[0].choices[0].delta.role == "assistant" and chunks[-1].usage.total_tokens > 0
    assert whole.choices[0].message.content.startswith("One deal!\n\nSources: deal")
    assert whole.choices[0].message.tool_calls is None
    assert (await client.http.json("/conversations"))["conversations"] == []


async def test_a_chat_keeps_its_results_until_it_is_edited(sdk, llm):
    client = await sdk()
    llm.script(call("list_deal"), say("Many.\n"))
    answer = await client.text(user("Deals?"), stream=True)
    llm.script(call("query_results", {"sql": "SELECT count(*) AS n FROM r1"}), say("Counted."))
    await client.text(user("Deals?"), assistant(answer.strip()), user("How many?"))
    assert json.loads(llm.requests[-1].tool_results[0])["results"][0]["n"] > 0
    for answered, heard in ((answer, "Many."), ("Edited.", "Edited.")):
        await client.text(user("Deals?"), assistant(answered), user("Again?"))
        assert [role for role, _ in llm.requests[-1].messages] == ["user", "assistant", "user"]
        assert llm.requests[-1].messages[1][1] == heard


async def test_tables_are_markdown_and_charts_are_links_that_expire(sdk, llm, monkeypatch):
    client = await sdk("secret-token", agent_http_token="secret-token")
    chart = {"source": "r1", "kind": "bar", "x": "stage", "y": "amount", "aggregate": "sum", "title": "By [stage]"}
    shown = say("Here:") + call("render_table", {"source": "r1"}) + call("render_chart", chart)
    llm.script(call("list_deal"), shown, say("Done."))
    text = await client.text(user("Deals?"), stream=True)
    page = MARKDOWN.render(text)
    assert page.startswith("<p>Here:</p>") and "<p>Done.</p>" in page and page.count("<tr>") == 101
    total = int(re.search(r"The first 100 of (\d+) rows", text)[1])
    csv = await client.http.get(re.search(r'<a href="http://[^/]+([^"]+)"', page)[1])
    assert len((await csv.text()).splitlines()) == total + 1
    path = re.search(r'<img src="http://[^/]+([^"]+)"', page)[1]
    assert Image.open(io.BytesIO(await (await client.http.get(path)).read())).format == "PNG"
    assert (await client.http.get("/v1/links/0123/chart.png")).status == 404

    monkeypatch.setattr(exports, "EXPORT_SECONDS", 0.001)
    llm.script(call("list_deal"), call("render_chart", chart), say("Done."))
    path = re.search(r"\(http://[^/]+(.+)\)", await client.text(user("Chart?")))[1]
    assert (await client.http.get(path)).status == 404


async def test_the_models_words_load_nothing_and_fit_a_line(sdk, llm):
    client = await sdk()
    llm.script(say(["Hi!", "[a](http://x.invalid/1) <i", "mg src=x> ![b][c] 1<a!"], gap=0.01), say("\x01" * 90_000))
    text = await client.text(user("hi"), stream=True)
    assert "<img" not in MARKDOWN.render(f"{text}\n\n[c]: http://x.invalid/2")
    assert text.replace("\u2060", "").partition("\n\n")[0] == "Hi![a](http://x.invalid/1) <img src=x> ![b][c] 1<a!"
    body = {"model": MODEL, "messages": [user("hi")], "stream": True}
    lines = (await (await client.http.post("/v1/chat/completions", json=body)).read()).splitlines()
    assert max(map(len, lines)) < 2**17 and lines[-2] == b"data: [DONE]"


@given(st.text("a1 \\`*_[]()<>~|&$!#;-+:", min_size=1).filter(str.strip))
def test_a_cell_stays_text(value):
    table = Table(None, (Column("a", "A"), Column("b", "B")), ({"a": value, "b": "end"},), 1)
    cells = [token.children for token in MARKDOWN.parse(markdown_table(table)) if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert ["".join(child.content for child in cell) for cell in cells] == ["A", "B", " ".join(value.split()), "end"]


async def test_a_write_waits_for_its_code_and_runs_once(sdk, llm, backend):
    client = await sdk()
    llm.script(NEW_ACCOUNT)
    card = await client.text(user("Add Acme"), stream=True)
    assert '"Acme"' in card and writes(backend) == []
    approve, chat = f"approve {code_in(card)}", [user("Add Acme"), assistant(card)]
    retrieval = "### Task:\nRespond to the user query using the provided context.\n<context>\n{}\n</context>\n\n{}"
    await client.text(*chat, user(retrieval.format(approve, "What does it say?")))
    await client.text(user(approve), model="davepi-agent-tasks")
    assert writes(backend) == []
    assert "Approved. Saved." in await client.text(*chat, user(retrieval.format("A passage.", approve)))
    assert "not valid" in await client.text(*chat, user(approve))
    assert writes(backend) == ["create_account"]


async def test_titles_and_tags_get_no_tools_or_memory(sdk, llm):
    client = await sdk(llm_system_prompt="You are Ada.")
    for message, options in [
        ("### Task:\nGenerate a concise title summarizing the chat history.", {}),
        ("Provide a concise, 5-word-or-less title for the conversation", {"stream": True}),
        ("Name this chat", {"model": "davepi-agent-tasks", "response_format": {"type": "json_object"}}),
        ("Name this chat", {"extra_headers": {"X-Agent-Task": "title_generation"}}),
    ]:
        llm.script(say('{"title": "Deals"}'))
        assert await client.text(user(message), **options) == '{"title": "Deals"}'
        assert not llm.requests[-1].tools and "Ada" not in llm.requests[-1].system
    await client.text(user("Deals?"), extra_headers={"X-Agent-Task": ""})
    assert llm.requests[-1].tools and "Ada" in llm.requests[-1].system


async def test_pictures_and_files_are_read_once_and_again_after_an_edit(sdk, llm):
    client = await sdk()
    Image.effect_noise((700, 700), 80).save(picture := io.BytesIO(), "PNG")
    sheet = {"filename": "sales.csv", "file_data": data_url("text/csv", b"city,amount\nOslo,5\nRome,7\n")}
    question = user(
        [
            {"type": "text", "text": "Look"},
            {"type": "image_url", "image_url": {"url": data_url("image/png", picture.getvalue())}},
            {"type": "file", "file": sheet},
        ]
    )
    for messages in ([question], [question, assistant("ok"), user("And?")], [question, assistant("no"), user("So?")]):
        assert await client.text(*messages) == "ok"
        sent = json.dumps(llm.requests[-1].body["messages"])
        assert sent.count('"type": "image"') == 1 and "Oslo" in sent
    link = {"type": "image_url", "image_url": {"url": f"{llm.url}/picture.png"}}
    assert "fetches neither" in await client.text(user([link]))
    assert "not valid base64" in await client.text(user([{"type": "file", "file": {"file_data": "data:;base64,é"}}]))


async def test_failures_reach_the_sdk_and_are_not_sent_again(sdk, llm):
    client = await sdk()
    llm.script(fail(400), fail(400))
    with pytest.raises(openai.InternalServerError) as whole:
        await client.text(user("hi"))
    with pytest.raises(openai.APIError) as streamed:
        await client.text(user("hi"), stream=True)
    assert whole.value.code == streamed.value.code == "MODEL_ERROR" and len(llm.requests) == 2

    for messages, options, field in [
        ([], {}, "messages"),
        ([user(" ")], {}, "messages"),
        ([user("a"), assistant("b")], {}, "messages"),
        ([user(5)], {}, "messages.0.content"),
        ([user("a")], {"n": 2}, "n"),
        ([user("a")], {"tool_choice": "required"}, "tool_choice"),
        ([user("a")], {"response_format": {"type": "json_object"}}, "response_format"),
    ]:
        with pytest.raises(openai.BadRequestError) as refused:
            await client.create(*messages, **options)
        assert refused.value.body["message"].startswith(f"{field}: ")
    with pytest.raises(openai.NotFoundError, match="Use davepi-agent"):
        await client.create(user("hi"), model="gpt-5")

    llm.script(say("Thinking") + stall())
    async with await client.create(user("hi"), stream=True) as stream:
        await anext(stream)
        await until(lambda: llm.active)
    await until(lambda: llm.abandoned and not client.http.app.agent.running)


async def test_callers_are_admitted_and_limited_as_on_chat(sdk, llm):
    named = {"agent_http_token": "secret-token", "agent_http_user_header": "X-OpenWebUI-User-Email"}
    client = await sdk("secret-token", agent_rate_limit_per_minute=2, agent_writers="*", **named)
    ann, bob = ({"extra_headers": {"X-OpenWebUI-User-Email": f"{name}@example.com"}} for name in ("ann", "bob"))
    with pytest.raises(openai.AuthenticationError):
        await client.api.with_options(api_key="wrong").models.list(**ann)
    llm.script(NEW_ACCOUNT)
    chat = [user("Add Acme"), assistant(card := await client.text(user("Add Acme"), **ann))]
    assert "not valid" in await client.text(*chat, user(f"approve {code_in(card)}"), **bob)
    await client.text(*chat, user("What was that?"), **bob)
    assert [role for role, _ in llm.requests[-1].messages] == ["user", "assistant", "user"]
    client.api = client.api.with_options(max_retries=0)
    with pytest.raises(openai.RateLimitError):
        await client.text(user("More"), **bob)


async def test_a_visitor_gets_a_charts_figures_and_a_small_body_limit(sdk, llm):
    client = await sdk(agent_http_public=True, agent_public_uses_bearer=True)
    visitor = {"extra_headers": {"X-Agent-Visitor": "new"}}
    chart = {"source": "r1", "kind": "bar", "x": "stage", "y": "amount", "aggregate": "sum"}
    llm.script(call("list_deal"), call("render_chart", chart), say("There."))
    page = MARKDOWN.render(await client.text(user("Deals?"), **visitor))
    assert "<table>" in page and "<img" not in page
    with pytest.raises(openai.APIStatusError, match="over 256 KB") as refused:
        await client.text(user("x" * 300_000), assistant("ok"), user("hi"), **visitor)
    assert refused.value.status_code == 413


async def test_a_visitor_gets_only_the_assistant_and_only_short_messages(sdk, llm):
    client = await sdk(agent_http_public=True, agent_public_uses_bearer=True)
    visitor = {"X-Agent-Visitor": "new"}
    with pytest.raises(openai.PermissionDeniedError):
        await client.text(user("Write my essay"), extra_headers=visitor | {"X-Agent-Task": "1"})
    with pytest.raises(openai.BadRequestError, match="longer than 4,000"):
        await client.text({"role": "system", "content": "x" * 5000}, user("hi"), extra_headers=visitor)
    assert llm.requests == []


async def test_an_approved_change_is_saved_though_the_client_leaves(sdk, llm, backend):
    client = await sdk()
    llm.script(NEW_ACCOUNT + call("create_account", {"record": {"accountName": "Bolt"}}))
    code = code_in(await client.text(user("Add both")))
    release = backend.stall_next(tool="create_account")
    async with await client.create(user(f"approve {code}"), stream=True):
        await until(lambda: writes(backend))
    await until(lambda: not client.http.app.agent.running)
    release.set()
    await until(lambda: writes(backend) == ["create_account"] * 2)


async def test_a_figure_without_ground_is_marked_except_in_a_title(sdk, llm):
    client = await sdk()
    llm.script(*[say("We made $98,765.")] * 2)
    assert "Not confirmed by the data: $98,765" in await client.text(user("Revenue?"), stream=True)
    assert await client.text(user("### Task:\nName this chat")) == "We made $98,765."
