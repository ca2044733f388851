"""Daemon processes behind a round-robin balancer."""

import asyncio
import contextlib
import itertools
import json
import re

from bench import daemon

LISTENING = re.compile(r"Channel (\w+): http://127\.0\.0\.1:(\d+)")
LISTENERS = {"http", "slack", "whatsapp"}


class Replica:
    def __init__(self, settings, without, log_path):
        self.process = None
        # By channel. Empty while it is down, since another program may be given the same ports.
        self.ports = {}
        # Log entries that hold a traceback.
        self.crashes = []
        self._settings = settings
        self._command = daemon.module("bench.fault_run.unguarded", *without) if without else daemon.SERVE
        self._log_path = log_path

    async def start(self):
        self.process = await daemon.start(
            self._command, self._settings, self._log_path.parent, stderr=asyncio.subprocess.PIPE
        )
        listening = asyncio.get_running_loop().create_future()
        self._reading = asyncio.create_task(self._read_log(listening))
        await asyncio.wait([listening, self._reading], return_when=asyncio.FIRST_COMPLETED)
        if not listening.done():
            raise RuntimeError(f"A replica did not start:\n{self._log_path.read_text()[-2000:]}")
        self.ports = listening.result()

    async def end(self, signal):
        """Returns the exit code."""
        self.ports = {}
        if self.process is None:
            return None
        with contextlib.suppress(ProcessLookupError):
            self.process.send_signal(signal)
        await asyncio.shield(self._reading)
        return await self.process.wait()

    async def _read_log(self, listening):
        ports = {}
        with self._log_path.open("ab", buffering=0) as log:
            async for line in self.process.stderr:
                log.write(line)
                if found := LISTENING.search(line.decode()):
                    ports[found[1]] = int(found[2])
                    if ports.keys() == LISTENERS:
                        listening.set_result(ports)
                elif b'"trace":' in line and line.endswith(b"}\n"):
                    self.crashes.append(json.loads(line))


class Balancer:
    """Gives each connection to the next replica that is up. The clients open one for every request."""

    def __init__(self, replicas, channel):
        self._replicas, self._channel, self._turn = replicas, channel, itertools.count()

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def stop(self):
        self._server.close()

    async def _serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if ports := [replica.ports[self._channel] for replica in self._replicas if replica.ports]:
                answers, requests = await asyncio.open_connection("127.0.0.1", ports[next(self._turn) % len(ports)])
                await asyncio.gather(_pipe(reader, requests), _pipe(answers, writer))


async def _pipe(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
