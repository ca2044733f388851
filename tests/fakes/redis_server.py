"""A real redis-server on loopback, which a test may kill, freeze and restart."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess

import pytest

from .ports import reserve_port

PASSWORD = "redis-password-0123"


class RedisServer:
    def __init__(self, folder, sync="no"):
        self.port = reserve_port(self)
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        self._folder, self._sync, self._process = folder, sync, None

    async def start(self):
        options = {"bind": "127.0.0.1", "port": self.port, "dir": self._folder, "requirepass": PASSWORD}
        # Each write reaches the file before its reply, so it outlives the process even without a sync.
        options |= {"save": "", "appendonly": "yes", "appendfsync": self._sync}
        words = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
        self._process = await asyncio.create_subprocess_exec("redis-server", *words, stdout=subprocess.DEVNULL)
        from redis import RedisError

        while self._process.returncode is None:
            with contextlib.suppress(RedisError):
                await self.command("PING")
                return self
            await asyncio.sleep(0.01)
        raise RuntimeError("redis-server did not start.")

    async def command(self, *words):
        from redis.asyncio import Redis

        async with Redis.from_url(self.url) as client:
            return await client.execute_command(*words)

    async def kill(self):
        if self._process and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()

    @contextlib.contextmanager
    def frozen(self):
        """Connections stay open, and nothing is answered."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            if self._process.returncode is None:
                self._process.send_signal(signal.SIGCONT)


def require_redis():
    if not shutil.which("redis-server"):
        missing = pytest.fail if os.environ.get("CI") else pytest.skip
        missing("redis-server is missing. Get it with `apt install redis-server` or `brew install redis`.")


@contextlib.asynccontextmanager
async def running_redis(folder):
    require_redis()
    server = RedisServer(folder)
    try:
        yield await server.start()
    finally:
        await server.kill()
