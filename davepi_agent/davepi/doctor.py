"""What `doctor` asks of the backend."""

import contextlib
import time

from davepi_agent.core.callers import Caller
from davepi_agent.core.channel import Check
from davepi_agent.core.errors import BackendError, BackendUnauthorized
from davepi_agent.core.network import why_unreachable

from .client.backend import Backend
from .client.catalog import AGENT_SCHEMAS, PRIVATE, name_clash, read_resources
from .client.http import Credential, HttpResponse
from .client.rest import Rest
from .connection import DavepiConnection
from .records.columns import ResourceColumns, settled
from .settings import DavepiSettings

RECORD_VERBS = ("list", "get", "create", "update", "delete", "restore", "history", "search")
USE_A_KEY = "Make an API key with POST /api/auth/api-keys, and set DAVEPI_BEARER to it."


async def check_backend(backend: Backend, settings: DavepiSettings) -> list[Check]:
    bearer = settings.davepi_bearer.get_secret_value() if settings.davepi_bearer else None
    try:
        reply = await backend.http.request("GET", "/_describe", Credential(bearer))
    except BackendError as error:
        cause = why_unreachable(error) or "the connection broke"
        return [Check("dAvePi", False, f"{error} Cause: {cause}. Check that it runs, and check DAVEPI_URL.")]
    if reply.status not in (200, 401, 403):
        return [
            Check("dAvePi", False, f"/_describe gave HTTP {reply.status}. Set DAVEPI_URL to the backend's base URL.")
        ]
    resources = read_resources(reply.body) if reply.status == 200 else {}
    checks = [Check("dAvePi", True, f"answers, with {len(resources)} schemas" if resources else "answers")]
    if reply.status == 200 and not resources.keys() - PRIVATE:
        checks.append(Check("dAvePi schemas", False, "none holds business data, so the model would have no tools."))
    if bearer:
        checks.append(await _check_bearer(backend, settings.davepi_mcp_path, bearer, reply.body))
    if settings.davepi_client_id and resources:
        checks.append(await _check_client_id(backend, settings.davepi_client_id, reply.body))
    if settings.agent_key and resources:
        missing = ", ".join(sorted(AGENT_SCHEMAS - resources.keys()))
        fix = f"the backend lacks {missing}. Add those schemas, or unset AGENT_KEY."
        checks.append(Check("Agent schemas", not missing, fix if missing else "all five are there"))
    return checks


async def check_fields(backend: Backend, settings: DavepiSettings, columns: ResourceColumns) -> list[Check]:
    """What was settled for each money and date field, and what agent.toml says in vain."""
    bearer = settings.davepi_bearer.get_secret_value() if settings.davepi_bearer else None
    resources = {}
    # The check before this one reports a backend that does not answer.
    with contextlib.suppress(BackendError):
        reply = await backend.http.request("GET", "/_describe", Credential(bearer))
        resources = read_resources(reply.body) if reply.status == 200 else {}
    checks = [Check("agent.toml [fields]", False, f"{each}.") for each in columns.mistakes(resources) if resources]
    for name in (name for name in resources if name not in PRIVATE):
        own = {field.name for field in resources[name].fields}
        if told := [
            text for key, each in columns.of(name, resources[name]).items() if key in own and (text := settled(each))
        ]:
            checks.append(Check(f"Fields of {name}", True, "; ".join(told)))
    return checks


def _reason(reply: HttpResponse) -> str:
    with contextlib.suppress(BackendError, KeyError, TypeError):
        return f"The backend says: {str(reply.json()['error']['message'])[:200]}"
    return ""


async def tool_names(davepi: DavepiConnection, caller: Caller) -> set[str]:
    """In per-user mode only a linked person can list the tools, so their names are worked out from the schemas."""
    if not davepi.linking:
        return set((await davepi.discovery.catalog(caller)).operations)
    reply = await davepi.backend.http.request("GET", "/_describe")
    if reply.status != 200:
        raise reply.failure
    names = set[str]()
    for name, resource in read_resources(reply.body).items():
        files = [field.name for field in resource.fields if field.type == "File"]
        names.update(f"{verb}_{name}" for verb in RECORD_VERBS)
        for label, relation in resource.relations.items():
            if relation.callable:
                names.add(f"{'list' if relation.kind == 'hasMany' else 'get'}_{name}_{label}")
        names.update(f"{verb}_{name}_{each}" for verb in ("upload", "fetch", "delete") for each in files)
        names.update(f"aggregate_{name}_{each.name}" for each in resource.aggregations)
    return names


async def _check_client_id(backend: Backend, client_id: str, description: bytes) -> Check:
    """dAvePi accepts a client whose role may read nothing, and answers it with no rows."""
    rest = Rest(backend.http, Credential(client_id=client_id))
    try:
        tools = await rest.list_tools(description)
    except BackendUnauthorized:
        return Check("DAVEPI_CLIENT_ID", False, "refused. Use an active apiClient's id.")
    for name in (tool["name"] for tool in tools if tool["name"].startswith("list_")):
        if (await rest.call(name, {}))["totalResults"]:
            return Check("DAVEPI_CLIENT_ID", True, f"accepted, and reads {name.removeprefix('list_')}")
    fix = "Put its apiClient's role in the acl.list of a schema that has records."
    return Check("DAVEPI_CLIENT_ID", False, f"is known, but can read no records. {fix}")


async def _check_bearer(backend: Backend, path: str, bearer: str, description: bytes) -> Check:
    import jwt

    reply = await backend.http.request("POST", path, Credential(bearer), b'{"jsonrpc":"2.0","id":1,"method":"ping"}')
    if reply.status in (401, 403):
        return Check("DAVEPI_BEARER", False, f"refused: it is wrong, expired or revoked. {USE_A_KEY}")
    if reply.status >= 500:
        reason = name_clash(description) or _reason(reply) or "Its log says why."
        return Check("dAvePi's tools", False, f"{path} gave HTTP {reply.status}. {reason}")
    if reply.status != 200:
        return Check("DAVEPI_BEARER", False, f"{path} gave HTTP {reply.status}. Check DAVEPI_MCP_PATH.")
    try:
        left = jwt.decode(bearer, options={"verify_signature": False})["exp"] - time.time()
    except jwt.PyJWTError, KeyError:
        return Check("DAVEPI_BEARER", True, "accepted")
    if left > 7 * 86_400:
        return Check("DAVEPI_BEARER", True, f"accepted; a JWT that expires in {left / 86_400:.0f} days")
    return Check("DAVEPI_BEARER", False, f"is a JWT that expires in {left / 60:.0f} minutes. {USE_A_KEY}")
