"""Turns the edits of one step into checked writes: folded, in order, and laid out for the card."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from davepi_agent.changes.cards import SHOWN_WHOLE
from davepi_agent.changes.records import RecordSnapshot, WritePlan
from davepi_agent.changes.sets import RecordEdit, Step
from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import ToolError
from davepi_agent.core.storage.codec import JsonObject, compact
from davepi_agent.core.visuals import Column
from davepi_agent.core.writes import Change
from davepi_agent.render.cells import canonical, is_number

from ..client.backend import Backend
from ..client.catalog import Catalog, Resource
from . import snapshots
from .card_layout import FINAL, CardLayout
from .dependants import dependants
from .rules import LearnedRules
from .uniqueness import UniqueKey
from .value_checks import as_stored, each_of, typed

EDITED_SINCE = "It was changed again since."
OVERTAKEN = "Someone else changed the record while this was being worked out."


class _OvertakenError(ToolError):
    """No mistake of the model's, so it costs only this one edit."""


@dataclass(slots=True)
class _Draft:
    calls: tuple[int, ...]
    # With its values as they will be stored.
    edit: RecordEdit
    # The same values as they were given, where a time still has its zone.
    given: JsonObject


@dataclass
class Planner:
    """Used once."""

    backend: Backend
    caller: Caller
    catalog: Catalog
    rules: Mapping[str, LearnedRules]
    columns: Mapping[str, Mapping[str, Column]]
    undo: bool
    may_use: Callable[[str], bool]
    _faults: list[tuple[int, str]] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _per_call: Counter[int] = field(default_factory=Counter)
    # By resource and id: as read, and as the steps so far will leave them.
    _stored: dict[tuple[str, str], RecordSnapshot] = field(default_factory=dict)
    _planned: dict[tuple[str, str], JsonObject] = field(default_factory=dict)
    _keys: dict[str, list[UniqueKey]] = field(default_factory=dict)
    _dependants: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    async def plan(self, edits: Sequence[tuple[int, RecordEdit]]) -> WritePlan:
        self._per_call.update(call for call, _ in edits)
        drafts = await self._compute(len(edits), lambda: self._typed(edits))
        if not drafts:
            return WritePlan([], self._faults)
        named = {draft.edit.resource for draft in drafts if draft.edit.values}
        await together(
            [
                self._read(draft.edit.record for draft in drafts if draft.edit.id),
                *(self.rules[name].load(self.caller) for name in named),
            ]
        )
        for (name, _), record in self._stored.items():
            self.rules[name].learn(record.values)
        self._keys = {name: UniqueKey.all_of(self.rules[name]) for name in self.rules}
        drafts = self._folded(drafts)
        of = {name: [draft.edit for draft in drafts if draft.edit.resource == name] for name in self.rules}
        await together(
            [self._read(self._referred(drafts)), *(self._look_around(name, own) for name, own in of.items())]
        )
        steps = await self._compute(len(drafts), lambda: self._steps(drafts))
        return WritePlan(steps, self._faults, tuple(dict.fromkeys(self._notes)))

    async def _compute[T](self, size: int, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work) if size > snapshots.PAGE else work()

    def _typed(self, edits: Sequence[tuple[int, RecordEdit]]) -> list[_Draft]:
        drafts, rows = [], Counter[int]()
        for call, edit in edits:
            rows[call] += 1
            columns = self.columns[edit.resource]
            try:
                # An undo puts back what was stored, valid or not.
                given = edit.values if self.undo else typed(self.catalog.resources[edit.resource], columns, edit)
            except ToolError as error:
                self._fault(call, f"Row {rows[call]:,}", error)
                continue
            values = given if self.undo else {name: as_stored(value, columns[name]) for name, value in given.items()}
            drafts.append(_Draft((call,), replace(edit, values=values), given))
        return drafts

    def _fault(self, call: int, where: str, error: ToolError) -> None:
        """A mistake that every row makes, such as a wrong column, is told once."""
        if not (self._faults and self._faults[-1][0] == call and self._faults[-1][1].endswith(str(error))):
            self._faults.append((call, f"{where}: {error}" if self._per_call[call] > 1 else str(error)))

    def _folded(self, drafts: list[_Draft]) -> list[_Draft]:
        """Updates of one record become one, except where the values in between matter."""
        folded: list[_Draft] = []
        latest: dict[tuple[str, str], _Draft] = {}
        for draft in drafts:
            edit, earlier = draft.edit, latest.get(draft.edit.record)
            if earlier and earlier.edit.verb == edit.verb == "update":
                ordered = self.rules[edit.resource].states.union(*(key.fields for key in self._keys[edit.resource]))
                if not ordered & edit.values.keys() & earlier.edit.values.keys():
                    earlier.calls += draft.calls * (draft.calls[0] not in earlier.calls)
                    earlier.edit = replace(
                        earlier.edit, values=earlier.edit.values | edit.values, seen=edit.seen | earlier.edit.seen
                    )
                    earlier.given = earlier.given | draft.given
                    continue
            folded.append(draft)
            latest[edit.record] = draft
        return folded

    def _referred(self, drafts: list[_Draft]) -> Iterable[tuple[str, str]]:
        for draft in drafts:
            stored = self._stored.get(draft.edit.record)
            for name, target in self.catalog.resources[draft.edit.resource].references.items():
                if target in self.catalog.resources:
                    ids = each_of(draft.edit.values.get(name)) + each_of(stored and stored.values.get(name))
                    yield from ((target, str(each)) for each in ids)

    async def _read(self, records: Iterable[tuple[str, str]]) -> None:
        wanted: dict[str, set[str]] = defaultdict(set)
        for name, record_id in set(records) - self._stored.keys():
            wanted[name].add(record_id)
        found = await together(
            snapshots.read(self.backend, self.caller, name, self.catalog.resources[name], sorted(ids))
            for name, ids in wanted.items()
        )
        for name, rows in zip(wanted, found, strict=True):
            self._stored |= {(name, record_id): row for record_id, row in rows.items()}

    async def _look_around(self, name: str, edits: list[RecordEdit]) -> None:
        """Read all else that the checks and the card need, in one request."""
        rules, times = self.rules[name], Counter(edit.id for edit in edits)
        passed = {
            (state, edit.values[state])
            for edit in edits
            if edit.id and times[edit.id] > 1
            for state in rules.states
            if edit.values.get(state)
        }
        jobs = [rules.find_transitions(self.caller, passed)]
        if any(not edit.id and rules.states & edit.values.keys() for edit in edits):
            jobs.append(rules.find_initial_states(self.caller))
        for key in self._keys[name]:
            touched = [edit for edit in edits if edit.values.keys() & key.fields]
            jobs.append(key.load(self.caller, [self._before(edit) | edit.values for edit in touched]))
        gone = [edit.id for edit in edits if edit.verb == "delete" and edit.record in self._stored]
        groups = [[each] for each in gone] if self._per_call.total() <= SHOWN_WHOLE else [gone] * bool(gone)
        await together([*jobs, *(self._find_dependants(name, ids) for ids in groups)])

    async def _find_dependants(self, name: str, ids: list[str]) -> None:
        found = await dependants(self.backend, self.caller, self.catalog, name, ids, self.may_use)
        if len(ids) > 1:
            self._notes += found
        else:
            self._dependants[name, ids[0]] = found

    def _before(self, edit: RecordEdit) -> JsonObject:
        stored = self._stored.get(edit.record)
        return self._planned.get(edit.record) or (stored.values if stored else {})

    def _steps(self, drafts: list[_Draft]) -> list[Step]:
        layouts = {
            name: CardLayout(self.catalog, name, self.columns[name], self._stored, self.may_use) for name in self.rules
        }
        steps, unchanged = [], 0
        for draft in drafts:
            layout, record = layouts[draft.edit.resource], self._before(draft.edit) or draft.edit.values
            try:
                step = self._step(draft, layout)
            except ToolError as error:
                if not (self.undo or isinstance(error, _OvertakenError)):
                    self._fault(draft.calls[0], f"{layout.subject(record)} {draft.edit.id}".strip(), error)
                    continue
                change = Change(draft.edit.verb, layout.subject(record), notes=(f"id {draft.edit.id}",))
                step = Step(draft.edit.tool, change, draft.calls, replace(draft.edit, seen={}), skip=str(error))
            steps += [step] if step else []
            unchanged += not step
        if unchanged and (steps or unchanged > 1):
            self._notes.append(f"Left out, because nothing would change: {unchanged:,}.")
        return _told_apart(steps)

    def _step(self, draft: _Draft, layout: CardLayout) -> Step | None:
        """None if it would change nothing."""
        edit, resource = draft.edit, self.catalog.resources[draft.edit.resource]
        stored, before = self._stored.get(edit.record), self._before(edit)
        deleted = bool(before.get("deletedAt"))
        if edit.id and (stored is None or (deleted and edit.verb == "update")):
            raise ToolError(f"NOT_FOUND: {'it is deleted' if stored else f'no {edit.resource} has that id'}.")
        hidden = stored.hidden if stored else frozenset()
        values = {
            name: value
            for name, value in edit.values.items()
            if name in hidden or not snapshots.same(value, before.get(name)) or not edit.id
        }
        if {"update": not values, "delete": deleted, "restore": not deleted}.get(edit.verb):
            return None
        if stored and edit.expected not in ("", stored.fingerprint):
            raise ToolError(EDITED_SINCE)
        if stored and _has_changed(edit.seen, stored.values, resource, layout.columns):
            raise _OvertakenError(OVERTAKEN)
        notes = [layout.identity(before)] if edit.id else []
        notes += self._check_states(edit, before, values, layout) + self._dependants.get(edit.record, [])
        self._check_references(edit, values)
        after = before | values | {"deletedAt": edit.verb == "delete"}
        for key in self._keys[edit.resource]:
            key.require_free(before, after)
        for key in self._keys[edit.resource]:
            key.move(before, after)
        if edit.id:
            self._planned[edit.record] = after
        defaults = {} if edit.id else {name: each.default for name, each in resource.writable.items()}
        shown = defaults | before | {name: draft.given[name] for name in values}
        fields = tuple(layout.field(name, before, shown, name in hidden) for name in values)
        if edit.verb in ("delete", "restore"):
            fields = layout.whole(before, leaving=edit.verb == "delete")
        notes += [
            f"Only the role {' or '.join(roles)} can set {layout.label(name)}. For anyone else it is not saved."
            for name in values
            if name in resource.stored and (roles := resource.stored[name].acl.get(edit.verb))
        ]
        final = "The backend keeps no deleted record." * (edit.verb == "delete" and not resource.features.soft_delete)
        subject = layout.subject(stored.values if stored else values) + FINAL * bool(final)
        return Step(
            edit.tool,
            Change(edit.verb, subject, fields, tuple(notes)),
            draft.calls,
            replace(edit, values=values, expected=stored.fingerprint if stored else "", seen={}),
            {name: before.get(name) for name in values if edit.id and name not in hidden},
            final,
            dates={
                each.field: column
                for each in fields
                if (column := layout.columns.get(each.field)) and column.kind == "date"
            },
        )

    def _check_states(self, edit: RecordEdit, before: JsonObject, values: JsonObject, layout: CardLayout) -> list[str]:
        """Takes out of `values` the states that will not be saved, and returns a note on each."""
        rules, notes = self.rules[edit.resource], []
        for name in sorted(rules.states & values.keys()):
            label, now, wanted = layout.label(name), before.get(name) or "", values[name]
            if edit.id:
                allowed = rules.transitions.get((name, now), [wanted])
                if wanted in allowed:
                    continue
                if not (self.undo and len(values) > 1):
                    choices = f"only to {', '.join(allowed)}" if allowed else "to no other state"
                    hint = "" if self.undo else " To go further, give one call for each transition, in one step."
                    raise ToolError(f"{name} cannot go from {now} to {compact(wanted)}: it can go {choices}.{hint}")
                notes.append(f"{label} cannot go back from {compact(now)} to {compact(wanted)}, so it stays.")
            elif name not in rules.initial:
                notes.append(f"{label} is not saved as {compact(wanted)}: the backend sets a new record's first state.")
            elif wanted == rules.initial[name]:
                continue
            else:
                raise ToolError(
                    f"A new {edit.resource} always has {name} {rules.initial[name]}. Create it without {name}, "
                    "and then update it, one transition at a time."
                )
            del values[name]
        return notes

    def _check_references(self, edit: RecordEdit, values: JsonObject) -> None:
        for name, target in self.catalog.resources[edit.resource].references.items():
            if target in self.catalog.resources and not self.undo:
                for record_id in filter(None, each_of(values.get(name))):
                    found = self._before(RecordEdit("update", target, str(record_id)))
                    if not found or found.get("deletedAt"):
                        raise ToolError(
                            f"{name} takes the _id of a record, and no {target} has {compact(record_id)[:80]}. "
                            f"Find it with list_{target} first."
                        )


def _has_changed(seen: JsonObject, now: JsonObject, resource: Resource, columns: Mapping[str, Column]) -> bool:
    """GraphQL reshapes lists and objects, and casts a value of the wrong type, so those are not compared."""
    for name in seen.keys() & resource.writable.keys() & columns.keys():
        if (column := columns[name]).kind != "json" and not column.many:
            old, new = canonical(seen[name], column), canonical(now.get(name), column)
            if old != new and (None in (old, new) or type(old) is type(new) or (is_number(old) and is_number(new))):
                return True
    return False


def _told_apart(steps: list[Step]) -> list[Step]:
    """Where two records share a name, what tells them apart becomes part of it."""
    ids: dict[str, set[str]] = defaultdict(set)
    for step in steps:
        ids[step.change.subject].add(step.edit.id if step.edit else "")
    return [
        replace(step, change=replace(change, subject=f"{change.subject} ({change.notes[0]})", notes=change.notes[1:]))
        if step.edit and step.edit.id and len(ids[change.subject]) > 1
        else step
        for step, change in ((step, step.change) for step in steps)
    ]
