"""What `doctor` asks of the model, the store and the tool patterns. dAvePi and each channel have their own checks."""

import asyncio
import difflib
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Check
from davepi_agent.core.errors import AgentError
from davepi_agent.core.messages import UserMessage
from davepi_agent.core.model import Model, ModelRequest, ToolDefinition
from davepi_agent.core.storage.store import Store
from davepi_agent.core.tools import ToolPrompt, Toolset
from davepi_agent.davepi.connection import DavepiConnection
from davepi_agent.davepi.doctor import tool_names
from davepi_agent.engine.prompt import build_prompt
from davepi_agent.engine.run import Dependencies
from davepi_agent.engine.transcript import BYTES_PER_TOKEN
from davepi_agent.mcp_servers.toolset import McpServers
from davepi_agent.tools.policy import matches

from .agent_file import AgentFile
from .settings import Settings

log = logging.getLogger(__name__)

OPERATOR = Caller("operator", "doctor", "doctor", may_write=True)
PING = ToolDefinition("ping", "Tests the connection.", {"type": "object", "properties": {"note": {"type": "string"}}})
RETRY_SECONDS = 10


async def check_model(subject: str, model: Model, dependencies: Dependencies) -> list[Check]:
    """Sends the prompt and the tools of a real first question, since a server may refuse those and take a toy's."""
    offered = ToolPrompt((), "")
    # The backend's own check says why it has no tools to give.
    with suppress(AgentError):
        offered = await dependencies.toolbox.tool_prompt(OPERATOR)
    tools = (*(tool for tool in offered.tools if tool.name != PING.name), PING)
    prompt = build_prompt(dependencies.instructions, ToolPrompt(tools, offered.guidance), "")
    reply = await model.respond(
        ModelRequest(prompt.system, tools, [UserMessage.of("Call the ping tool now.")]), lambda _: None
    )
    if (tokens := prompt.size // BYTES_PER_TOKEN) > model.context_tokens:
        fix = "Raise LLM_CONTEXT_TOKENS or the server's window, or lower AGENT_TOOL_LIMIT."
        return [Check(subject, False, f"the prompt takes {tokens:,} of {model.context_tokens:,} tokens. {fix}")]
    if any(not call.fault for call in reply.message.calls):
        return [Check(subject, True, "answers, and calls tools")]
    if reply.message.calls:
        return [Check(subject, False, "writes its tool calls as text. Turn on the server's parser for tool calls.")]
    return [Check(subject, False, "answers, but did not call a tool when told to. Set LLM_MODEL to one that can.")]


async def check_store(store: Store) -> list[Check]:
    fault = await store.fault(thorough=True)
    return [Check("Store", not fault, f"{fault}. Check STORE_URL." if fault else "writes and reads")]


class PatternCheck:
    """A deny pattern that matches no tool denies nothing, and nobody would notice."""

    def __init__(
        self,
        settings: Settings,
        file: AgentFile,
        tools: Toolset,
        davepi: DavepiConnection | None,
        servers: McpServers | None,
    ) -> None:
        self._settings, self._tools, self._davepi, self._servers = settings, tools, davepi, servers
        self._team = bool(file.team)
        # These fail closed, so one pattern that matches is enough.
        granting = {"AGENT_TOOLS_ALLOW": settings.agent_tools_allow, "AGENT_AUTO_APPROVE": settings.agent_auto_approve}
        granting |= {f"Specialist {each.key!r}, tools": each.tools or () for each in file.team}
        self._granting = {subject: patterns for subject, patterns in granting.items() if patterns}

    async def check(self) -> list[Check]:
        return await self._findings() or []

    async def log_failures(self) -> None:
        """For a daemon, whose backend may come up after it."""
        while (findings := await self._findings()) is None:  # noqa: ASYNC110
            await asyncio.sleep(RETRY_SECONDS)
        for finding in findings:
            if not finding.ok:
                log.error("%s: %s", finding.subject, finding.detail)

    async def _findings(self) -> list[Check] | None:
        """None while a source of tools is down."""
        if not self._settings.agent_tools_deny and not self._granting:
            return []
        names = {"delegate"} if self._team else set()
        try:
            if self._servers and not all(check.ok for check in await self._servers.check()):
                return None
            names |= await tool_names(self._davepi, OPERATOR) if self._davepi else set()
        except AgentError:
            return None
        # In per-user mode the backend has no offer for someone who is not linked.
        with suppress(AgentError):
            names |= {tool.name for tool in (await self._tools.offer(OPERATOR)).tools}
        return _judge(self._settings.agent_tools_deny, self._granting, names)


def _judge(denied: tuple[str, ...], granting: Mapping[str, tuple[str, ...]], names: Collection[str]) -> list[Check]:
    groups = [*(("AGENT_TOOLS_DENY", (pattern,)) for pattern in denied), *granting.items()]
    checks = []
    for subject, patterns in groups:
        if count := sum(matches(name, patterns) for name in names):
            checks.append(Check(subject, True, f"{', '.join(patterns)} matches {count} of {len(names)} tools"))
        else:
            nearest = ", ".join(difflib.get_close_matches(patterns[0].lower(), sorted(names), 3, 0)) or "none"
            checks.append(Check(subject, False, f"{', '.join(patterns)} matches no tool. The nearest: {nearest}."))
    return checks
