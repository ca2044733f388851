import asyncio
import os
import sys

import pytest

PIPE = asyncio.subprocess.PIPE


@pytest.fixture
async def launch():
    children = []

    async def start(*args, settings, stdin=PIPE):
        env = os.environ | {name.upper(): str(value) for name, value in settings.items() if value is not None}
        command = (sys.executable, "-m", "davepi_agent", *args)
        children.append(await asyncio.create_subprocess_exec(*command, env=env, stdin=stdin, stdout=PIPE, stderr=PIPE))
        return children[-1]

    yield start
    for child in children:
        if child.returncode is None:
            child.kill()
            await child.communicate()


@pytest.fixture
def command(launch, base_settings):
    async def run(*args, typed="", **settings):
        child = await launch(*args, settings=base_settings | settings)
        out, err = await child.communicate(typed.encode())
        return child.returncode, out.decode(), err.decode()

    return run
