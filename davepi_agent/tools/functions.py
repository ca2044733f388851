"""Plain Python functions as tools."""

import asyncio
import inspect
import logging
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_jsonable_python

from davepi_agent.core.callers import Caller
from davepi_agent.core.context import TurnContext
from davepi_agent.core.errors import BackendError, ConfigError, ToolError
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.problems import problems
from davepi_agent.core.storage.codec import Json, encode
from davepi_agent.core.tools import RESERVED_NAMES, Offer, Tool, Toolset
from davepi_agent.core.writes import Change, FieldChange

log = logging.getLogger(__name__)

Function = Callable[..., Any]
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_MARK = "__davepi_agent_tool__"


@dataclass(frozen=True, slots=True)
class _Sharing:
    read_only: bool = False
    share_with: Collection[str] = ()


def tool(
    *, read_only: bool = False, share_with: Collection[Literal["linked", "visitor"]] = ()
) -> Callable[[Function], Function]:
    """Mark a function as one that changes nothing, or offer it beyond the operator and members."""

    def mark(function: Function) -> Function:
        setattr(function, _MARK, _Sharing(read_only, share_with))
        return function

    return mark


class _FunctionTool:
    def __init__(self, function: Function) -> None:
        self._function, name = function, getattr(function, "__name__", "")
        if not _NAME.fullmatch(name) or name in RESERVED_NAMES:
            raise ConfigError(f"tools: {name or function!r} cannot be a tool's name. Use a function named otherwise.")
        self.options: _Sharing = getattr(function, _MARK, _Sharing())
        hints = get_type_hints(function, include_extras=True)
        self._callers = [parameter for parameter, hint in hints.items() if hint is Caller and parameter != "return"]
        # Under an alias, so that a parameter may have any name, such as `json` or `schema`.
        fields: dict[str, Any] = {}
        for each in inspect.signature(function).parameters.values():
            if each.name not in hints or each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise ConfigError(f"tools: the parameter {each.name} of {name} must be a named one with a type.")
            if each.name not in self._callers:
                default = ... if each.default is each.empty else each.default
                fields[f"field_{each.name}"] = hints[each.name], Field(default, alias=each.name)
        try:
            self._arguments: type[BaseModel] = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            schema = self._arguments.model_json_schema()
        except PydanticUserError:
            raise ConfigError(f"tools: a parameter of {name} has a type that JSON cannot hold.") from None
        self.tool = Tool(name, inspect.getdoc(function) or "", schema, not self.options.read_only, "functions")

    def arguments(self, call: ToolCall) -> dict[str, Any]:
        try:
            given = self._arguments.model_validate_json(encode(call.args))
        except ValidationError as error:
            first = problems(error)[0]
            raise ToolError(f"{call.name}, {first.path}: {first.message}") from None
        return {name.removeprefix("field_"): value for name, value in given}

    async def run(self, call: ToolCall, caller: Caller) -> Json:
        arguments = self.arguments(call) | dict.fromkeys(self._callers, caller)
        try:
            if inspect.iscoroutinefunction(self._function):
                result = await self._function(**arguments)
            else:
                result = await asyncio.to_thread(self._function, **arguments)
            # An ordinary decorator can hide that a function is async.
            return to_jsonable_python(await result if inspect.isawaitable(result) else result, inf_nan_mode="null")
        except ToolError:
            raise
        except Exception as error:
            # Its message may hold a secret, so only the log has it.
            log.error("The tool %s failed", call.name, exc_info=error)
            # A write may have got partway, so the turn ends and says that its outcome is unknown.
            raise (BackendError if self.tool.writes else ToolError)(f"{call.name} failed.") from None


class Functions(Toolset):
    def __init__(self, functions: Sequence[Function]) -> None:
        self._tools: dict[str, _FunctionTool] = {}
        for each in map(_FunctionTool, functions):
            if self._tools.setdefault(each.tool.name, each) is not each:
                raise ConfigError(f"tools: two functions are named {each.tool.name}.")
        self._offers: dict[str, Offer] = {}

    async def offer(self, caller: Caller) -> Offer:
        if caller.kind not in self._offers:
            tools = tuple(
                each.tool
                for each in self._tools.values()
                if caller.kind in ("operator", "member", *each.options.share_with)
            )
            self._offers[caller.kind] = Offer(tools, (self._guide,))
        return self._offers[caller.kind]

    async def preview(self, call: ToolCall, context: TurnContext) -> Change | None:
        """With the defaults too, since they are part of what is approved."""
        arguments = to_jsonable_python(self._tools[call.name].arguments(call), fallback=str)
        return Change("run", call.name, tuple(FieldChange(name, None, value) for name, value in arguments.items()))

    async def call(self, call: ToolCall, context: TurnContext) -> Json:
        return await self._tools[call.name].run(call, context.caller)

    def _guide(self, offered: frozenset[str]) -> str:
        tools = [each.tool for name, each in self._tools.items() if name in offered]
        lines = [f"- {each.name}({', '.join(each.parameters['properties'])}): {_first_line(each)}" for each in tools]
        return "\n".join(["Tools of the resource functions:", *lines]) if lines else ""


def _first_line(tool: Tool) -> str:
    return tool.description.partition("\n")[0]
