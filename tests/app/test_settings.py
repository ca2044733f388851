import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import davepi_agent.channels
from davepi_agent.app.agent_file import read_agent_file
from davepi_agent.app.environment import Environment
from davepi_agent.app.settings import Settings
from davepi_agent.core.errors import ConfigError
from davepi_agent.core.settings import EnvSettings

ROOT = Path(__file__).parents[2]
CLEAN = (
    "DAVEPI_URL=http://localhost:5050\nDAVEPI_BEARER=dpk_1\nAGENT_TRACE=true\nAGENT_WRITES=deny\nAGENT_TOOLS_DENY=a,b\n"
)


def from_file(tmp_path, content):
    (tmp_path / ".env").write_bytes(content.encode() if isinstance(content, str) else content)
    return Environment().read(Settings)


def test_the_example_lists_every_setting_with_its_default():
    for module in pkgutil.walk_packages(davepi_agent.channels.__path__, "davepi_agent.channels."):
        importlib.import_module(module.name)
    ours = re.compile(r"davepi_agent\.(?!templates)")
    shapes = [shape for shape in [*EnvSettings.__subclasses__(), Settings] if ours.match(shape.__module__)]
    # A class that only lends its fields to `Settings` is never read alone.
    shapes = [shape for shape in shapes if not shape.__subclasses__()]
    listed = dict(re.findall(r"^#([A-Z_]+)=(.*)$", (ROOT / ".env.example").read_text(), re.M))

    assert set(listed) == {name.upper() for shape in shapes for name in shape.model_fields}
    for shape in shapes:
        # No group takes another's setting for a misspelling of its own.
        others = Environment({name: "x" for name in listed if name.lower() not in shape.model_fields})
        assert others.read(shape) == shape() and not others.doubts
        assert Environment(listed).read(shape).model_dump() == shape().model_dump()
        assert [name for name, value in shape() if value not in (None, "", ()) and not listed[name.upper()]] == []


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        re.sub(r"=(.*)", r'="\1"', CLEAN),
        re.sub(r"=(.*)", r"='\1'  # why", CLEAN),
        re.sub(r"(?m)^(?=\w)", "export ", CLEAN),
        CLEAN.replace("=", " = ").replace(",", " , ").replace("\n", "  \n\n"),
        CLEAN + "AGENT_KEY=\nLLM_MAX_STEPS=\nAGENT_TIMEZONE=''",
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", " "),
        CLEAN + "AGENT_WRITES=deny\nTHEIRS=1\nTHEIRS=2",
        CLEAN.replace("true", "TRUE").replace("deny", "Deny"),
        CLEAN.replace("true", "on").replace("5050", "5050/"),
    ],
)
def test_an_env_file_as_people_save_it_reads_like_a_clean_one(tmp_path, variant):
    assert from_file(tmp_path, variant).model_dump() == from_file(tmp_path, CLEAN).model_dump()


