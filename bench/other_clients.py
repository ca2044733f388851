"""The interfaces for OpenAI and MCP clients, asked through their SDKs."""

import json

from mcp import Client
from openai import AsyncOpenAI

from .interfaces import Chat


class OpenAi(Chat):
    """Each person's chat grows by every answer, and is sent whole with the next question."""

    async def prepare(self, stack):
        settings, self._chats = await super().prepare(stack), {}
        self._client = await stack.enter_async_context(AsyncOpenAI(base_url=f"{self.url}/v1", api_key="unused"))
        return settings

    async def ask(self, person, question, history):
        messages = [*self._chats.get(person, history), {"role": "user", "content": question}]
        chunks = await self._client.chat.completions.create(model="davepi-agent", messages=messages, stream=True)
        answer = "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])
        self._chats[person] = [*messages, {"role": "assistant", "content": answer}]
        return answer


class McpAsk(Chat):
    def __init__(self, mode="2026-07-28"):
        self._mode = mode

    async def prepare(self, stack):
        self._stack = stack
        return await super().prepare(stack)

    async def connect(self, daemon):
        await super().connect(daemon)
        self._client = await self._stack.enter_async_context(Client(f"{self.url}/mcp", mode=self._mode))

    async def ask(self, person, question, history):
        return (await self._client.call_tool("ask", {"question": question})).content[0].text


class McpQuery(McpAsk):
    """No model takes part. The answer is the number of deals."""

    async def ask(self, person, question, history):
        sql = "SELECT stage, count(*) AS deals, max(amount) FROM deal GROUP BY 1"
        result = await self._client.call_tool("query_results", {"sql": sql})
        return str(sum(row["deals"] for row in json.loads(result.content[0].text)["results"]))
