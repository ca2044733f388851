"""A change to a record as a person reads it: names, labels, and values as tables show them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from davepi_agent.changes.records import RecordSnapshot
from davepi_agent.core.storage.codec import Json, JsonObject, compact
from davepi_agent.core.visuals import Column
from davepi_agent.core.writes import FieldChange
from davepi_agent.render.cells import canonical, format_cell, is_number

from ..client.catalog import Catalog, Resource
from .snapshots import content
from .value_checks import each_of

FINAL = " (cannot be undone)"
HIDDEN = "(hidden from you)"
NAME_LENGTH = 120


@dataclass(frozen=True)
class CardLayout:
    catalog: Catalog
    name: str
    columns: Mapping[str, Column]
    # The records that are referred to, by resource and id.
    referred: Mapping[tuple[str, str], RecordSnapshot]
    # Whether policy allows a tool. A resource that may not be listed is not named either.
    may_use: Callable[[str], bool] = lambda _: True

    def subject(self, record: JsonObject) -> str:
        return subject(self.name, self.catalog.resources[self.name], record)

    def identity(self, record: JsonObject) -> str:
        """What tells a record from others of its name: the first record that it belongs to, and its id."""
        parts = [
            f"{self.label(field)}: {compact(name)}"
            for field in self.catalog.resources[self.name].references
            if (name := self._name_of(field, record.get(field)))
        ]
        return ", ".join([*parts[:1], *([f"id {record['_id']}"] if "_id" in record else [])])

    def label(self, field: str) -> str:
        return self.columns[field].label if field in self.columns else field

    def field(self, name: str, before: JsonObject, after: JsonObject, hidden: bool = False) -> FieldChange:
        old, new = self._named(name, before.get(name)), self._named(name, after.get(name))
        texts = self._text(name, old, before), self._text(name, new, after)
        if texts[0] and texts[0] == texts[1]:
            texts = compact(canonical(old, self.columns[name])), compact(canonical(new, self.columns[name]))
        return FieldChange(name, old, new, self.label(name), HIDDEN if hidden else texts[0], texts[1])

    def whole(self, record: JsonObject, leaving: bool) -> tuple[FieldChange, ...]:
        stored = self.catalog.resources[self.name].stored
        shown = {
            name: value.get("originalName") if name in stored and stored[name].type == "File" else value
            for name, value in content(record).items()
            if value not in ([], {})
        }
        order = [name for name in stored if name in shown] + [name for name in shown if name not in stored]
        return tuple(self.field(name, *((shown, {}) if leaving else ({}, shown))) for name in order)

    def shown(self, name: str, row: JsonObject) -> str:
        value = row.get(name)
        return "(empty)" if value is None else self._text(name, value, row) or compact(value)[:NAME_LENGTH]

    def _text(self, name: str, value: Json, row: JsonObject) -> str:
        """ "" for anything that a user may have typed, which each channel shows in its own safe way."""
        column = self.columns.get(name)
        if column is None or value is None or column.many:
            return ""
        if is_number(value) and column.kind in ("number", "money"):
            text = compact(format_cell(value, column, row))[1:-1]
            digits = re.split(r"[^\d,.]", text)[-1].replace(",", "") or "nan"
            # A table may round. A card shows what will be saved.
            return text if float(digits) == abs(value) else f"{text} (exactly {value!r})"
        if (column.kind == "boolean" and isinstance(value, bool)) or column.kind == "date":
            return compact(format_cell(value, column, row))[1:-1]
        return ""

    def _named(self, field: str, value: Json) -> Json:
        target = self.catalog.resources[self.name].references.get(field)
        if target not in self.catalog.resources or not (value and self.may_use(f"list_{target}")):
            return value
        named = [
            f"{name} ({each})" if (name := self._name_of(field, each)) else f"{each} (no such {target} is visible)"
            for each in each_of(value)
        ]
        return named if isinstance(value, list) else named[0]

    def _name_of(self, field: str, record_id: Json) -> str:
        target = self.catalog.resources[self.name].references[field]
        found = self.referred.get((target, str(record_id)))
        return name_of(self.catalog.resources[target], found.values) if found and self.may_use(f"list_{target}") else ""


def subject(kind: str, resource: Resource, record: JsonObject) -> str:
    name = name_of(resource, record)
    return f"{kind} {compact(name)}" if name else kind


def name_of(resource: Resource, record: JsonObject) -> str:
    person = " ".join(str(record[name]) for name in ("first_name", "last_name") if record.get(name))
    texts = [name for name, field in resource.writable.items() if field.type == "String" and not name.endswith("Id")]
    shown = person if resource.display_field == "first_name" else record.get(resource.display_field or "")
    names = (shown, record.get("name"), record.get("title"), person)
    name = next(filter(None, (*names, *map(record.get, texts), record.get("_id"))), "")
    return str(name)[:NAME_LENGTH]
