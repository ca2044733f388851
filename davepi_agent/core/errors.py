"""Errors whose messages are safe to show: none holds a secret or an internal detail."""

from typing import ClassVar

RESTARTING = "The agent is restarting. Try again in a moment."


class AgentError(Exception):
    code: ClassVar[str] = "INTERNAL_ERROR"


class ConfigError(AgentError):
    """A setting is wrong. The message names it and gives the fix."""

    code = "CONFIG_INVALID"


class ToolError(AgentError):
    """A mistake that goes back to the model to correct."""

    code = "TOOL_ERROR"


# A request that is refused: no turn starts.


class InvalidRequest(AgentError):
    code = "VALIDATION_ERROR"


class NotAllowed(AgentError):
    code = "FORBIDDEN"


class NotFound(AgentError):
    code = "NOT_FOUND"


class AlreadyAnswered(AgentError):
    """A message came again, after the events of its turn were let go."""

    code = "ALREADY_ANSWERED"


class TurnActive(AgentError):
    code = "TURN_ACTIVE"


class Unlinked(AgentError):
    """The person must link a dAvePi account first. The channel offers a link, in private."""

    code = "UNLINKED"
    # Filled in for a Python caller, who has no channel to do it.
    link_url: str | None = None


class RateLimited(AgentError):
    code = "RATE_LIMITED"

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Overloaded(RateLimited):
    code = "OVERLOADED"


class BudgetExceeded(RateLimited):
    """The caller has spent their day's tokens or storage. It can also end a turn."""

    code = "BUDGET_EXCEEDED"


class Unavailable(AgentError):
    """The daemon cannot take a turn now: it is stopping, or its store is out of reach."""

    code = "UNAVAILABLE"


# A turn that fails.


class ModelError(AgentError):
    code = "MODEL_ERROR"
    # The same request may well succeed.
    transient = False


class ModelTimeout(ModelError):
    code = "MODEL_TIMEOUT"


class ModelCutOff(ModelError):
    code = "MODEL_CUT_OFF"


class ModelRefused(ModelError):
    code = "MODEL_REFUSED"


class RequestRefused(ModelError):
    """The provider found fault with the request, perhaps with something in its history."""


class ContextOverflow(ModelError):
    code = "CONTEXT_OVERFLOW"


class StepLimit(AgentError):
    code = "STEP_LIMIT"


class TurnTimeout(AgentError):
    code = "TURN_TIMEOUT"


class BackendError(AgentError):
    """The backend failed or did not answer. A write that was on its way may or may not have happened."""

    code = "BACKEND_ERROR"


class BackendTimeout(BackendError):
    code = "BACKEND_TIMEOUT"


class BackendUnreachable(BackendError):
    """No connection was made, so nothing was sent."""

    code = "BACKEND_UNAVAILABLE"


class BackendUnauthorized(BackendError):
    code = "BACKEND_UNAUTHORIZED"


class LeaseLost(AgentError):
    code = "LEASE_LOST"


class Cancelled(AgentError):
    code = "CANCELLED"


class TurnFailed(AgentError):
    """Raised to a Python caller for a turn that ended in `Failed`; `reason` is that event's code."""

    code = "TURN_FAILED"

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
