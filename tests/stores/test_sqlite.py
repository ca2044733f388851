import asyncio
import contextlib
import sqlite3
import sys
from pathlib import Path

import pytest

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.storage.store import FORMAT_VERSION
from davepi_agent.stores import open_store

DAEMON = """
import asyncio
from davepi_agent.core.storage.store import FORMAT_VERSION
from davepi_agent.stores import open_store
async def main():
    store = await open_store("file:store.json", exclusive=True)
    await store.put("k", b"kept", None)
    print(flush=True)
    await asyncio.sleep(100)
asyncio.run(main())
"""


async def test_a_second_daemon_is_refused_until_the_first_dies(opened):
    daemon = await asyncio.create_subprocess_exec(sys.executable, "-c", DAEMON, stdout=asyncio.subprocess.PIPE)
    try:
        await daemon.stdout.readline()
        with pytest.raises(ConfigError, match="another davepi-agent is serving"):
            await opened("file:store.json", exclusive=True)
        assert await (await opened("file:store.json")).get("k") == b"kept"
    finally:
        daemon.kill()
        await daemon.wait()
    assert await (await opened("file:store.json", exclusive=True)).get("k") == b"kept"


async def test_the_lock_holds_within_a_process_and_ends_on_close(opened, tmp_path):
    first = await open_store("store.sqlite", exclusive=True)
    (tmp_path / "link.sqlite").symlink_to("store.sqlite")
    with pytest.raises(ConfigError, match="another davepi-agent"):
        await opened("link.sqlite", exclusive=True)
    await first.close()
    assert await (await opened("store.sqlite", exclusive=True)).get("k") is None


async def test_a_newer_format_is_refused():
    with contextlib.closing(sqlite3.connect(Path("store.sqlite"))) as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(ConfigError, match="newer davepi-agent"):
        await open_store("file:store.sqlite")
