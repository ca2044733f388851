import subprocess
import sys

import pytest

from tests.fakes.llm import call, fail, say

NEVER_USED = {"starlette", "uvicorn", "cryptography", "jwt", "duckdb", "h11", "telegram", "slack_sdk", "PIL"}
NEVER_USED |= {"anthropic.resources", "anthropic.types.beta.beta_message", "openai.resources", "openai.types.batch"}


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_a_turn_imports_only_what_it_uses(command, llm, provider):
    llm.script(fail(500, retry_after=0), call("list_deal"), say("None."))
    code, out, err = await command("chat", "deals?", **llm.settings(provider), pythonprofileimporttime=1)
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert (code, out.strip()) == (0, "None.")
    assert f"{provider}._base_client" in imported
    assert imported & NEVER_USED == set()


def test_the_rest_of_an_sdk_loads_when_it_is_asked_for():
    program = """
from davepi_agent.cli import lazy_packages
lazy_packages.install()
import openai
from openai import APIStatusError
from openai.types import Batch
assert "OpenAI" in openai.__all__ and openai.APIStatusError is APIStatusError and not hasattr(openai, "nothing")
assert Batch.model_json_schema()["title"] == "Batch"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
