"""Finds, before anything is asked, the edits that would give two records the same unique key."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import JsonObject, compact

from .card_layout import subject
from .rules import TENANT_FIELDS, LearnedRules
from .snapshots import matching


@dataclass
class UniqueKey:
    rules: LearnedRules
    # Without the tenant's.
    fields: tuple[str, ...]
    per_tenant: bool
    _holders: dict[str, list[JsonObject]] = field(default_factory=lambda: defaultdict(list))

    @classmethod
    def all_of(cls, rules: LearnedRules) -> list[UniqueKey]:
        keys = ((key, tuple(name for name in key if name not in TENANT_FIELDS)) for key in sorted(rules.unique))
        return [cls(rules, own, own != key) for key, own in keys if own]

    async def load(self, caller: Caller, wanted: Sequence[JsonObject]) -> None:
        """Read the records that hold the keys of these."""
        first = self.fields[0]
        values = {compact(row[first]): row[first] for row in wanted if self._of(row)}
        # The backend puts the caller's own id here, unless their role may read every tenant's records.
        owners = {"userId": {"$in": sorted({row.get("userId", caller.account) for row in wanted})}}
        where = owners if self.per_tenant and "userId" in self.rules.resource.stored else None
        for row in await matching(self.rules.backend, caller, self.rules.name, first, list(values.values()), where):
            self._holders[self._of(row)].append(row)

    def require_free(self, before: JsonObject, after: JsonObject) -> None:
        if (key := self._of(after)) and key != self._of(before):
            for holder in self._holders[key]:
                if not self.per_tenant or len({holder.get("userId"), after.get("userId")} - {None}) < 2:
                    who = subject(self.rules.name, self.rules.resource, holder)
                    where = f"_id {holder['_id']}" if "_id" in holder else "in this same change"
                    gone = ", deleted: restore it, or use another value" if holder.get("deletedAt") else ""
                    raise ToolError(f"{' and '.join(self.fields)} must be unique, and {who} has {key} ({where}{gone}).")

    def move(self, before: JsonObject, after: JsonObject) -> None:
        if "_id" in before:
            key = self._of(before)
            self._holders[key] = [row for row in self._holders[key] if row.get("_id") != before["_id"]]
        if key := self._of(after):
            self._holders[key].append(after)

    def _of(self, row: JsonObject) -> str:
        """ "" where a part is missing, since the index may leave such records out."""
        values = [row.get(name) for name in self.fields]
        return "" if any(each is None or isinstance(each, (list, dict)) for each in values) else compact(values)[1:-1]
