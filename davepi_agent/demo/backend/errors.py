"""The two ways in which the backend refuses something."""

from typing import Any

Json = dict[str, Any]

STATUS_OF_CODE = {
    "VALIDATION": 400,
    "INVALID_ID": 400,
    "INVALID_TRANSITION": 400,
    "UNAUTHORIZED": 401,
    "FORBIDDEN": 403,
    "NOT_FOUND": 404,
    "METHOD_NOT_ALLOWED": 405,
    "CONFLICT": 409,
    "DUPLICATE": 409,
    "IDEMPOTENCY_CONFLICT": 409,
    "RATE_LIMITED": 429,
}


class ApiError(Exception):
    """A refusal with a code: an HTTP error on a route, a JSON error text from a tool."""

    def __init__(self, code: str, message: str, status: int | None = None, details: Json | None = None) -> None:
        super().__init__(message)
        self.code, self.details = code, details
        self.status = status or STATUS_OF_CODE.get(code, 500)

    def body(self) -> Json:
        return {"code": self.code, "message": str(self)}


class PlainError(ApiError):
    """A failure below the API layer, which a tool reports as bare text."""

    def __init__(self, message: str) -> None:
        super().__init__("INTERNAL", message)
