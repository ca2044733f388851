"""The store of a single daemon: one SQLite file, or memory."""

import asyncio
import contextlib
import logging
import sqlite3
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from davepi_agent.core.concurrency.budgets import charge
from davepi_agent.core.errors import ConfigError, LeaseLost, Unavailable
from davepi_agent.core.storage.store import FORMAT_VERSION, Fence

from .sqlite_clock import ExpiryClock

log = logging.getLogger(__name__)

SWEEP_SECONDS = 60
SWEEP_KEYS = 500
LARGEST_PROBE_BYTES = 1_000_000
# Every key has a row in `keys`, so that expiry and deletion work alike for values, lists and indexes.
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS keys (id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, expires REAL, value BLOB);
CREATE INDEX IF NOT EXISTS keys_by_expiry ON keys (expires) WHERE expires IS NOT NULL;
CREATE TABLE IF NOT EXISTS items (
    owner INTEGER REFERENCES keys ON DELETE CASCADE, position INTEGER, value BLOB, PRIMARY KEY (owner, position));
CREATE TABLE IF NOT EXISTS members (
    owner INTEGER REFERENCES keys ON DELETE CASCADE, member TEXT, score REAL, PRIMARY KEY (owner, member));
CREATE INDEX IF NOT EXISTS members_by_score ON members (owner, score);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_LIVE = "key = ? AND (expires IS NULL OR expires > ?)"
_OWNER = f"owner = (SELECT id FROM keys WHERE {_LIVE})"


