import pytest

from davepi_agent.core.errors import ConfigError
from tests.fakes.llm import call, fail, stall

from .conftest import first, read_all, refusal

PUBLIC = {"agent_http_public": True, "agent_public_uses_bearer": True}
TOKEN = {"Authorization": "Bearer secret"}
SHOP = "https://shop.example"


async def new_visitor(client):
    return {"X-Agent-Visitor": (await client.get("/me")).headers["X-Agent-Visitor"]}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"agent_http_host": "0.0.0.0"}, "AGENT_HTTP_TOKEN"),
        ({"agent_cors_origins": "*"}, "AGENT_CORS_ORIGINS"),
        ({"agent_cors_origins": "shop.example"}, "AGENT_CORS_ORIGINS"),
        ({"agent_http_public": True}, "DAVEPI_CLIENT_ID"),
        ({"port": "http"}, "PORT"),
    ],
)
async def test_unsafe_settings_stop_start_up(serve, settings, named):
    with pytest.raises(ConfigError, match=named):
        await serve(**settings)


async def test_a_port_in_use_is_a_config_error_and_port_wins(serve, make_app):
    taken = (await serve()).url.rsplit(":", 1)[1]
    with pytest.raises(ConfigError, match=f"port {taken}: .*in use. Change PORT"):
        await serve(port=taken)
    assert not (await make_app("http", agent_http_enabled=False)).channels


async def test_other_pages_cannot_act_as_the_local_operator(serve, llm):
    client = await serve()
    for headers in (
        {"Origin": SHOP},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example", "Origin": "http://localhost.rebound.example"},
        {"X-Forwarded-For": "203.0.113.7"},
        {"X-Agent-Visitor": "new"},
    ):
        assert await refusal(await client.chat(headers=headers)) == (403, "FORBIDDEN")
        assert await refusal(await client.get("/conversations", headers=headers)) == (403, "FORBIDDEN")
    assert (await client.get("/metrics", headers={"Host": "rebound.example"})).status == 403
    assert llm.requests == []
    for headers in ({"Origin": client.url}, {"Host": "localhost:5070"}, {"Host": "[::1]:5070"}):
        assert (await client.json("/me", headers))["kind"] == "operator"


async def test_only_listed_origins_get_cors_headers(serve):
    client = await serve(agent_cors_origins="HTTPS://Shop.Example:443/, http://localhost:3000")
    preflight = await client.request("OPTIONS", "/chat", headers={"Origin": SHOP})
    assert (preflight.status, preflight.headers["Access-Control-Allow-Origin"]) == (204, SHOP)
    assert "Last-Event-ID" in preflight.headers["Access-Control-Allow-Headers"]
    routed = {route.method for route in client.app.channels["http"].application.router.routes()} - {"HEAD"}
    assert set(preflight.headers["Access-Control-Allow-Methods"].split(", ")) == routed
    for response in (await client.chat(headers={"Origin": SHOP}), await client.chat("", {"Origin": SHOP})):
        assert response.headers["Access-Control-Allow-Origin"] == SHOP
        await response.read()
    other = await client.request("OPTIONS", "/chat", headers={"Origin": "https://other.example"})
    assert "Access-Control-Allow-Origin" not in other.headers


async def test_the_token_is_needed_even_on_loopback(serve):
    client = await serve(agent_http_token="secret")
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}, {"Authorization": "secret"}):
        assert await refusal(await client.chat(headers=headers)) == (401, "UNAUTHORIZED")
        assert (await client.get("/metrics", headers=headers)).status == 401
    assert (await client.json("/me", TOKEN | {"Host": "agent.example"}))["kind"] == "operator"
    assert (await client.get("/metrics", headers=TOKEN)).status == (await client.get("/health")).status == 200


