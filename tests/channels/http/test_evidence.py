"""Sources, unconfirmed figures, feedback and usage over HTTP."""

import tomllib

from davepi_agent.core.storage.personal_tokens import PersonalTokens
from tests.fakes.llm import call, say

from .conftest import first, read_all, refusal

WON = "SELECT count(*) AS deals, sum(amount) AS total FROM deal WHERE stage = 'won'"
OPERATOR = {"Authorization": "Bearer the-operators-token"}


async def ask(client, message, headers=None):
    """The turn's id and its `final`."""
    frames = await read_all(await client.chat(message, headers, conversationId="c"))
    return frames[0].id.partition(":")[0], first(frames, "final")


async def test_an_answer_carries_its_sources_and_unconfirmed_figures(serve, llm, backend):
    client = await serve()
    won = [deal for deal in backend.rows("deal") if deal["stage"] == "won"]
    total = sum(deal["amount"] for deal in won)
    llm.script(call("query_results", {"sql": WON}), say(f"{len(won)} deals made ${total:,}, or $71,234.56 a month."))
    _, final = await ask(client, "What did we win?")
    (source,) = final["sources"]
    assert final["unconfirmed"] == ["$71,234.56"] and len(llm.requests) == 2
    assert (source["sql"], source["filters"]) == (WON, ["stage = 'won'"])
    assert [(read["resource"], read["rows"]) for read in source["reads"]] == [("deal", len(backend.rows("deal")))]
    assert source["table"]["rows"] == [{"deals": len(won), "total": total}]
    stored = (await client.json("/conversations/c/messages"))["messages"][-1]["parts"][-1]
    assert stored == {"type": "evidence", "sources": [source], "unconfirmed": ["$71,234.56"]}

    # An answer from an earlier result has that result's source.
    llm.script(say(f"It was about ${total / 1000:,.0f}k."), say("You are welcome."))
    _, again = await ask(client, "How much, roughly?")
    assert (again["sources"], again["unconfirmed"]) == ([source], [])
    assert (await ask(client, "Thanks"))[1]["sources"] == []
    assert "Not confirmed" not in str(llm.requests[-1].body)

    typed = call("render_table", {"rows": [{"margin": 4100}]}) + call("query_results", {"sql": "SELECT 400 + 123 AS n"})
    llm.script(typed + call("get_deal", {"id": won[0]["_id"]}), say(f"4,100, 523 and {won[0]['amount']:,}."))
    _, invented = await ask(client, "And the margin?")
    assert invented["unconfirmed"] == ["4,100", "523"]
    assert [read["resource"] for source in invented["sources"] for read in source["reads"]] == ["deal"]


async def test_figures_typed_into_a_table_or_chart_are_checked(serve, llm):
    client = await serve()
    rows = [{"no": 1, "year": 2025, "age": "0-30 days", "n": 12}, {"no": 2, "year": 2026, "age": "90+", "n": 98765}]
    chart = {"kind": "bar", "x": "what", "y": "n"}
    llm.script(
        call("query_results", {"sql": "SELECT count(*) AS n FROM product"})
        + call("query_results", {"sql": "SELECT 777 AS k"}),
        call("render_table", {"rows": rows}) + call("render_table", {"sql": "SELECT '$4,321' AS cost"}),
        call("render_chart", {"rows": [{"what": "a", "n": 12}, {"what": "b", "n": 654.5}], **chart}),
        call("render_chart", {"sql": "SELECT name AS what, price AS n FROM product", **chart}),
        say("Here you are."),
    )
    assert (await ask(client, "Show me"))[1]["unconfirmed"] == ["98,765", "$4,321", "654.5"]


async def test_a_specialists_invention_is_no_ground_for_the_leader(serve, llm, tmp_path):
    (tmp_path / "agent.toml").write_text('[[team]]\nkey = "sales"\n')
    client = await serve()
    llm.script(
        call("delegate", {"agent": "sales", "task": "Count the products. I guess 555."}),
        call("query_results", {"sql": "SELECT count(*) AS n FROM product"}),
        say("12 products, not 555, in 77 shops."),
        say("12 products, not 555, in 77 shops."),
    )
    _, final = await ask(client, "How many products?")
    assert final["unconfirmed"] == ["555", "77"] and len(final["sources"]) == 1


