"""JSON in and out, and each error's status and shape."""

import logging
from http import HTTPStatus

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, ValidationError

from davepi_agent.core.errors import AgentError, InvalidRequest, NotFound, RateLimited, Unlinked
from davepi_agent.core.problems import problems
from davepi_agent.core.storage.codec import Json

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 256 * 1024
SESSIONS_PATH = "/agent/sessions"
# A turn that fails with any other code is a 502: the model or the backend let it down.
STATUSES = {
    "VALIDATION_ERROR": 400,
    "ERR_AGENT_MESSAGE_TEXT_REQUIRED": 400,
    "UNAUTHORIZED": 401,
    "UNLINKED": 401,
    "FORBIDDEN": 403,
    "NOT_FOUND": 404,
    "ERR_AGENT_APPROVAL_NOT_FOUND": 404,
    "ERR_AGENT_SESSION_NOT_FOUND": 404,
    "METHOD_NOT_ALLOWED": 405,
    "TURN_ACTIVE": 409,
    "ALREADY_ANSWERED": 409,
    "CANCELLED": 409,
    "PAYLOAD_TOO_LARGE": 413,
    "RATE_LIMITED": 429,
    "OVERLOADED": 429,
    "BUDGET_EXCEEDED": 429,
    "INTERNAL_ERROR": 500,
    "UNAVAILABLE": 503,
    "MODEL_TIMEOUT": 504,
    "BACKEND_TIMEOUT": 504,
    "TURN_TIMEOUT": 504,
}


class Unauthorized(AgentError):
    code = "UNAUTHORIZED"


class LinkNeeded(Unlinked):
    def __init__(self, message: str, link_url: str) -> None:
        super().__init__(message)
        self.link_url = link_url


class Refusal(AgentError):
    """An error that only HTTP has, or a turn's own failure."""

    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(message)
        self.reason = code


class Body(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


async def read_body[B: Body](request: web.Request, shape: type[B]) -> B:
    try:
        return shape.model_validate_json(await request.read())
    except ValidationError as error:
        raise invalid(error) from None


def read_query[Q: BaseModel](request: web.Request, shape: type[Q]) -> Q:
    try:
        return shape.model_validate(dict(request.query))
    except ValidationError as error:
        raise invalid(error) from None


def invalid(error: ValidationError) -> InvalidRequest:
    problem = problems(error)[0]
    return InvalidRequest(f"{problem.path or 'body'}: {problem.message}")


def json_reply(value: Json, status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")


@web.middleware
async def answer_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    error: AgentError
    try:
        return await handler(request)
    except AgentError as refused:
        error = refused
    except web.HTTPRequestEntityTooLarge:
        error = Refusal("PAYLOAD_TOO_LARGE", f"The body is over {MAX_BODY_BYTES // 1024} KB.")
    except web.HTTPMethodNotAllowed as wrong:
        # No route takes OPTIONS. The headers that answer a preflight are added on the way out.
        if request.method == "OPTIONS":
            return web.Response(status=204)
        error = Refusal("METHOD_NOT_ALLOWED", f"Use {' or '.join(sorted(wrong.allowed_methods))}.")
    except web.HTTPNotFound:
        error = NotFound("No such route.")
    except web.RequestPayloadError:
        error = InvalidRequest("body: it does not match its Content-Encoding or Transfer-Encoding")
    except Exception:
        # Once a stream has begun, all that is left is to close the connection, which aiohttp does.
        if request.writer.output_size:
            raise
        log.exception("A request failed")
        error = AgentError("Something went wrong on our side.")
    return _error_reply(request, error)


def _error_reply(request: web.Request, error: AgentError) -> web.Response:
    code = error.reason if isinstance(error, Refusal) else error.code
    status = STATUSES.get(code, 502)
    link = {"linkUrl": error.link_url} if isinstance(error, LinkNeeded) else {}
    if request.path.startswith(SESSIONS_PATH):
        message = ": ".join(filter(None, (f"ERR_AGENT_{code.removeprefix('ERR_AGENT_')}", str(error))))
        reply = json_reply(
            {"statusCode": status, "error": HTTPStatus(status).phrase, "message": message} | link, status
        )
    else:
        reply = json_reply({"error": {"code": code, "message": str(error)} | link}, status)
    if status in (429, 503):
        reply.headers["Retry-After"] = str(error.retry_after if isinstance(error, RateLimited) else 5)
    if isinstance(error, Unauthorized):
        reply.headers["WWW-Authenticate"] = "Bearer"
    return reply
