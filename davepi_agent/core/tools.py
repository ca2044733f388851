"""The seams between the loop, the policies and the tools."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from .callers import Caller
from .context import TurnContext
from .messages import ToolCall, ToolResult
from .model import ToolDefinition
from .storage.codec import Json, JsonObject
from .writes import Change, FieldChange

# The agent's own tools. No other source of tools may take one of these names.
RESERVED_NAMES = (
    "use_resource",
    "call_tool",
    "query_results",
    "render_table",
    "render_chart",
    "remember",
    "read_skill",
    "draft_skill",
    "delegate",
    "change_records",
    "undo_change",
    "schedule_task",
    "watch_query",
    "my_schedules",
    "manage_schedule",
)


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    # With `additionalProperties: false`, arguments are checked against this before the toolset sees them.
    parameters: JsonObject
    writes: bool = False
    # The resource or server that the router files it under. Tools without one are always offered directly.
    group: str = ""
    # For a write. "always": it changes no record, so it is asked whatever AGENT_WRITES says. "indirect": it writes
    # through other tools, and policy judges it by them too.
    approval: Literal["policy", "always", "indirect"] = "policy"
    # The list_ tools of the resources that it reads. Policy that withholds one of those withholds this too.
    reads: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Offer:
    """What one caller may use. A toolset returns the same object until that changes, so wrappers cache by it."""

    tools: tuple[Tool, ...] = ()
    # Sections of the system prompt. Each is given the names of the tools that policy has left on offer.
    guides: tuple[Callable[[frozenset[str]], str], ...] = ()
    # For each group, what `use_resource` says about it.
    groups: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False)
class ToolPrompt:
    """An offer as the model gets it."""

    tools: tuple[ToolDefinition, ...]
    guidance: str


class Toolset(ABC):
    @abstractmethod
    async def offer(self, caller: Caller) -> Offer:
        """Called for every turn and call, so it answers from a cache. An outage gives fewer tools, not an error."""

    @abstractmethod
    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        """Run a tool. A `str` reaches the model as it is, and anything else as JSON.

        `ToolError` goes back to the model. Any other error ends the turn.
        """

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        """What a write would change right now, or None if this call needs no approval."""
        return Change("run", call.name, tuple(FieldChange(name, None, value) for name, value in call.args.items()))


class Toolbox(Protocol):
    """Tools as the loop uses them: a step at a time, because the writes of one step are one decision."""

    async def offer(self, caller: Caller) -> Offer: ...

    async def tool_prompt(self, caller: Caller) -> ToolPrompt: ...

    def resolve(self, call: ToolCall) -> ToolCall:
        """The real call behind a routed one."""

    async def run(self, calls: Sequence[ToolCall], context: TurnContext, report: Callable[[ToolResult], None]) -> None:
        """Report each call's result as soon as it is known."""
