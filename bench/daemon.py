"""How every benchmark starts a daemon: as a process of its own, with only the settings that it is given."""

import asyncio
import contextlib
import os
import sys
import tempfile
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
PATIENCE_SECONDS = 40


def module(*words):
    return [sys.executable, "-m", *words]


SERVE = module("davepi_agent", "serve")


async def start(command, settings, folder, **pipes):
    inherited = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    # So that the stand-ins in this folder can be started. The product itself comes from where it is installed.
    if any(word.startswith("bench.") for word in command):
        inherited["PYTHONPATH"] = str(ROOT)
    environment = inherited | {name.upper(): str(value) for name, value in settings.items()}
    return await asyncio.create_subprocess_exec(*command, env=environment, cwd=folder, **pipes)


@contextlib.asynccontextmanager
async def running(command, settings, folder=None, **pipes):
    """Without a `folder`, it works in an empty one."""
    with tempfile.TemporaryDirectory() as empty:
        process = await start(command, settings, folder or empty, **pipes)
        try:
            yield process
        finally:
            await _stop(process)


def family(process):
    """A process and its workers."""
    parent = psutil.Process(process.pid)
    return [*parent.children(recursive=True), parent]


def cpu_seconds(process):
    """With its workers, running or ended."""
    return sum(sum(member.cpu_times()[:4]) for member in family(process))


async def _stop(process):
    with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
        members = family(process)
        process.terminate()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), PATIENCE_SECONDS)
        for member in members:
            if member.is_running():
                member.kill()
    await process.wait()
