"""The process that runs SQL. It starts on first use, serves one query at a time, and ends when it is idle."""

import asyncio
import contextlib
import logging
import shutil
import sys
import tempfile
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Iterable, Iterator, Sequence

from davepi_agent.core.concurrency.tasks import Tasks
from davepi_agent.core.errors import ToolError
from davepi_agent.core.settings import WORKER_VARIABLES, inherited
from davepi_agent.core.storage.codec import decode, encode

from .rows import PIECE_BYTES, Rows
from .sql.messages import LENGTH, PLAN, RUN, QueryJob, QueryReply

log = logging.getLogger(__name__)

IDLE_SECONDS = 120
# DuckDB stops a long query itself. These catch what it cannot stop, and allow for starting and for loading rows.
PLAN_SECONDS, RUN_SECONDS = 30, 90
# Anyone can be a visitor, and everyone else waits behind their query.
VISITOR_SECONDS, START_SECONDS = 3, 7
# The memory that a query took is not given back, so the process ends after one that was this large or this slow.
LARGE_BYTES, SLOW_SECONDS = 10_000_000, 3


class QueryProcess:
    def __init__(self, zone: str) -> None:
        self._zone = zone
        self._queue = asyncio.Lock()
        # Visitors join the queue one at a time, so a crowd of them holds nobody else up for long.
        self._visitors = asyncio.Lock()
        self._tasks = Tasks()
        self._process: Process | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def plan(self, job: QueryJob, visitor: bool = False) -> QueryReply:
        return (await self._ask([PLAN, encode(job)], PLAN_SECONDS, 0, visitor))[0]

    async def run(self, job: QueryJob, tables: Sequence[Rows], visitor: bool) -> tuple[QueryReply, Rows]:
        """`tables` are in the order of the plan's needs."""

        def frames() -> Iterator[bytes]:
            yield from (RUN, encode(job))
            for rows in tables:
                yield from rows.pieces()
                yield b""

        return await self._ask(frames(), RUN_SECONDS, sum(rows.size for rows in tables), visitor)

    async def close(self) -> None:
        self._stop()
        await self._tasks.close(5)

    async def _ask(self, frames: Iterable[bytes], seconds: float, size: int, visitor: bool) -> tuple[QueryReply, Rows]:
        async with self._visitors if visitor else contextlib.nullcontext(), self._queue:
            if self._idle:
                self._idle.cancel()
            warm, started = self._process is not None, time.monotonic()
            if visitor:
                seconds = VISITOR_SECONDS + (0 if warm else START_SECONDS)
            try:
                async with asyncio.timeout(seconds):
                    reply, rows = await _exchange(self._process or await self._start(), frames)
            except TimeoutError:
                self._stop()
                raise ToolError(f"The query was stopped after {seconds} seconds. Make it simpler.") from None
            except ConnectionError, asyncio.IncompleteReadError:
                self._stop()
                log.warning("The query process ended in the middle of a query")
                raise ToolError(
                    "The query could not be run. It may need too much memory: write it another way."
                ) from None
            except BaseException:
                self._stop()
                raise
            slow = warm and time.monotonic() - started > SLOW_SECONDS
            if slow or size + rows.size > LARGE_BYTES or "memory" in reply.error:
                self._stop()
            else:
                self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._stop)
        if reply.error:
            raise ToolError(reply.error)
        return reply, rows

    async def _start(self) -> Process:
        # The last one's memory is free before the next takes any.
        await self._tasks.wait(None)
        try:
            folder = tempfile.mkdtemp(prefix="davepi-agent-")
            command = sys.executable, "-P", "-m", f"{__package__}.sql", self._zone, folder
            self._process = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=inherited(WORKER_VARIABLES), limit=PIECE_BYTES
            )
        except OSError as error:
            raise ToolError(f"The process that runs SQL could not be started: {error.strerror}.") from None
        self._tasks.spawn(self._reap(self._process, folder))
        return self._process

    async def _reap(self, process: Process, folder: str) -> None:
        try:
            await process.wait()
        finally:
            if self._process is process:
                self._process = None
            shutil.rmtree(folder, ignore_errors=True)

    def _stop(self) -> None:
        if self._idle:
            self._idle.cancel()
        if process := self._process:
            self._process = None
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            self._tasks.spawn(_drain(process))


async def _drain(process: Process) -> None:
    """A process counts as ended only once its pipes have."""
    assert process.stdin and process.stdout
    process.stdin.close()
    while await process.stdout.read(PIECE_BYTES):
        pass


async def _exchange(process: Process, frames: Iterable[bytes]) -> tuple[QueryReply, Rows]:
    assert process.stdin and process.stdout
    for frame in frames:
        if process.stdin.is_closing():
            raise ConnectionError
        process.stdin.write(LENGTH.pack(len(frame)) + frame)
        await process.stdin.drain()
    rows = Rows()
    while lines := await _read(process.stdout):
        rows.add(lines)
    return decode(QueryReply, await _read(process.stdout)), rows


async def _read(stream: asyncio.StreamReader) -> bytes:
    [length] = LENGTH.unpack(await stream.readexactly(LENGTH.size))
    return await stream.readexactly(length)
