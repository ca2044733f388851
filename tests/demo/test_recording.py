"""The sample backend against what a real dAvePi 2.2.1 was recorded to say."""

import json
import re
from functools import reduce
from pathlib import Path

import aiohttp

from davepi_agent.demo.backend import User

FIXTURES = Path(__file__).parent.parent / "fixtures"
PLACEHOLDER = re.compile(r"\{\{([\w:]+)\}\}")


def recorded(name):
    return json.loads((FIXTURES / name).read_text(encoding="utf-8"))


def filled(value, known):
    def replace(match):
        name = match[1]
        return "x" * int(name[4:]) if name.startswith("pad:") else known.get(name, match[0])

    return json.loads(PLACEHOLDER.sub(replace, json.dumps(value)))


def masked(actual, expected):
    """`actual`, with the expected text wherever the two differ only in wildcards or in the key order of JSON."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: masked(value, expected.get(key)) for key, value in actual.items()}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return [masked(*pair) for pair in zip(actual, expected, strict=True)]
    if isinstance(actual, str) and isinstance(expected, str):
        if expected.startswith(("{\n", "[\n")):
            same = masked(json.loads(actual), json.loads(expected)) == json.loads(expected)
        else:
            same = re.fullmatch(".+".join(map(re.escape, re.split(r"\{\{any_\w+\}\}", expected))), actual)
        return expected if same else actual
    return actual


async def send(http, request):
    body = None if request["body"] is None else json.dumps(request["body"])
    async with http.request(request["method"], request["path"], headers=request["headers"], data=body) as response:
        text = (await response.text()).removeprefix("event: message\ndata: ")
        headers = {"content-type": response.headers["Content-Type"]} if response.status != 204 else {}
        return {"status": response.status, "headers": headers, "body": json.loads(text) if text else None}


async def fixtures_for_mcp(backend, http, alice_id):
    backend.add_client("pk_example")
    backend.access_ttl = -1
    async with http.post("/login", json={"email": "alice@example.com", "password": "example-password"}) as response:
        expired = (await response.json())["accessToken"]
    alice = User(alice_id, "alice@example.com", "", "Alice", "Example")
    return {"expired_access": expired, "agent_key": backend.api_key(alice, ["agent"])}


async def test_replays_every_exchange(backend):
    exchanges, known = recorded("exchanges.json"), {}
    assert len(exchanges) == 72
    async with aiohttp.ClientSession(backend.url) as http:
        for exchange in exchanges:
            if exchange["request"]["path"] == "/mcp" and "agent_key" not in known:
                known |= await fixtures_for_mcp(backend, http, known["alice_id"])
            actual = await send(http, filled(exchange["request"], known))
            for name, path in exchange.get("capture", {}).items():
                known[name] = reduce(dict.__getitem__, path.split("."), actual["body"])
            expected = filled(exchange["response"], known)
            assert masked(actual, expected) == expected, exchange["name"]


def without_prose(value):
    if isinstance(value, dict):
        return {key: without_prose(item) for key, item in value.items() if key not in ("description", "title")}
    return value


async def test_tools_have_the_recorded_names_and_input_schemas(client):
    tools = (await client.rpc("tools/list"))["tools"]
    assert list(map(without_prose, tools)) == list(map(without_prose, recorded("tools-list.json")["tools"]))


async def test_describe_is_the_recorded_one(client):
    assert await client.get("/_describe") == (200, recorded("describe.json"))


async def test_replays_every_write_over_rest(backend, user):
    async with aiohttp.ClientSession(backend.url) as http:
        known = {
            "access": backend.api_key(user),
            "read_key": backend.api_key(user, scopes=["read"]),
            "user_id": user.id,
        }
        for exchange in recorded("write-exchanges.json"):
            actual = await send(http, filled(exchange["request"], known))
            known |= {name: actual["body"][key] for name, key in exchange.get("capture", {}).items()}
            expected = filled(exchange["response"], known)
            assert masked(actual, expected) == expected, exchange["name"]
