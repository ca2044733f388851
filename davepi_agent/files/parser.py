"""Parses each file in a process of its own, so that none can stall the daemon or use up its memory."""

import asyncio
import contextlib
import io
import logging
import sys
from asyncio.subprocess import DEVNULL, PIPE

from davepi_agent.core.settings import WORKER_VARIABLES, inherited
from davepi_agent.core.storage.codec import decode, encode

from .contents import Contents

log = logging.getLogger(__name__)

PARSE_SECONDS = 60
PROCESSES = 2


class FileParser:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(PROCESSES)

    async def parse(self, name: str, data: bytes) -> tuple[Contents, list[bytes]]:
        async with self._slots:
            command = sys.executable, "-P", "-m", f"{__package__}.worker"
            worker = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=inherited(WORKER_VARIABLES)
            )
            try:
                async with asyncio.timeout(PARSE_SECONDS):
                    output, _ = await worker.communicate(encode(name) + b"\n" + data)
            except TimeoutError:
                return Contents(problem=f"Reading it took more than {PARSE_SECONDS} seconds."), []
            finally:
                with contextlib.suppress(ProcessLookupError):
                    worker.kill()
                await worker.wait()
        if worker.returncode:
            log.warning("The process that reads files ended with status %s", worker.returncode)
            return Contents(problem="Reading it takes more memory than a file is allowed."), []
        stream = io.BytesIO(output)
        contents = decode(Contents, stream.readline())
        return contents, [stream.read(size) for size in contents.blob_sizes]
