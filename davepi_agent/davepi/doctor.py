"""What `doctor` asks of the backend."""

import time

import jwt

from davepi_agent.core.channel import Check
from davepi_agent.core.errors import BackendError

from .client.backend import Backend
from .client.catalog import AGENT_SCHEMAS, read_resources
from .client.http import Credential
from .settings import DavepiSettings

USE_A_KEY = "Make an API key with POST /api/auth/api-keys, and set DAVEPI_BEARER to it."


async def check_backend(backend: Backend, settings: DavepiSettings) -> list[Check]:
    bearer = settings.davepi_bearer.get_secret_value() if settings.davepi_bearer else None
    try:
        reply = await backend.http.request("GET", "/_describe", Credential(bearer))
    except BackendError as error:
        return [Check("dAvePi", False, f"{error} Start it, or correct DAVEPI_URL.")]
    if reply.status not in (200, 401, 403):
        return [
            Check("dAvePi", False, f"/_describe gave HTTP {reply.status}. Set DAVEPI_URL to the backend's base URL.")
        ]
    resources = read_resources(reply.body) if reply.status == 200 else {}
    checks = [Check("dAvePi", True, f"answers, with {len(resources)} schemas" if resources else "answers")]
    if bearer:
        checks.append(await _check_bearer(backend, settings.davepi_mcp_path, bearer))
    if settings.davepi_client_id and resources:
        path = f"/api/v1/{next(iter(resources))}"
        known = (await backend.http.request("GET", path, Credential(client_id=settings.davepi_client_id))).status != 401
        checks.append(
            Check("DAVEPI_CLIENT_ID", known, "accepted" if known else "refused. Use an active apiClient's id.")
        )
    if settings.agent_key and resources:
        missing = ", ".join(sorted(AGENT_SCHEMAS - resources.keys()))
        fix = f"the backend lacks {missing}. Add those schemas, or unset AGENT_KEY."
        checks.append(Check("Agent schemas", not missing, fix if missing else "all five are there"))
    return checks


async def _check_bearer(backend: Backend, path: str, bearer: str) -> Check:
    reply = await backend.http.request("POST", path, Credential(bearer), b'{"jsonrpc":"2.0","id":1,"method":"ping"}')
    if reply.status in (401, 403):
        return Check("DAVEPI_BEARER", False, f"refused: it is wrong, expired or revoked. {USE_A_KEY}")
    if reply.status != 200:
        return Check("DAVEPI_BEARER", False, f"{path} gave HTTP {reply.status}. Check DAVEPI_MCP_PATH.")
    try:
        left = jwt.decode(bearer, options={"verify_signature": False})["exp"] - time.time()
    except (jwt.PyJWTError, KeyError):
        return Check("DAVEPI_BEARER", True, "accepted")
    if left > 7 * 86_400:
        return Check("DAVEPI_BEARER", True, f"accepted; a JWT that expires in {left / 86_400:.0f} days")
    return Check("DAVEPI_BEARER", False, f"is a JWT that expires in {left / 60:.0f} minutes. {USE_A_KEY}")
