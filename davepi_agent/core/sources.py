"""Where a result came from, and what is doubtful about it."""

from dataclasses import dataclass

from .visuals import Table


@dataclass(frozen=True, slots=True)
class Reading:
    # A resource, a file or a tool.
    table: str
    rows: int
    # An ISO instant.
    at: str
    # A list call's filter, as JSON.
    filter: str = ""
    # The tool that a caller must have in order to see these rows.
    tool: str = ""


@dataclass(frozen=True, slots=True)
class Source:
    reads: tuple[Reading, ...] = ()
    sql: str = ""
    # The conditions of the SQL's WHERE clauses.
    filters: tuple[str, ...] = ()
    views: tuple[str, ...] = ()
    # How many rows the result has.
    rows: int = 0
    # What the reader of any figure from these rows must be told.
    notes: tuple[str, ...] = ()
    # Likely mistakes, for the model to weigh.
    warnings: tuple[str, ...] = ()
    # The numbers that the model typed into the SQL, and the columns that it made up of such values or of inline rows.
    literals: tuple[float, ...] = ()
    typed: tuple[str, ...] = ()
    # The result's first rows. Only a source in a turn's ledger has them.
    sample: Table | None = None
