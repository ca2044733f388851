"""The type of each of a resource's fields: from agent.toml, or else from the schema."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from davepi_agent.core.settings import FileEntry
from davepi_agent.core.visuals import Column
from davepi_agent.render.cells import heading, is_numeric

from ..client.catalog import Field, Resource

_KINDS: dict[str, Literal["text", "number", "date", "boolean"]] = {
    "String": "text",
    "ObjectId": "text",
    "Number": "number",
    "Date": "date",
    "Boolean": "boolean",
}
_TIMESTAMPS = ("createdAt", "deletedAt")
# What each type in agent.toml may be said of.
_SCHEMA_TYPES = {"day": "Date", "instant": "Date", "money": "Number", "number": "Number", "currency": "String"}


class FieldEntry(FileEntry):
    """What the schema cannot say of a field."""

    type: Literal["day", "instant", "money", "number", "currency"] | None = None
    currency: Annotated[str, StringConstraints(pattern="^[A-Za-z]{3}$", to_upper=True)] | None = None
    currency_field: str | None = None
    values: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: object) -> object:
        return {"type": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_currency(self) -> Self:
        if self.currency and self.currency_field:
            raise ValueError("give currency or currency_field, but not both")
        if (self.currency or self.currency_field) and self.type not in (None, "money"):
            raise ValueError("only money has a currency")
        return self

    @property
    def declared(self) -> str | None:
        return "money" if self.currency or self.currency_field else self.type


# By resource, then by field.
FieldEntries = Mapping[str, Mapping[str, FieldEntry]]


@dataclass(frozen=True, eq=False)
class ResourceColumns:
    zone: str
    entries: FieldEntries = field(default_factory=dict)
    # By name, for as long as the catalog has the same description.
    _known: dict[str, tuple[Resource, Mapping[str, Column]]] = field(default_factory=dict, init=False)

    def of(self, name: str, resource: Resource) -> Mapping[str, Column]:
        known = self._known.get(name)
        if known is None or known[0] is not resource:
            known = self._known[name] = resource, self._columns(name, resource)
        return known[1]

    def _columns(self, name: str, resource: Resource) -> dict[str, Column]:
        """`updatedAt` is left out: dAvePi never moves it, so it would be taken for what it is not."""
        entries = self.entries.get(name, {})
        fields = {each.name: each for each in resource.fields}
        built_in = {"_id": "String", "createdAt": "Date"} | (
            {"deletedAt": "Date"} if resource.features.soft_delete else {}
        )
        fields |= {key: Field(name=key, type=kind) for key, kind in built_in.items() if key not in fields}
        fields.pop("updatedAt", None)
        holders = _currency_fields(fields, entries)
        return {key: self._column(each, entries.get(key), holders) for key, each in fields.items()}

    def mistakes(self, resources: Mapping[str, Resource]) -> Iterator[str]:
        """What agent.toml says that does not fit the backend."""
        for name, entries in self.entries.items():
            if name not in resources:
                yield f"there is no resource {name}"
                continue
            types = {each.name: each.type.strip("[]") for each in resources[name].fields} | {"createdAt": "Date"}
            for key, entry in entries.items():
                if key not in types:
                    yield f"{name} has no field {key}"
                elif entry.declared and _SCHEMA_TYPES[entry.declared] != types[key]:
                    yield f"{name}.{key} is a {types[key]}, so it cannot be declared {entry.declared}"
                if entry.currency_field and types.get(entry.currency_field) != "String":
                    yield f"{name} has no text field {entry.currency_field}"

    def _column(self, described: Field, entry: FieldEntry | None, holders: list[str]) -> Column:
        name, declared = described.name, entry and entry.declared
        kind = _KINDS.get(described.type.strip("[]"))
        values = (entry and entry.values) or tuple(map(str, described.enum or described.states))
        label, many = described.label or heading(name), bool(kind) and described.type.startswith("[")
        column = Column(name, label, kind or "json", zone=self.zone, values=values, many=many)
        if kind == "date" and (declared in ("day", "instant") or name in _TIMESTAMPS):
            return replace(column, dates="day" if declared == "day" else "instant")
        if not is_numeric(column):
            return column
        style, _, code = (described.format or "").partition(":")
        # A field's own currency field, as priceCurrency is to price, comes before the record's.
        holder = next(
            (each for each in holders if each.lower().startswith(name.lower())), holders[0] if holders else ""
        )
        if declared == "number":
            return column
        if declared != "money" and "currency" not in (style, described.widget):
            return replace(column, currency_key=holder, plain=True)
        code = code.upper() if style == "currency" else ""
        if entry and entry.currency:
            code, holder = entry.currency, ""
        elif entry and entry.currency_field:
            holder = entry.currency_field
        elif code and code in heading(name).upper().split():
            holder = ""
        return replace(column, kind="money", currency=code, currency_key=holder)


def settled(column: Column) -> str:
    """For a money or date field, what its values are taken to mean."""
    if column.kind == "date":
        meanings = {"day": "a day", "instant": "an instant", "auto": "a day at midnight UTC and otherwise an instant"}
        return f"{column.key} is {meanings[column.dates]}"
    if column.kind != "money":
        return ""
    units = [f"the row's {column.currency_key}"] * bool(column.currency_key) + [column.currency] * bool(column.currency)
    return f"{column.key} is money in {', or else '.join(units) or 'no known currency'}"


def _currency_fields(fields: Mapping[str, Field], entries: Mapping[str, FieldEntry]) -> list[str]:
    """Those that agent.toml names come first, then the one with the plainest name."""
    texts = [name for name, each in fields.items() if each.type == "String" and not each.reference]
    named = [name for name in texts if name in entries and entries[name].type == "currency"]
    return named + sorted((name for name in texts if "currency" in name.lower()), key=len)
