"""The query process. It answers the daemon's messages until its input closes."""

import contextlib
import logging
import shutil
import signal
import sys
from collections.abc import Iterator
from functools import lru_cache

from sqlglot.errors import SqlglotError

from davepi_agent.core.storage.codec import decode, encode

from .calendars import apply_calendar
from .database import Connection, open_database
from .messages import LENGTH, PLAN, QueryError, QueryJob, QueryReply
from .parsing import parse
from .plans import Plan, plan
from .runs import QueryRun, needs

# DuckDB's own limit misses some allocations, such as a long string's.
HEAP_BYTES = 420_000_000


def read() -> bytes:
    if len(head := sys.stdin.buffer.read(LENGTH.size)) < LENGTH.size:
        raise SystemExit
    return sys.stdin.buffer.read(LENGTH.unpack(head)[0])


def send(frame: bytes) -> None:
    sys.stdout.buffer.write(LENGTH.pack(len(frame)) + frame)


@lru_cache(maxsize=8)
def planned(message: bytes) -> tuple[QueryJob, Plan | tuple[str, ...]]:
    """The plan, or the names of the tables that it still needs to be told of."""
    job = decode(QueryJob, message)
    statement = parse(job.sql, job.views)
    apply_calendar(statement.tree, job.calendar)
    unknown = tuple(dict.fromkeys(name for name in statement.tables if name not in job.tables))
    return job, unknown or plan(statement, job)


def answer(database: Connection, request: bytes, message: bytes) -> QueryReply:
    job, found = planned(message)
    if not isinstance(found, Plan):
        return QueryReply(unknown=found)
    if request == PLAN:
        return QueryReply(needs=needs(database, found))
    tables: list[Iterator[bytes]] = [iter(read, b"") for _ in found.names.tables]
    try:
        # Its tables are temporary, so no other query can see them.
        with database.cursor() as cursor:
            return QueryRun(cursor, job, found).answer(tables, send)
    finally:
        for unread in tables:
            for _ in unread:
                pass


def main(zone: str, folder: str) -> None:
    # Ctrl-C at a terminal is the daemon's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()
    database = open_database(zone, folder)
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (HEAP_BYTES, HEAP_BYTES))
    while True:
        request, message = read(), read()
        try:
            reply = answer(database, request, message)
        except (QueryError, SqlglotError) as error:
            reply = QueryReply(str(error)[:3000])
        except RecursionError:
            reply = QueryReply("The query is nested too deeply, or a formula is too long. Split it into steps.")
        except MemoryError:
            reply = QueryReply("The query needs too much memory. Select fewer rows or columns.")
        send(b"")
        send(encode(reply))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    finally:
        shutil.rmtree(sys.argv[2], ignore_errors=True)
