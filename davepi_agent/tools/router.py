"""Offers tools directly while they are few, and through two fixed tools when they are many."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from davepi_agent.core.callers import Caller
from davepi_agent.core.context import TurnContext
from davepi_agent.core.messages import ToolCall, ToolResult
from davepi_agent.core.model import ToolDefinition
from davepi_agent.core.tools import Offer, ToolPrompt

from .arguments import parsed
from .gate import Gate

USE_RESOURCE = ToolDefinition(
    "use_resource",
    "Get a resource's fields and its tools with full schemas. Only needed when the system prompt does not say enough.",
    {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
)
CALL_TOOL = ToolDefinition(
    "call_tool",
    "Run any tool named in the system prompt or by use_resource, such as list_R. No use_resource is needed first.",
    {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
        "required": ["name"],
    },
)


@dataclass(frozen=True)
class Router:
    gate: Gate
    limit: int

    async def offer(self, caller: Caller) -> Offer:
        return await self.gate.offer(caller)

    async def tool_prompt(self, caller: Caller) -> ToolPrompt:
        return _tool_prompt(await self.gate.offer(caller), self.limit)

    def resolve(self, call: ToolCall) -> ToolCall:
        if call.name != CALL_TOOL.name or call.fault:
            return call
        name, arguments = call.args.get("name"), parsed(call.args.get("arguments") or {}, {"type": "object"})
        # An argument in the wrong place would otherwise be lost, and a filter with it.
        if not isinstance(name, str) or not isinstance(arguments, dict) or call.args.keys() - {"name", "arguments"}:
            return replace(call, fault='call_tool takes only {"name": "<tool>", "arguments": {<its arguments>}}.')
        return ToolCall(call.id, name, arguments)

    async def run(self, calls: Sequence[ToolCall], context: TurnContext, report: Callable[[ToolResult], None]) -> None:
        others = []
        for call in calls:
            if call.name == USE_RESOURCE.name and not call.fault:
                report(_use_resource(call, await self.gate.offer(context.caller)))
            else:
                others.append(call)
        await self.gate.run(others, context, report)


@lru_cache(maxsize=64)
def _tool_prompt(offer: Offer, limit: int) -> ToolPrompt:
    routed = len(offer.tools) > limit and any(tool.group for tool in offer.tools)
    direct = [ToolDefinition(t.name, t.description, t.parameters) for t in offer.tools if not (routed and t.group)]
    names = frozenset(tool.name for tool in offer.tools)
    sections = [guide(names) for guide in offer.guides]
    if routed:
        sections.append("Run the tools that are named above, but not in your tool list, through call_tool.")
    return ToolPrompt(
        tuple([USE_RESOURCE, CALL_TOOL, *direct] if routed else direct), "\n\n".join(filter(None, sections))
    )


def _use_resource(call: ToolCall, offer: Offer) -> ToolResult:
    name = call.args.get("name")
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in offer.tools
        if tool.group and tool.group == name
    ]
    if not tools:
        valid = ", ".join(dict.fromkeys(tool.group for tool in offer.tools if tool.group))
        return ToolResult(call.id, call.name, f"No resource {name!r}. Valid: {valid}.", is_error=True)
    return ToolResult(call.id, call.name, {"about": dict(offer.groups).get(str(name), ""), "tools": tools})