class SqliteStore:
    shared = False

    def __init__(self, database: sqlite3.Connection, lock: sqlite3.Connection | None, clock: ExpiryClock) -> None:
        self._db, self._lock = database, lock
        self._clock = clock
        # Why the file cannot be trusted. SQLite only notices damage in the pages that it reads.
        self._damage: str | None = None
        # The largest write that has failed. A disk that is too full for a message may still take a few bytes.
        self._unwritten = 0
        # One thread: statements run in the order they were asked for, and the disk never holds up the event loop.
        self._thread = ThreadPoolExecutor(1, "store")
        self._subscribers: dict[str, list[Callable[[bytes], None]]] = {}
        self._sweeper = asyncio.create_task(self._sweep())

    @classmethod
    async def open(cls, path: Path | None, exclusive: bool = False) -> Self:
        try:
            with contextlib.ExitStack() as undo:
                database = undo.enter_context(contextlib.closing(await asyncio.to_thread(_connect, path)))
                lock = await asyncio.to_thread(_lock, path) if path and exclusive else None
                clock = await asyncio.to_thread(ExpiryClock, database)
                undo.pop_all()
            return cls(database, lock, clock)
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"STORE_URL: cannot open {path}: {error}") from None

    async def get(self, key: str) -> bytes | None:
        rows = await self._rows(f"SELECT value FROM keys WHERE {_LIVE}", key)
        return rows[0][0] if rows else None

    async def put(self, key: str, value: bytes, ttl: float | None, fence: Fence | None = None) -> None:
        charge(key, len(value), fence is not None)
        await self._write(lambda: self._set(key, value, ttl), fence, len(value))

    async def swap(self, key: str, expected: bytes | None, value: bytes | None, ttl: float | None = None) -> bool:
        def work() -> bool:
            if self._value(key) != expected:
                return False
            if value is None:
                self._remove(key)
            else:
                self._set(key, value, ttl)
            return True

        charge(key, size := len(value or b""))
        return await self._write(work, size=size)

    async def take(self, key: str) -> bytes | None:
        def work() -> bytes | None:
            value = self._value(key)
            self._remove(key)
            return value

        return await self._write(work)

    async def delete(self, *keys: str, fence: Fence | None = None) -> None:
        await self._write(lambda: self._remove(*keys), fence)

    async def increment(self, key: str, ttl: float | None) -> int:
        def work() -> int:
            stored = self._value(key)
            count = int(stored or 0) + 1
            if stored is None:
                self._set(key, b"%d" % count, ttl)
            else:
                self._db.execute("UPDATE keys SET value = ? WHERE key = ?", (b"%d" % count, key))
            return count

        return await self._write(work)

    async def append(self, key: str, items: Sequence[bytes], ttl: float | None, fence: Fence | None = None) -> int:
        def work() -> int:
            owner = self._set(key, None, ttl)
            length: int = self._one("SELECT coalesce(max(position) + 1, 0) FROM items WHERE owner = ?", owner)
            rows = [(owner, length + offset, item) for offset, item in enumerate(items)]
            self._db.executemany("INSERT INTO items VALUES (?, ?, ?)", rows)
            return length + len(rows)

        charge(key, size := sum(map(len, items)), fence is not None)
        return await self._write(work, fence, size)

    async def read(self, key: str, start: int = 0, limit: int | None = None) -> list[bytes]:
        sql = f"SELECT value FROM items WHERE {_OWNER} AND position >= ? ORDER BY position LIMIT ?"
        return [value for (value,) in await self._rows(sql, key, start, -1 if limit is None else limit)]

    async def index(self, key: str, member: str, score: float, ttl: float | None) -> None:
        charge(key, len(member))
        sql = "INSERT OR REPLACE INTO members VALUES (?, ?, ?)"
        await self._write(lambda: self._db.execute(sql, (self._set(key, None, ttl), member, score)).rowcount)

    async def tally(self, key: str, amounts: Mapping[str, int], ttl: float | None) -> list[int]:
        sql = (
            "INSERT INTO members VALUES (?, ?, ?) "
            "ON CONFLICT (owner, member) DO UPDATE SET score = score + excluded.score RETURNING score"
        )

        def work() -> list[int]:
            owner = self._set(key, None, ttl)
            return [int(self._one(sql, owner, member, amount)) for member, amount in amounts.items()]

        return await self._write(work)

    async def unindex(self, key: str, member: str) -> None:
        sql = f"DELETE FROM members WHERE {_OWNER} AND member = ?"
        await self._write(lambda: self._db.execute(sql, (key, self._clock.now, member)).rowcount)

    async def ranked(self, key: str, below: float | None = None, limit: int | None = None) -> list[tuple[str, float]]:
        sql = f"SELECT member, score FROM members WHERE {_OWNER} AND score < ? ORDER BY score DESC, member DESC LIMIT ?"
        ceiling = float("inf") if below is None else below
        return await self._rows(sql, key, ceiling, -1 if limit is None else limit)

    async def scan(self, prefix: str) -> list[str]:
        sql = "SELECT key FROM keys WHERE key >= ? AND (expires IS NULL OR expires > ?) AND key < ?"
        return [key for (key,) in await self._rows(sql, prefix, prefix + chr(sys.maxunicode))]

    async def expire(self, key: str, ttl: float) -> None:
        sql = f"UPDATE keys SET expires = ? WHERE {_LIVE}"
        await self._write(lambda: self._db.execute(sql, (self._clock.now + ttl, key, self._clock.now)).rowcount)

    async def fault(self, thorough: bool = False) -> str | None:
        def probe() -> None:
            # A row in every table. It has expired already, so the next probe replaces it.
            owner = self._set("probe", None, 0)
            self._db.execute("INSERT INTO items VALUES (?, 0, randomblob(?))", (owner, self._unwritten))
            self._db.execute("INSERT INTO members VALUES (?, '', 0)", (owner,))

        try:
            if thorough and (verdict := await self._run(lambda: self._one("PRAGMA quick_check(1)"))) != "ok":
                self._damage = f"database disk image is malformed: {' '.join(verdict.split())}"
            if not self._damage:
                await self._write(probe)
                self._unwritten = 0
        except Unavailable as error:
            return str(error.__cause__)
        return self._damage

    async def publish(self, topic: str, message: bytes) -> int:
        callbacks = list(self._subscribers.get(topic, ()))
        for callback in callbacks:
            callback(message)
        return len(callbacks)

    @contextlib.asynccontextmanager
    async def subscribe(self, topic: str, callback: Callable[[bytes], None]) -> AsyncIterator[None]:
        callbacks = self._subscribers.setdefault(topic, [])
        callbacks.append(callback)
        try:
            yield
        finally:
            callbacks.remove(callback)
            if not callbacks:
                del self._subscribers[topic]

    async def close(self) -> None:
        self._sweeper.cancel()
        await self._run(self._db.close)
        self._thread.shutdown()
        if self._lock:
            self._lock.close()

    async def _run[T](self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            log.error("The store failed: %s (%s)", error, name)
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                self._damage = str(error)
            raise Unavailable("The agent's store is not available. Try again in a moment.") from error

    async def _rows(self, sql: str, key: str, *parameters: object) -> list[Any]:
        """The statement takes the key, the time, and then `parameters`."""
        return await self._run(lambda: self._db.execute(sql, (key, self._clock.tick(), *parameters)).fetchall())

    async def _write[T](self, work: Callable[[], T], fence: Fence | None = None, size: int = 0) -> T:
        def transaction() -> T:
            self._clock.tick()
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                if fence and self._value(fence.key) != fence.token:
                    raise LeaseLost("Another instance of the agent took over this work.")
                return work()

        try:
            return await self._run(transaction)
        except Unavailable:
            self._unwritten = max(self._unwritten, min(size, LARGEST_PROBE_BYTES))
            raise

    async def _sweep(self) -> None:
        sql = "DELETE FROM keys WHERE id IN (SELECT id FROM keys WHERE expires <= ? LIMIT ?)"
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with contextlib.suppress(Unavailable):
                while await self._write(lambda: self._db.execute(sql, (self._clock.now, SWEEP_KEYS)).rowcount):
                    pass

    def _one(self, sql: str, *parameters: object) -> Any:
        rows = self._db.execute(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    def _value(self, key: str) -> bytes | None:
        value: bytes | None = self._one(f"SELECT value FROM keys WHERE {_LIVE}", key, self._clock.now)
        return value

    def _set(self, key: str, value: bytes | None, ttl: float | None) -> int:
        now = self._clock.now
        self._db.execute("DELETE FROM keys WHERE key = ? AND expires <= ?", (key, now))
        sql = (
            "INSERT INTO keys (key, expires, value) VALUES (?, ?, ?) "
            "ON CONFLICT (key) DO UPDATE SET expires = excluded.expires, value = excluded.value RETURNING id"
        )
        owner: int = self._one(sql, key, None if ttl is None else now + ttl, value)
        return owner

    def _remove(self, *keys: str) -> None:
        self._db.executemany("DELETE FROM keys WHERE key = ?", [(key,) for key in keys])


def _lock(path: Path) -> sqlite3.Connection:
    """An open transaction on an empty file beside the store: an OS lock, on every system, that dies with us."""
    lock = sqlite3.connect(f"{path.resolve()}.lock", timeout=0, isolation_level=None, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise ConfigError(
            f"STORE_URL: another davepi-agent is serving from {path}. "
            "Stop it, give this one its own file, or use redis:// to run replicas."
        ) from None
    return lock


def _connect(path: Path | None) -> sqlite3.Connection:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
    database = sqlite3.connect(path or ":memory:", isolation_level=None, check_same_thread=False)
    if database.execute("PRAGMA user_version").fetchone()[0] > FORMAT_VERSION:
        database.close()
        raise ConfigError(f"STORE_URL: {path} was written by a newer davepi-agent. Upgrade to open it.")
    database.executescript(
        f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; {SCHEMA}"
    )
    return database
