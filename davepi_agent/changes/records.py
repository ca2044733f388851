"""What change sets need from the backend that holds the records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import BackendError
from davepi_agent.core.storage.codec import JsonObject

from .sets import RecordEdit, Step


@dataclass(frozen=True, slots=True)
class RecordSnapshot:
    """A record as it is stored now."""

    values: JsonObject
    deleted: bool
    # Equal only for records with exactly the same content.
    fingerprint: str
    # Fields that the caller may not be allowed to read, so that their absence says nothing.
    hidden: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class WritePlan:
    steps: list[Step]
    # For each invalid edit, the position of its call, and what would be valid.
    faults: list[tuple[int, str]]
    notes: tuple[str, ...] = ()


class WriteFailed(BackendError):
    """The backend answered with a failure of its own. It is no longer working on the request."""


class Records(Protocol):
    async def plan(
        self, caller: Caller, edits: Sequence[tuple[int, RecordEdit]], undo: bool, may_use: Callable[[str], bool]
    ) -> WritePlan:
        """Check the edits, each given with the position of its call, and lay them out.

        In an `undo`, an edit that cannot be made becomes a skipped step, not a fault.
        """

    async def read(self, caller: Caller, resource: str, ids: Sequence[str]) -> dict[str, RecordSnapshot]:
        """Deleted records too."""

    def pause(self, left: int) -> float:
        """The seconds to wait before the next write, of `left` in all, to stay within the backend's rate limit."""

    async def write(self, caller: Caller, edit: RecordEdit, idempotency_key: str) -> str:
        """Returns the record's id. Raises `ToolError` for a refusal, and never sends a request twice."""

    async def difference(self, caller: Caller, edit: RecordEdit, saved: RecordSnapshot) -> str:
        """In words, the edit's fields that the record does not hold as they were sent, or ""."""
