"""A tenant of the test's own on the dAvePi at DAVEPI_REAL_URL, which must have no rate limits (NODE_ENV=test)."""

import json
import os
import uuid

import aiohttp
import pytest

from tests.davepi.people import PASSWORD


class Tenant:
    """Talks to dAvePi without the agent, to set records up and to see what became of them."""

    def __init__(self, session, email, key):
        self._session, self.email, self.key = session, email, key

    async def batch(self, calls):
        body = [
            {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": {"name": name, "arguments": args}}
            for n, (name, args) in enumerate(calls)
        ]
        headers = {"Authorization": f"Bearer {self.key}", "Accept": "application/json, text/event-stream"}
        async with self._session.post("/mcp", json=body, headers=headers) as response:
            lines = (await response.text()).split("\n")
        replies = sorted((json.loads(line[5:]) for line in lines if line.startswith("data:")), key=lambda r: r["id"])
        assert not any(reply["result"].get("isError") for reply in replies), replies
        return [json.loads(reply["result"]["content"][0]["text"]) for reply in replies]

    async def create(self, resource, *records):
        return await self.batch((f"create_{resource}", {"record": record}) for record in records)

    async def rows(self, resource):
        [page] = await self.batch([(f"list_{resource}", {"perPage": 200, "sort": "_id:asc"})])
        return page["results"]


@pytest.fixture
def real_url():
    return os.environ.get("DAVEPI_REAL_URL") or pytest.skip("Set DAVEPI_REAL_URL to a dAvePi run with NODE_ENV=test")


@pytest.fixture
async def register(real_url):
    async def new_tenant(**key):
        user = {"first_name": "A", "last_name": "B", "email": f"{uuid.uuid4().hex}@example.com", "password": PASSWORD}
        async with session.post("/register", json=user) as response:
            signed_in = {"Authorization": f"Bearer {(await response.json())['accessToken']}"}
        async with session.post("/api/auth/api-keys", json={"name": "test"} | key, headers=signed_in) as response:
            return Tenant(session, user["email"], (await response.json())["key"])

    async with aiohttp.ClientSession(real_url, raise_for_status=True) as session:
        yield new_tenant
