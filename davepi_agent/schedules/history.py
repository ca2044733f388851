"""The latest runs of a schedule of any kind."""

from dataclasses import dataclass

from davepi_agent.core.schedules import JobRun
from davepi_agent.core.storage.codec import decode, encode
from davepi_agent.core.storage.store import Fence, Store, key

KEPT_RUNS = 20


@dataclass(frozen=True, slots=True)
class Runs:
    # Latest first.
    runs: tuple[JobRun, ...] = ()
    last_success: float | None = None
    version: int = 1


@dataclass(frozen=True)
class RunHistory:
    store: Store
    name: str

    @property
    def key(self) -> str:
        return key("schedule-runs", self.name)

    async def read(self) -> Runs:
        stored = await self.store.get(self.key)
        return decode(Runs, stored) if stored else Runs()

    async def record(self, run: JobRun, fence: Fence | None = None, folding: bool = False) -> JobRun:
        """With `folding`, it takes the place of the last run if that ended the same way."""
        past, succeeded = await self.read(), run.outcome in ("posted", "empty")
        kept = JobRun(run.started_at, run.outcome) if succeeded else run
        repeat = folding and any((last.outcome, last.text) == (kept.outcome, kept.text) for last in past.runs[:1])
        updated = Runs((kept, *past.runs[repeat:])[:KEPT_RUNS], run.started_at if succeeded else past.last_success)
        await self.store.put(self.key, encode(updated), None, fence)
        return run
