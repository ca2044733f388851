"""Runs a command in a container, with the URLs that name localhost pointed at the container's host."""

import os
import re
import sys

HOST = "host.docker.internal"
# The URLs that the agent calls. AGENT_LINK_BASE_URL is for people's browsers, and stays as it is.
CALLED = re.compile(
    r"(DAVEPI|AGENT_MCP|QUICKCHART|TRANSCRIPTION|\w+_API|(?!AGENT_)\w+_BASE)_URL|(HTTPS?|ALL)_PROXY", re.IGNORECASE
)
LOCALHOST = re.compile(r"^(\w+://(?:[^/@]*@)?)(?:localhost|127\.0\.0\.1|\[::1\])(?=[:/]|$)")

given = {"OLLAMA_BASE_URL": "http://localhost:11434/v1"} | {name: value for name, value in os.environ.items() if value}
variables = {
    name: LOCALHOST.sub(rf"\g<1>{HOST}", value) if CALLED.fullmatch(name) else value for name, value in given.items()
}
variables["no_proxy"] = ",".join(filter(None, [given.get("no_proxy") or given.get("NO_PROXY"), HOST]))
os.execvpe(sys.argv[1], sys.argv[1:], variables)
