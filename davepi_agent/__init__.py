"""An LLM agent in front of a dAvePi backend. Events are in `core.events`, and errors in `core.errors`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .app.api import Agent, TurnResult, create_agent, create_scheduled_handler, run_turn, start_agent
    from .tools.functions import tool

__all__ = ["Agent", "TurnResult", "create_agent", "create_scheduled_handler", "run_turn", "start_agent", "tool"]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `davepi-agent --help` does not wait for the whole agent.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".tools.functions" if name == "tool" else ".app.api", __name__), name)