async def test_in_public_only_the_token_makes_an_operator(serve):
    client = await serve(**PUBLIC)
    assert (await client.json("/me"))["kind"] == "visitor"
    assert (await client.get("/metrics")).status == (await client.get("/me", headers=TOKEN)).status == 403
    assert (await client.chat(headers={"Host": "rebound.example", "Origin": "http://rebound.example"})).status == 403
    client = await serve(**PUBLIC, agent_http_token="secret")
    assert (await client.json("/me", TOKEN))["kind"] == "operator"
    assert (await client.json("/me", TOKEN | {"X-Agent-Visitor": "new"}))["kind"] == "visitor"


async def test_visitors_reach_only_what_is_their_own(serve, llm):
    client = await serve(**PUBLIC)
    ann, bob = await new_visitor(client), await new_visitor(client)
    llm.script(call("render_table", {"rows": [{"a": 1}]}))
    response = await client.chat(headers=ann, conversationId="c")
    table = first(await read_all(response), "render")["payload"]
    forged = {"X-Agent-Visitor": ann["X-Agent-Visitor"].split(".")[0] + "." + bob["X-Agent-Visitor"].split(".")[1]}
    for path in ("/conversations/c", table["csvUrl"], f"/turns/{response.headers['X-Turn-Id']}/events"):
        assert [(await client.get(path, headers=who)).status for who in (ann, bob, forged, {})] == [200, 404, 404, 404]
    assert (await client.json("/conversations", bob))["conversations"] == []
    llm.script(stall())
    running = await client.chat(headers=ann)
    assert (await client.post(f"/turns/{running.headers['X-Turn-Id']}/cancel", headers=bob)).status == 404


async def test_visitors_get_no_tool_results_and_no_error_detail(serve, llm):
    client = await serve(**PUBLIC)
    visitor = await new_visitor(client)
    llm.script(call("list_deal") + call("list_deal", {"filter": {"nope": 1}}), fail(400, message="quota of org-42"))
    seen = await read_all(await client.chat(headers=visitor, conversationId="c"))
    results = sorted((frame.data["result"] for frame in seen if frame.event == "tool_result"), key=len)
    assert results == [{}, {"error": True, "content": ["The tool failed."]}]
    later = await (await client.chat(headers=visitor, conversationId="c", stream=False)).json()
    everything = str([seen, later, await client.json("/conversations/c", visitor)])
    assert seen[-1].event == "error" and "org-42" not in everything and "model" not in everything.lower()


async def test_a_visitor_cannot_escape_the_limit(serve):
    client = await serve(**PUBLIC, agent_rate_limit_per_minute=3)
    visitor = await new_visitor(client)
    assert [(await client.chat(headers=visitor, stream=False)).status for _ in range(4)] == [200, 200, 200, 429]
    claims = [{}, {"X-Agent-Visitor": "é.x".encode().hex()}, {"X-Forwarded-For": "203.0.113.7"}]
    replies = [await client.chat(headers=headers, stream=False) for headers in claims]
    assert [reply.status for reply in replies] == [200, 200, 429]
    assert replies[-1].headers["Retry-After"] == "60"


async def test_behind_a_proxy_each_address_has_its_own_limit(serve):
    client = await serve(**PUBLIC, agent_rate_limit_per_minute=1, agent_http_proxies=1)
    hops = ["203.0.113.7", "198.51.100.1, 203.0.113.7", "203.0.113.8", "2001:db8::1", "2001:db8::2"]
    statuses = [(await client.get("/me", headers={"X-Forwarded-For": each})).status for each in hops]
    assert statuses == [200, 429, 200, 200, 429]


async def test_visitor_tokens_outlast_a_restart_without_a_secret(serve):
    client = await serve(**PUBLIC, store_url="sqlite:agent.sqlite")
    visitor = await new_visitor(client)
    await client.chat(headers=visitor, conversationId="c", stream=False)
    await client.app.close()
    client = await serve(**PUBLIC, store_url="sqlite:agent.sqlite")
    assert len((await client.json("/conversations/c", visitor))["history"]) == 2
