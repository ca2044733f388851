"""What the daemon and the query process say to each other.

Each message is a row of frames, and a frame is its length and then its bytes. The daemon sends PLAN or RUN, then a
`QueryJob`; after RUN, also the rows of each `Need`, each table ending with an empty frame. The process answers with any
rows, an empty frame, and a `QueryReply`.
"""

import struct
from dataclasses import dataclass, field

from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.core.visuals import Column

PLAN, RUN = b"plan", b"run"
LENGTH = struct.Struct("!I")
MAX_ROWS = 500_000
QUERY_SECONDS = 20
# A field with no more values than this, none of them longer, is taken for a set of choices.
FEW_VALUES, SHORT_VALUE = 12, 40


class QueryError(Exception):
    """Says, for the model, what is wrong with the query."""


@dataclass(frozen=True, slots=True)
class Shape:
    """What is known of a table before any row is read."""

    # A nested field's key is its dotted path.
    columns: tuple[Column, ...] = ()
    top_level: tuple[str, ...] = ()
    # Fields that exist and cannot be used, each with the reason.
    withheld: dict[str, str] = field(default_factory=dict)
    # The order of the rows, as "field:asc" or "field:desc". Among ties, these ids come first.
    sort: str = ""
    first_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Calendar:
    # Of the fiscal year, from 1, and of the week, from 0 for Monday.
    first_month: int = 1
    first_weekday: int = 0


@dataclass(frozen=True, slots=True)
class QueryJob:
    sql: str
    zone: str
    max_bytes: int
    # Both by name in lower case. A view is SQL that stands in for its name.
    views: dict[str, str]
    tables: dict[str, Shape]
    calendar: Calendar = Calendar()


@dataclass(frozen=True, slots=True)
class Need:
    table: str
    keys: tuple[str, ...]
    # List filters that every row which can matter meets. The query still applies its own conditions.
    conditions: tuple[JsonObject, ...] = ()


@dataclass(frozen=True, slots=True)
class Choice:
    """A few-valued field on which the query has a condition."""

    table: str
    key: str
    named: tuple[str, ...]
    # The field's other values, in the rows that were loaded.
    others: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class QueryReply:
    error: str = ""
    # To PLAN: the tables of which the job says nothing, or else what must be read.
    unknown: tuple[str, ...] = ()
    needs: tuple[Need, ...] = ()
    # To RUN. A column past `width` holds the currencies of an earlier one.
    columns: tuple[Column, ...] = ()
    width: int = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    choices: tuple[Choice, ...] = ()
    filters: tuple[str, ...] = ()
    literals: tuple[float, ...] = ()
    typed: tuple[str, ...] = ()