async def test_a_visitor_gets_the_mark_and_no_sources(serve, llm):
    client = await serve(agent_http_public=True, agent_public_uses_bearer=True, agent_http_token="the-operators-token")
    llm.script(call("list_product", {}), say("That is $98,765."))
    _, final = await ask(client, "Prices?", {"X-Agent-Visitor": "new"})
    assert (final["sources"], final["unconfirmed"]) == ([], ["$98,765"])
    for path in ("/feedback", "/usage", "/usage/csv"):
        assert (await client.get(path, headers={"X-Agent-Visitor": "new"})).status in (401, 403)


async def test_the_operator_sees_what_was_rated_and_nothing_else(serve, llm):
    client = await serve(agent_http_token="the-operators-token", agent_tokens_per_person_per_day=900_000)
    tokens = PersonalTokens(client.app.store)
    ann, bob = [{"Authorization": f"Bearer {await tokens.add(name)}"} for name in ("ann", "bob")]
    llm.script(say("A private matter."), call("query_results", {"sql": WON}), say('It went "well".'), say("Hello."))
    await ask(client, "My secret", ann)
    turn, _ = await ask(client, "What did we win?", ann)
    await ask(client, "Hi", bob)
    own = f"/conversations/c/feedback/{turn}"

    for other in (bob, OPERATOR):
        assert await refusal(await client.request("PUT", own, json={"rating": "up"}, headers=other)) == (
            404,
            "NOT_FOUND",
        )
    assert (await client.request("PUT", own, json={"rating": "meh"}, headers=ann)).status == 400
    await client.request("PUT", own, json={"rating": "down", "comment": 'No "figure"\n\x1b'}, headers=ann)
    await client.request("PUT", own, json={"rating": "up"}, headers=ann)
    await client.request("DELETE", own, headers=bob)
    given = {"turnId": turn, "rating": "up", "comment": 'No "figure"\n\x1b'}
    assert await client.json("/conversations/c/feedback", ann) == {"feedback": [given]}

    listed = await client.json("/feedback", OPERATOR)
    (shared,) = listed["feedback"]
    assert (shared["person"], shared["question"], shared["answer"]) == (
        "http:ann",
        "What did we win?",
        'It went "well".',
    )
    assert [(source["sql"], source["table"]) for source in shared["sources"]] == [(WON, None)]
    assert tomllib.loads(shared["evalCase"]) == {"case": [{"question": "What did we win?", "sql": WON}]}
    assert "secret" not in str(listed) and "private" not in str(listed)
    assert (await client.json("/feedback?rating=down", OPERATOR))["feedback"] == []
    for path in ("/feedback", "/usage", "/usage/csv"):
        assert (await client.get(path, headers=ann)).status in (401, 403)

    usage = await client.json("/usage?days=7", OPERATOR)
    assert [(row["person"], row["channel"], row["turns"]) for row in usage["rows"]] == [
        ("http:ann", "http", 2),
        ("http:bob", "http", 1),
    ]
    assert usage["tokensPerPersonPerDay"] == 900_000
    assert [each["title"] for each in usage["renders"]] == ["Tokens by day", "By person", "By channel", "By day"]
    row = usage["rows"][0]
    lines = (await (await client.get("/usage/csv", headers=OPERATOR)).text("utf-8-sig")).splitlines()
    assert (
        lines[1] == f"{usage['to']},http:ann,http,2,{row['inputTokens']},{row['outputTokens']}" and row["inputTokens"]
    )

    await client.request("DELETE", "/conversations/c", headers=ann)
    assert (await client.json("/feedback", OPERATOR))["feedback"] == []
    assert [name for name in await client.app.store.scan("conversation") if "feedback" in name] == []
