"""A person's profile, as notes that they can read and remove."""

from dataclasses import dataclass

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.leases import holding
from davepi_agent.core.errors import BackendError, NotFound
from davepi_agent.core.storage.store import Store, key

from ..client.backend import Backend, ToolRefused
from .snapshot import PROFILE_FIELDS, DavepiSnapshots, profile_keys

RESOURCE = "customerProfile"


@dataclass(frozen=True)
class DavepiProfiles:
    backend: Backend
    snapshots: DavepiSnapshots
    store: Store

    def kept_for(self, caller: Caller) -> bool:
        return caller.kind != "visitor" and self.backend.is_tenant(caller)

    async def notes(self, caller: Caller) -> list[str]:
        _, fields = await self._profile(caller)
        return list(dict.fromkeys(line.strip() for lines in fields.values() for line in lines if line.strip()))

    async def forget(self, caller: Caller, note: str) -> None:
        # The lease is the `remember` tool's own, since the backend has no conditional update.
        async with holding(self.store, key("remember", caller.rights, RESOURCE, profile_keys(caller)[0])) as lease:
            row_id, fields = await self._profile(caller)
            kept = {name: [line for line in lines if line.strip() != note] for name, lines in fields.items()}
            record = {name: "\n".join(lines) for name, lines in kept.items() if lines != fields[name]}
            if not record:
                raise NotFound("That is no longer remembered.")
            await lease.confirm()
            try:
                async with self.snapshots.revising(caller, "user"):
                    await self.backend.call(caller, f"update_{RESOURCE}", {"id": row_id, "record": record})
            except ToolRefused:
                raise BackendError("The data backend refused to change the profile.") from None

    async def _profile(self, caller: Caller) -> tuple[str, dict[str, list[str]]]:
        """The row's id, and the lines of each of its fields."""
        row = await self.snapshots.profile(caller) if self.kept_for(caller) else None
        return (row["_id"], {name: (row.get(name) or "").splitlines() for name in PROFILE_FIELDS}) if row else ("", {})