def test_the_environment_beats_the_file_and_an_argument_beats_both(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_WRITES", "ask")
    assert from_file(tmp_path, CLEAN).agent_writes == "ask"
    assert Environment({"agent": {"writes": "allow"}}).read(Settings).agent_writes == "allow"


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (CLEAN + "\nAGENT_KEY: demo", "line 7"),
        ('AGENT_KEY="open', "line 1"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("DAVEPI_URL=localhost:5050", "DAVEPI_URL: must be a URL"),
        ("DAVEPI_URL=http://localhost:5050", "DAVEPI_BEARER"),
        ("DAVEPI_BEARER=dpk_secret", "DAVEPI_URL is missing"),
        (CLEAN.replace("dpk_1", "'dpk_secret\nmore'"), "DAVEPI_BEARER: holds a line break"),
        ("AGENT_WRITE=deny", "Did you mean AGENT_WRITES"),
        ("DAVEPI_URL=http://localhost:5050/mcp/", "Remove /mcp"),
        ("DAVEPI_URL=http://localhost:5050/api/v1", "Remove /api/v1"),
        ("AGENT_TRACE=maybe", "AGENT_TRACE: should be true or false"),
        ("AGENT_TIMEZONE=Mars/Base", "AGENT_TIMEZONE"),
        (CLEAN + "agent_writes=allow", "AGENT_WRITES twice, on lines 4 and 6"),
        ("AGNET_WRITES=deny", "Did you mean AGENT_WRITES"),
        ("AGENT_DENY_TOOLS=a", "Did you mean AGENT_TOOLS_DENY"),
        ("DAVEPI_AGENT_WRITES=deny", "Did you mean AGENT_WRITES"),
        *(
            (f"AGENT_TOOLS_DENY={value}", "AGENT_TOOLS_DENY: should")
            for value in ('["a","b"]', "[a,b]", "a|b", "{a,b}")
        ),
        ("LLM_MAX_STEPS=0", "LLM_MAX_STEPS"),
        ("AGENT_WRITERS=U123", "slack:U1"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, told):
    with pytest.raises(ConfigError, match=told) as error:
        from_file(tmp_path, content)
    assert "dpk_secret" not in str(error.value)


@pytest.mark.parametrize(
    ("written", "read", "doubted"),
    [
        ("You are the #1 assistant. Never quote prices.", "You are the #1 assistant. Never quote prices.", False),
        ('"Ticket # first" # why', "Ticket # first", False),
        ("Ticket # first", "Ticket", True),
        (" # none yet", None, False),
    ],
)
def test_a_hash_never_cuts_a_prompt_silently(tmp_path, written, read, doubted):
    assert from_file(tmp_path, f"LLM_SYSTEM_PROMPT={written}\n").llm_system_prompt == read
    assert bool(Environment().doubts) is doubted


@pytest.mark.parametrize("name", ["AGENT_WRITE", "AGENT_DENY_TOOLS", "DAVEPI_AGENT_WRITES"])
def test_a_mistyped_guard_is_refused_in_the_environment_too(monkeypatch, name):
    monkeypatch.setenv(name, "deny")
    with pytest.raises(ConfigError, match=f"{name} is not a setting"):
        Environment().read(Settings)


def test_an_authority_that_cannot_be_read_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(ConfigError, match=r"SSL_CERT_FILE.*missing"):
        Environment()


def test_the_template_agent_file_works_as_windows_saves_it(tmp_path):
    template = ROOT / "templates/agent.toml"
    (tmp_path / "agent.toml").write_text(template.read_text(), encoding="utf-8-sig", newline="\r\n")
    file = read_agent_file(None)
    assert file == read_agent_file(template)
    assert ([each.key for each in file.team], file.schedule[0].cron) == (["sales", "support"], "0 9 * * 1-5")


SCHEDULE = '[[schedule]]\nname = "d"\nskill = "s"\ncron = "0 9 * * *"\nslack_channel = "C1"\n'


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (SCHEDULE.replace("0 9", "0 25"), r"\[\[schedule\]\] entry 1 \(d\), cron"),
        (SCHEDULE + 'timezone = "Nowhere"', r"\(d\), timezone"),
        (SCHEDULE + "thread = 1700000000.000100", "in quotes"),
        (SCHEDULE + "telegram_chat = 1", "exactly one"),
        (SCHEDULE * 2, "'d' is used twice"),
        ('[[team]]\nkey = "a"\n[[team]]\nkey = "b"\ntool = ["x"]', r"entry 2 \(b\), tool: unknown key"),
        ('[team]\nkey = "a"', r"\[\[name\]\]"),
        ("[[team]\n", "line 1"),
    ],
)
def test_a_mistake_in_the_agent_file_names_the_entry_and_the_key(tmp_path, content, told):
    (tmp_path / "agent.toml").write_text(content)
    with pytest.raises(ConfigError, match=told):
        read_agent_file(None)
