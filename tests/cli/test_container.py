import json
import subprocess
import sys

ENTRYPOINT = ("-m", "davepi_agent.templates.deploy.entrypoint")


def test_localhost_in_a_container_means_its_host():
    kept = {
        "AGENT_LINK_BASE_URL": "http://localhost:5070",
        "LLM_BASE_URL": "https://localhost.example.com/v1",
        "STORE_URL": "redis://redis:6379",
    }
    given = {"DAVEPI_URL": "http://localhost:5050", "https_proxy": "http://ann:pw@127.0.0.1:3128", "NO_PROXY": "wiki"}
    show = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    seen = json.loads(subprocess.check_output([sys.executable, *ENTRYPOINT, *show], env=kept | given))
    moved = {
        "DAVEPI_URL": "http://host.docker.internal:5050",
        "OLLAMA_BASE_URL": "http://host.docker.internal:11434/v1",
        "https_proxy": "http://ann:pw@host.docker.internal:3128",
        "no_proxy": "wiki,host.docker.internal",
    }
    assert seen.items() >= (kept | moved).items()
