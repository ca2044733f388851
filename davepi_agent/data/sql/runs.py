"""Runs one planned query over the rows that the daemon sends."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import duckdb
from sqlglot import exp

from davepi_agent.core.storage.codec import Json
from davepi_agent.render.cells import mixed_note

from .amounts import AmountCheck
from .database import FAILED_CHECK, MAX_SCALE, Connection, Loaded, columns_read, literal
from .messages import FEW_VALUES, MAX_ROWS, QUERY_SECONDS, SHORT_VALUE, Choice, Need, QueryError, QueryJob, QueryReply
from .output import RESULT, Result
from .parsing import DIALECT, OURS, parse, quoted
from .plans import Plan, plan
from .probes import Filtered
from .pushdown import condition

MAX_LONE_CHOICES = 6
_FAILED = re.compile(rf"Invalid Input Error: {FAILED_CHECK} (\d+) (.*)")
_OVERFLOW = re.compile(r"Overflow in|Needed scale|to DECIMAL")
_INEXACT = "Some figures are too long to hold exactly, and are right to about 15 digits."
_CURRENCIES = (
    "{text} adds amounts in different currencies ({codes}), so no total is shown. Group by the currency, or filter to "
    "one. If you have converted them, at rates from the data or the person, say so: sum(converted(amount * rate, "
    "'USD')). Only if the person wants the raw numbers added, write meant(sum(amount))."
)
_REPEATS = (
    "{text} takes some records more than once, because a join repeats them. Aggregate each table in a subquery "
    "before the join, or filter with EXISTS. If each joined row should count, as a price does for each order, write "
    "meant(sum(…))."
)


def needs(database: Connection, planned: Plan) -> tuple[Need, ...]:
    found = [
        (table, condition(column, operator, values, partial(_constant, database)))
        for table, column, operator, values in planned.conditions
    ]
    return tuple(
        Need(
            name,
            tuple(column.key for column in columns_read(table)),
            tuple(each for owner, each in found if owner == name and each),
        )
        for name, table in planned.names.tables.items()
    )


def _constant(database: Connection, node: exp.Expr, kind: str) -> Json:
    try:
        through = "::TIMESTAMPTZ" if kind == "date" else ""
        return database.execute(f"SELECT ({node.sql(DIALECT)}){through}::{kind}").fetchall()[0][0]
    except duckdb.Error:
        return None


class QueryRun:
    def __init__(self, cursor: Connection, job: QueryJob, planned: Plan) -> None:
        self._cursor, self._job, self._plan = cursor, job, planned
        self._tables = [Loaded(cursor, table) for table in planned.names.tables.values()]
        self._notes: list[str] = []
        self._warnings: list[str] = []

    def answer(self, tables: Iterable[Iterable[bytes]], send: Callable[[bytes], None]) -> QueryReply:
        try:
            for loaded, chunks in zip(self._tables, tables, strict=True):
                loaded.load(chunks)
            self._compute()
            result = Result(self._cursor, self._plan, self._job.zone)
            for chunk in result.chunks(self._job.max_bytes):
                send(chunk)
            choices = tuple(filter(None, map(self._choice, self._plan.filtered)))
            probed = list(self._probe())
        except duckdb.Error as error:
            raise self._explained(error) from None
        planned = self._plan
        notes = [*(note for each in self._tables for note in each.notes), *planned.notes, *self._notes, *result.notes]
        return QueryReply(
            columns=result.columns,
            width=result.width,
            notes=tuple(dict.fromkeys(notes)),
            warnings=tuple(dict.fromkeys([*planned.warnings, *self._warnings, *probed])),
            choices=choices,
            filters=planned.filters,
            literals=planned.literals,
            typed=tuple(result.columns[at].key for at in planned.typed if at < result.width),
        )

    def _compute(self) -> None:
        """Exactly if it can, and otherwise with ever more columns as binary fractions."""
        for places in (MAX_SCALE, 6, -1):
            for table in self._tables:
                table.show(places)
            try:
                self._checked()
                break
            except (duckdb.OutOfRangeException, duckdb.ConversionException) as error:
                if places < 0 or not _OVERFLOW.search(str(error)):
                    raise
        self._warnings += [_INEXACT] * (places < MAX_SCALE)

    def _checked(self) -> None:
        """A check that fails ends the query, or is noted and turned off."""
        passed = [-1]
        while True:
            self._cursor.execute(f"CREATE OR REPLACE TEMP MACRO is_checked(n) AS n NOT IN ({str(passed)[1:-1]})")
            try:
                [(count,)] = self._cursor.execute(f"CREATE TEMP TABLE {RESULT} AS {self._plan.sql}").fetchall()
                if count > MAX_ROWS:
                    raise QueryError(f"The result has over {MAX_ROWS:,} rows. Group or filter them.")
                return
            except duckdb.InvalidInputException as error:
                if not (failed := _FAILED.match(str(error))) or int(failed[1]) in passed:
                    raise
                passed.append(int(failed[1]))
                self._report(self._plan.checks[passed[-1]], set(failed[2].split(",")))
            except duckdb.BinderException:
                if not (self._plan.checks or self._plan.currencies):
                    raise
                # Either the query is wrong, which it will be again, or the checks do not fit its form.
                self._plan = plan(parse(self._job.sql, self._job.views), self._job, checked=False)

    def _report(self, check: AmountCheck, codes: set[str]) -> None:
        text, listed = check.text.replace('"', ""), ", ".join(sorted(codes))
        if check.money and not check.meant:
            raise QueryError((_CURRENCIES if check.finds == "currencies" else _REPEATS).format(text=text, codes=listed))
        if check.finds == "currencies" and check.money:
            self._notes.append(mixed_note(codes))
        elif check.money:
            self._notes.append("An amount counts once for each row that it is joined to.")
        elif check.finds == "currencies" and not check.meant:
            self._warnings.append(
                f"Mixed currencies ({listed}) in the rows of {text}. If it is money, group by currency."
            )
        elif not check.meant:
            self._warnings.append(f"{text} takes some records more than once, because a join repeats them.")

    def _choice(self, filtered: Filtered) -> Choice | None:
        value = quoted(filtered.name)
        tests = [f"{value} = {literal(text)}" for text in filtered.texts[:100]]
        tests += [f"{value} LIKE {literal(pattern)}" for pattern in filtered.patterns[:100]]
        source = f"{quoted(OURS + filtered.table.name)} WHERE {value} IS NOT NULL"
        held = f"SELECT {value}, {' OR '.join(tests)}, count(*) FROM {source} GROUP BY 1 LIMIT {FEW_VALUES + 1}"
        counted = self._cursor.execute(held).fetchall()
        found = [(text, matches) for text, matches, _ in counted]
        # Where each of many records has a value of its own, those are names and not choices.
        names = len(found) > MAX_LONE_CHOICES and all(count == 1 for *_, count in counted)
        if names or len(found) > FEW_VALUES or any(len(text) > SHORT_VALUE for text, _ in found):
            return None
        named = dict.fromkeys([*filtered.texts, *(text for text, matches in found if matches)])
        others = sorted(text for text, matches in found if not matches)
        return Choice(filtered.table.name, filtered.table.columns[filtered.name].key, tuple(named), tuple(others))

    def _probe(self) -> Iterator[str]:
        for sql, warning, subject in self._plan.probes:
            try:
                if count := self._cursor.execute(sql).fetchall()[0][0]:
                    yield warning.replace("{count}", f"{count:,}")
            except duckdb.Error:
                yield f"Not checked: {subject}."

    def _explained(self, error: duckdb.Error) -> QueryError:
        if isinstance(error, duckdb.OutOfMemoryException):
            return QueryError("The query needs too much memory. Select fewer rows or columns.")
        if isinstance(error, duckdb.InterruptException):
            return QueryError(f"The query was stopped after {QUERY_SECONDS} seconds. Make it simpler.")
        # The rest would quote the query as we rewrote it.
        text = re.split(r"\n+LINE \d|\s+Candidate (?:functions|bindings|macros)|\.? Use TRY", str(error))[0][:600]
        if re.search(r"\(JSON|UNNEST", text):
            text += " For a JSON array, write x::VARCHAR[]."
        if "Division by zero" in text:
            text += ". To get NULL there, divide by nullif(x, 0)."
        return QueryError(
            f"{text} {self._plan.names.valid}" if re.search("Referenced column|column named", text) else text
        )
