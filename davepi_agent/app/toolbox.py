"""Puts the router and the gate in front of the tools, for the agent and for each specialist."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from davepi_agent.changes.proposals import Proposals
from davepi_agent.core.model import Model
from davepi_agent.core.tools import Toolbox, Toolset
from davepi_agent.engine.prompt import Snapshots
from davepi_agent.schedules.tools import SCHEDULE_TOOLS
from davepi_agent.tools.combined import Combined
from davepi_agent.tools.delegate import Specialist, Team
from davepi_agent.tools.gate import Gate
from davepi_agent.tools.policy import Policy
from davepi_agent.tools.router import Router

from .agent_file import SpecialistEntry
from .settings import Settings


def build_policy(settings: Settings) -> Policy:
    allow = (settings.agent_tools_allow,) if settings.agent_tools_allow else ()
    return Policy(
        settings.agent_writes, settings.agent_auto_approve, allow, settings.agent_tools_deny, settings.agent_writers
    )


def build_toolbox(
    settings: Settings,
    tools: Toolset,
    proposals: Proposals,
    team: Sequence[SpecialistEntry],
    model_of: Callable[[SpecialistEntry], Model],
    snapshots: Snapshots | None,
) -> Toolbox:
    policy = build_policy(settings)

    def build(specialist: SpecialistEntry) -> Specialist:
        narrowed = policy if specialist.tools is None else replace(policy, allow=(*policy.allow, specialist.tools))
        # What it scheduled would later run with all the leader's tools.
        narrowed = replace(narrowed, deny=(*narrowed.deny, *SCHEDULE_TOOLS))
        toolbox = Router(Gate(tools, narrowed, proposals), settings.agent_tool_limit)
        name = specialist.name or specialist.key
        return Specialist(specialist.key, name, specialist.description, model_of(specialist), toolbox)

    if not team:
        return Router(Gate(tools, policy, proposals), settings.agent_tool_limit)
    delegation = Team([build(specialist) for specialist in team], snapshots, settings.agent_timezone)
    return Router(Gate(Combined([delegation, tools]), policy, proposals), settings.agent_tool_limit)
