"""The rules that /_describe leaves out: state machines and compound unique keys, as far as the backend tells them."""

import contextlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from davepi_agent.core.callers import Caller
from davepi_agent.core.concurrency.tasks import together
from davepi_agent.core.errors import BackendError, ToolError
from davepi_agent.core.storage.codec import JsonObject, encode

from ..client.backend import Backend
from ..client.catalog import Resource

TENANT_FIELDS = ("userId", "accountId")
# GraphQL gives up on a query after 100 errors, and each line makes one or two.
LINES_PER_QUERY = 45
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_DUPLICATE = re.compile(r"Duplicate value for: (.+)")


@dataclass
class LearnedRules:
    """One resource's, for as long as its schema stays the same. They hold no value from any record but its states."""

    backend: Backend
    name: str
    resource: Resource
    states: set[str] = field(default_factory=set)
    # Each key's fields, tenant fields included.
    unique: set[tuple[str, ...]] = field(default_factory=set)
    initial: dict[str, str] = field(default_factory=dict)
    # By field and state.
    transitions: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    _loaded: bool = False

    async def load(self, caller: Caller) -> None:
        if not self._loaded:
            self.unique |= {(name,) for name, each in self.resource.writable.items() if each.unique}
            await together([self._ask_graphql(caller), self._look_at(caller, {})])
            self._loaded = True

    def learn(self, record: JsonObject) -> None:
        """Every record says where each of its state machines can go next."""
        for name, allowed in (record.get("availableTransitions") or {}).items():
            self.states.add(name)
            self.transitions[name, record.get(name) or ""] = allowed

    def learn_refusal(self, message: str) -> None:
        if found := _DUPLICATE.search(message):
            self.unique.add(tuple(found[1].split(", ")))

    async def find_transitions(self, caller: Caller, states: Collection[tuple[str, str]]) -> None:
        unknown = [(name, state) for name, state in states if (name, state) not in self.transitions]
        await together(self._look_at(caller, {name: state}) for name, state in unknown)

    async def find_initial_states(self, caller: Caller) -> None:
        """The audit log has the state in which an earlier record was created."""
        if self.states <= self.initial.keys():
            return
        with contextlib.suppress(ToolError):
            for record in await self._look_at(caller, {}):
                history = await self.backend.call(caller, f"history_{self.name}", {"id": record["_id"], "perPage": 200})
                for created in (
                    entry.get("after") or {} for entry in history["results"] if entry["action"] == "create"
                ):
                    self.initial |= {name: created[name] for name in self.states if created.get(name)}

    async def _look_at(self, caller: Caller, where: JsonObject) -> list[JsonObject]:
        query = {"filter": where, "sort": "_id:desc", "perPage": 1, "includeDeleted": True}
        records: list[JsonObject] = (await self.backend.call(caller, f"list_{self.name}", query))["results"]
        for record in records:
            self.learn(record)
        return records

    async def _ask_graphql(self, caller: Caller) -> None:
        """GraphQL has a type for each state machine, and a sort order for each unique key."""
        if not _NAME.fullmatch(self.name):
            return
        fields = [name for name in self.resource.writable if _NAME.fullmatch(name)]
        texts = [name for name in fields if self.resource.writable[name].type == "String"]
        machines = {f"{name[0].upper()}{name[1:]}State_{self.name}": name for name in texts}
        owners = [name for name in TENANT_FIELDS if name in self.resource.stored]
        pairs = [key for owner in owners for name in fields for key in ((owner, name), (name, owner))]
        keys = {f"SortConnection{self.name}Enum = {'__'.join(key).upper()}_ASC": key for key in pairs}
        lines = [*machines, *keys]
        asked = (lines[start : start + LINES_PER_QUERY] for start in range(0, len(lines), LINES_PER_QUERY))
        for valid in await together(self._valid(caller, some) for some in asked):
            self.states |= {machines[line] for line in valid if line in machines}
            self.unique |= {keys[line] for line in valid if line in keys}

    async def _valid(self, caller: Caller, lines: list[str]) -> list[str]:
        """Declares a variable on each line. The query never runs: a valid line's only error is that it is unused."""
        query = "query(" + "\n".join(f"$v{number}: {line}" for number, line in enumerate(lines)) + ") {__typename}"
        with contextlib.suppress(BackendError, KeyError, TypeError):
            errors = (await self.backend.send(caller, "POST", "/graphql/", encode({"query": query}))).json()["errors"]
            return [
                line
                for number, line in enumerate(lines, 1)
                if ["never used" in each["message"] for each in errors if each["locations"][0]["line"] == number]
                == [True]
            ]
        return []
