"""The daemon's log: JSON lines, or plain lines on a terminal, with the turn's id and without secrets."""

import logging
import sys
from collections.abc import Collection
from datetime import UTC, datetime

import orjson

from davepi_agent.core.context import current_turn

LEVELS = {"trace": logging.DEBUG, "silent": logging.CRITICAL + 1}
# Anything shorter is a placeholder, and masking it would garble ordinary words.
SHORTEST_SECRET = 8
_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message"}


class _Formatter(logging.Formatter):
    def __init__(self, secrets: Collection[str], readable: bool) -> None:
        super().__init__()
        self._secrets, self._readable = secrets, readable

    def format(self, record: logging.LogRecord) -> str:
        when, message = datetime.fromtimestamp(record.created, UTC), record.getMessage()
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if turn := current_turn.get():
            fields["turn"] = turn
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._readable:
            details = "".join(f" {name}={value!r}" for name, value in fields.items())
            line = f"{when.astimezone():%H:%M:%S} {record.levelname.lower():7} {message}{details}\n{trace}".rstrip()
        else:
            entry = {"time": when, "level": record.levelname.lower(), "logger": record.name, "message": message}
            line = orjson.dumps(entry | fields | ({"trace": trace} if trace else {}), default=str).decode()
        for secret in self._secrets:
            if len(secret) >= SHORTEST_SECRET:
                line = line.replace(secret, "[secret]")
        return line


def configure(level: str, secrets: Collection[str]) -> None:
    """`secrets` is read at each line, so it may grow as channels load their settings."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(secrets, sys.stderr.isatty()))
    number = LEVELS.get(level) or logging.getLevelNamesMapping()[level.upper()]
    # Below warnings, the SDKs log request bodies and URLs that hold tokens.
    logging.basicConfig(handlers=[handler], level=max(number, logging.WARNING), force=True)
    logging.getLogger("davepi_agent").setLevel(number)
