"""dAvePi's records, as change sets plan, read and write them."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from davepi_agent.changes.records import RecordSnapshot, WritePlan
from davepi_agent.changes.sets import RecordEdit
from davepi_agent.core.callers import Caller
from davepi_agent.core.errors import ToolError

from ..client.backend import ToolRefused
from ..client.catalog import Catalog
from ..client.discovery import Discovery
from ..client.writes import Writes
from . import snapshots
from .card_layout import CardLayout
from .columns import ResourceColumns
from .planning import Planner
from .rules import LearnedRules


class RecordWrites:
    def __init__(
        self, writes: Writes, discovery: Discovery, columns: ResourceColumns, on_write: Callable[[Caller, str], None]
    ) -> None:
        self._writes, self._discovery, self._columns, self._on_write = writes, discovery, columns, on_write
        self._backend = writes.backend
        self._rules: WeakKeyDictionary[Catalog, dict[str, LearnedRules]] = WeakKeyDictionary()

    async def plan(
        self, caller: Caller, edits: Sequence[tuple[int, RecordEdit]], undo: bool, may_use: Callable[[str], bool]
    ) -> WritePlan:
        catalog = await self._discovery.catalog(caller)
        rules = {name: self._rules_of(catalog, name) for name in {edit.resource for _, edit in edits}}
        columns = {name: self._columns.of(name, each.resource) for name, each in rules.items()}
        return await Planner(self._backend, caller, catalog, rules, columns, undo, may_use).plan(edits)

    async def read(self, caller: Caller, resource: str, ids: Sequence[str]) -> dict[str, RecordSnapshot]:
        catalog = await self._discovery.catalog(caller)
        if resource not in catalog.resources:
            return {}
        return await snapshots.read(self._backend, caller, resource, catalog.resources[resource], ids)

    def pause(self, left: int) -> float:
        return self._writes.pacer.pause(left)

    async def write(self, caller: Caller, edit: RecordEdit, idempotency_key: str) -> str:
        rules = self._rules_of(await self._discovery.catalog(caller), edit.resource)
        try:
            return await self._writes.record(caller, rules.resource.path, edit, idempotency_key)
        except ToolRefused as refusal:
            rules.learn_refusal(str(refusal))
            # A hook's words are for the person, and the code before them says nothing more.
            raise ToolError(str(refusal).removeprefix(f"{refusal.reason}: ")) from None
        finally:
            self._on_write(caller, edit.resource)

    async def difference(self, caller: Caller, edit: RecordEdit, saved: RecordSnapshot) -> str:
        names = [
            name
            for name, value in edit.values.items()
            if name not in saved.hidden and not snapshots.same(value, saved.values.get(name))
        ]
        if not names:
            return ""
        catalog = await self._discovery.catalog(caller)
        layout = CardLayout(
            catalog, edit.resource, self._columns.of(edit.resource, catalog.resources[edit.resource]), {}
        )
        return "; ".join(f"{layout.label(name)} is {layout.shown(name, saved.values)}" for name in names) + "."

    def _rules_of(self, catalog: Catalog, name: str) -> LearnedRules:
        if name not in catalog.resources:
            raise ToolError(f"The backend has no resource {name!r}.")
        known = self._rules.setdefault(catalog, {})
        return known.get(name) or known.setdefault(name, LearnedRules(self._backend, name, catalog.resources[name]))
