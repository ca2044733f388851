"""Starts and stops the agent, its channels and its schedules."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from typing import Self
from zoneinfo import ZoneInfo

from davepi_agent.core.agent import reading_as
from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Branding, Channel, Check, Checker, Host
from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.conversations import Profiles
from davepi_agent.core.errors import ConfigError
from davepi_agent.core.model import Model, UsageReport
from davepi_agent.core.settings import EnvSettings
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.data.datasets import Dataset
from davepi_agent.engine.retention import apply_retention
from davepi_agent.engine.spending.quotas import QuotaSettings
from davepi_agent.schedules.clock import SkillClock
from davepi_agent.schedules.entries import Schedule, SkillJob
from davepi_agent.schedules.job import ScheduledSkill
from davepi_agent.tools.functions import Function

from .agent_file import AgentFile, read_agent_file
from .environment import Environment
from .settings import Settings
from .usage_report import usage_report
from .wiring import Components, assemble

log = logging.getLogger(__name__)

CHANNELS = "davepi_agent.channels"
NO_BACKEND = "DAVEPI_URL is not set, so the agent has no dAvePi data."


class App:
    """The `Host` that channels are given. Made by `App.create`."""

    def __init__(self, environment: Environment, settings: Settings, file: AgentFile, components: Components) -> None:
        self.settings = settings
        self.branding = Branding(settings.agent_name or "davepi-agent")
        self.channels: dict[str, Channel] = {}
        self.store, self.agent, self.exports = components.store, components.agent, components.exports
        self.davepi, self.servers = components.davepi, components.servers
        self.access, self.linking = components.access, components.linking
        self.profiles: Profiles | None = self.davepi.profiles if self.davepi else None
        self.chart_renderer = components.chart_renderer
        self._environment, self._file, self._components = environment, file, components
        self._tasks = Tasks()
        self.schedules = components.schedules
        self.schedules.attach(self, self.channels)

    @classmethod
    async def create(
        cls,
        environment: Environment,
        model: Model | None = None,
        file: AgentFile | None = None,
        daemon: bool = False,
        functions: Sequence[Function] = (),
    ) -> Self:
        """A `daemon` has its SQLite file to itself; commands may open it alongside."""
        settings = environment.read(Settings)
        file = file or read_agent_file(settings.agent_config)
        return cls(environment, settings, file, await assemble(environment, file, model, daemon, functions))

    @cached_property
    def _installed(self) -> EntryPoints:
        """Finding the channels reads a file of every installed package."""
        return entry_points(group=CHANNELS)

    def configured_channels(self) -> list[str]:
        mentioned = [name for name in self._installed.names if self._environment.mentions(f"{name}_")]
        return list(dict.fromkeys(["http", *sorted(mentioned), *self.settings.agent_channels]))

    def load_channels(self) -> None:
        self.refuse_unknown_settings()
        for name in self.configured_channels():
            self.load_channel(name)

    def refuse_unknown_settings(self) -> None:
        if self._environment.unknown_names():
            # The name may belong to a channel that is off.
            for entry in self._installed:
                entry.load()
            import_module("davepi_agent.channels.delivery")
            self._environment.refuse_unknown_names()

    def checks(self) -> dict[str, Checker]:
        """All that `doctor` runs, by subject."""

        async def channel(name: str) -> list[Check]:
            loaded = self.load_channel(name)
            return await loaded.check() if loaded else []

        async def schedule(entry: Schedule) -> list[Check]:
            return [await self.scheduled(entry, entry.timezone).check()]

        return (
            self._components.checks
            | {name.capitalize(): partial(channel, name) for name in self.configured_channels()}
            | {f"Schedule {entry.name}": partial(schedule, entry) for entry in self._file.schedule}
        )

    def load_channel(self, name: str) -> Channel | None:
        if name not in self.channels:
            found = self._installed.select(name=name)
            if not found:
                raise ConfigError(f"No channel {name!r} is installed. Check AGENT_CHANNELS and its entry point.")
            create: Callable[[Host], Channel | None] = found[name].load()
            if channel := create(self):
                self.channels[name] = channel
        return self.channels.get(name)

    def scheduled(self, job: SkillJob, zone: ZoneInfo | None = None) -> ScheduledSkill:
        """Refuses now what could only fail at its first tick."""
        settings, what = self.settings, f"Schedule {job.name!r}"
        if not self.davepi or not settings.agent_key:
            raise ConfigError(f"{what} needs DAVEPI_URL and AGENT_KEY, which say where its skill is kept.")
        if settings.agent_auth_mode == "per-user" and not job.user:
            raise ConfigError(
                f'{what}, user: in per-user mode, name the linked person it runs as, such as "slack:U123".'
            )
        if settings.agent_auth_mode == "service" and job.user:
            raise ConfigError(f"{what}, user: only for per-user mode. Remove it to run with DAVEPI_BEARER.")
        if (channel := self.load_channel(job.channel)) is None:
            name = job.channel.upper()
            raise ConfigError(
                f"{what} posts to {job.channel}, which is off. Set {name}_BOT_TOKEN, and unset {name}_ENABLED."
            )
        davepi = self.davepi
        return ScheduledSkill(
            job,
            self,
            channel,
            lambda caller, name: davepi.skill(caller, settings.agent_key, name),
            zone or settings.agent_timezone,
        )

    def clocks(self) -> dict[str, SkillClock]:
        return {
            entry.name: SkillClock(entry.cron, self.scheduled(entry, entry.timezone)) for entry in self._file.schedule
        }

    async def start(self) -> None:
        """Serve on every loaded channel, and keep the schedules."""
        clocks = self.clocks()
        if not self.davepi:
            log.warning(NO_BACKEND)
        for name, channel in self.channels.items():
            await channel.start()
            log.info("Channel %s: %s", name, channel.health().detail or channel.health().state)
        self.warm_up()
        self._tasks.spawn(self.store.fault())
        retention, changes = self.settings.agent_retention_days * 86_400, self._components.changes
        self._tasks.spawn(apply_retention(self.agent.conversations.store, retention, changes.sets.apply_retention))
        changes.serving = True
        for clock in clocks.values():
            self._tasks.spawn(clock.keep_time())
        self._tasks.spawn(self.schedules.keep_time(self._tasks))

    def warm_up(self) -> None:
        """Load the SDKs and the tools in the background, ahead of the first question."""
        for doubt in self._environment.doubts.values():
            log.warning(doubt)
        self._tasks.spawn(self._components.patterns.log_failures())
        self._components.changes.sweep()
        for model in self._components.models.in_use:
            self._tasks.spawn(model.start())
        for source in (self.davepi, self.servers):
            if source:
                source.start()

    async def close(self) -> None:
        await self._on_every_channel(lambda channel: channel.pause())
        await self.agent.drain(self.settings.agent_shutdown_seconds)
        await self._tasks.close()
        await self._on_every_channel(lambda channel: channel.stop())
        self.channels.clear()
        await self._components.cleanup.aclose()

    def read_settings[S: EnvSettings](self, shape: type[S]) -> S:
        return self._environment.read(shape)

    def health(self) -> JsonObject:
        return {
            "ok": True,
            "agent": "davepi-agent",
            "auth": self.settings.agent_auth_mode,
            "agentKey": self.settings.agent_key or None,
            "name": self.branding.name,
            "isTeam": bool(self._file.team),
            "team": [{"agentKey": each.key, "name": each.name or each.key} for each in self._file.team],
            "backend": self.davepi.state if self.davepi else "none",
            "servers": self.servers.health() if self.servers else {},
            "channels": {name: channel.health() for name, channel in self.channels.items()},
        }

    async def not_ready(self) -> str | None:
        if not self.agent.accepting:
            return "The agent is shutting down."
        return "The agent's store cannot be written. The log says why." if await self.store.fault() else None

    async def usage(self, days: int) -> UsageReport:
        limit = self._environment.read(QuotaSettings).agent_tokens_per_person_per_day
        return await usage_report(self.agent.usage, days, self.davepi, limit)

    async def query(self, sql: str, caller: Caller) -> Dataset:
        """Raises `ToolError`."""
        return await self._components.tables.query(sql, await reading_as(self.agent, caller))

    def spent(self) -> tuple[int, int]:
        """Model requests and tokens since the start."""
        return self._components.telemetry.spent()

    def metrics(self) -> bytes:
        return self._components.telemetry.metrics()

    def delivery_failed(self, channel: str) -> None:
        self._components.telemetry.delivery_failures.labels(channel).inc()

    async def _on_every_channel(self, step: Callable[[Channel], Awaitable[None]]) -> None:
        outcomes = await asyncio.gather(*map(step, self.channels.values()), return_exceptions=True)
        for name, outcome in zip(self.channels, outcomes, strict=True):
            if isinstance(outcome, Exception):
                log.error("Channel %s did not stop cleanly", name, exc_info=outcome)
