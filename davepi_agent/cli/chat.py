"""The agent at the terminal."""

from collections.abc import Sequence
from pathlib import Path

from davepi_agent.app.environment import Environment
from davepi_agent.core.channel import Console

from .running import opened


async def chat(question: str | None, as_json: bool, files: Sequence[Path] = ()) -> int:
    async with opened(Environment({"agent_channels": "terminal", "agent_shutdown_seconds": 0}), quiet=True) as app:
        app.refuse_unknown_settings()
        terminal = app.load_channel("terminal")
        assert isinstance(terminal, Console)
        app.warm_up()
        return await terminal.converse(question, as_json, files)
