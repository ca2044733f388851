"""What the tables need of a backend that has schemas."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from davepi_agent.core.context import TurnContext
from davepi_agent.core.messages import ToolCall
from davepi_agent.core.storage.codec import JsonObject

from .datasets import Dataset
from .sql.messages import Shape

# Is told how many rows have been read, and of how many.
Progress = Callable[[int, int], None]


class RemoteTable(Protocol):
    """A resource, or all the matches of a list call, as one caller may read it."""

    @property
    def name(self) -> str: ...

    @property
    def shape(self) -> Shape: ...

    async def read(
        self, keys: Collection[str], conditions: Sequence[JsonObject], progress: Progress
    ) -> tuple[Dataset, bool]:
        """Every row as it is now, with at least these keys, or else a `ToolError`.

        Rows that fail one of the conditions may be left out. The second value says whether any were.
        """

    async def other_values(self, key: str, named: Collection[str]) -> list[str]:
        """What else a text field holds. Empty if it has many values."""


class Resources(Protocol):
    """Each method raises `ToolError` for what policy does not let this caller read."""

    async def names(self, context: TurnContext) -> list[str]: ...

    async def table(self, name: str, context: TurnContext) -> RemoteTable | None:
        """By its name in any case."""

    async def matches(self, call: ToolCall, context: TurnContext) -> RemoteTable: ...


@dataclass(frozen=True, slots=True)
class Listing:
    """A tool's result that is typed already."""

    first: Dataset
    total: int
    # Whether the call stands for every match, which `Resources.matches` can get.
    pageable: bool = False
    # More for the model to see.
    extras: JsonObject = field(default_factory=dict)
