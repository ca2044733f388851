"""Which tools a caller has, and which writes need asking."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from davepi_agent.core.callers import Caller
from davepi_agent.core.tools import Offer, Tool

_EDITS = ("create_", "update_", "delete_", "restore_")


def matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


@dataclass(frozen=True, slots=True)
class Policy:
    writes: Literal["ask", "allow", "deny"]
    auto_approve: tuple[str, ...]
    # A tool must match every one of these lists, so a specialist's can only narrow the agent's.
    allow: tuple[tuple[str, ...], ...]
    deny: tuple[str, ...]
    # Whom a member who may not write is sent to.
    writers: tuple[str, ...]

    def narrow(self, offer: Offer, caller: Caller) -> tuple[Offer, dict[str, Tool]]:
        # Members who may not write are still offered the tools: a room's prompt is the same for all its speakers.
        read_only = self.writes == "deny" or (not caller.may_write and caller.kind != "member")
        return _narrow(self, offer, read_only)

    def lists(self, name: str) -> bool:
        return not matches(name, self.deny) and all(matches(name, globs) for globs in self.allow)

    def approves(self, name: str) -> bool:
        return self.writes == "allow" or matches(name, self.auto_approve)

    @property
    def not_a_writer(self) -> str:
        who = f"one of {', '.join(self.writers)} to make the change, or " if self.writers else ""
        return f"Not done: this person may only read. They can ask {who}the operator to add them to AGENT_WRITERS."


@lru_cache(maxsize=64)
def _narrow(policy: Policy, offer: Offer, read_only: bool) -> tuple[Offer, dict[str, Tool]]:
    tools = {
        tool.name: tool
        for tool in offer.tools
        if not (read_only and tool.writes and tool.approval != "always")
        and not matches(tool.name, policy.deny)
        # An allow list may name get_order alone, so that a record can be looked up and none listed.
        and all(
            not matches(each, policy.deny) if each == f"list_{tool.group}" else policy.lists(each)
            for each in tool.reads
        )
        # The agent's own helpers read no data of their own, so an allow list need not name them.
        and (not (tool.group or tool.writes) or tool.approval == "indirect" or policy.lists(tool.name))
    }
    if not any(tool.group and tool.name.startswith(_EDITS) for tool in tools.values()):
        tools = {name: tool for name, tool in tools.items() if tool.approval != "indirect"}
    return Offer(tuple(tools.values()), offer.guides, offer.groups), tools
