"""The outcome of a run: as a file, as a summary, and beside an earlier one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

import orjson
from pydantic import ValidationError

from davepi_agent.core.errors import ConfigError
from davepi_agent.core.settings import read_text
from davepi_agent.core.storage.codec import decode


@dataclass(frozen=True, slots=True)
class Attempt:
    question: str
    # Why the answer is wrong; "" if it is right.
    fault: str
    answer: str
    unconfirmed: tuple[str, ...]
    model_calls: int
    tokens: int
    seconds: float


@dataclass(frozen=True, slots=True)
class Outcome:
    attempts: list[Attempt]
    version: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Outcome:
        try:
            outcome = decode(cls, read_text(path).encode())
        except ValidationError:
            raise ConfigError(f"{path} is not a run that `davepi-agent eval --save` wrote.") from None
        if not outcome.attempts:
            raise ConfigError(f"{path} holds no answers.")
        return outcome

    def save(self, path: Path) -> None:
        try:
            path.write_bytes(orjson.dumps(self, option=orjson.OPT_INDENT_2))
        except OSError as error:
            raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None

    @property
    def percent_right(self) -> float:
        return 100 * _right(self.attempts) / len(self.attempts)

    def by_question(self) -> dict[str, list[Attempt]]:
        found = defaultdict(list)
        for attempt in self.attempts:
            found[attempt.question].append(attempt)
        return found

    def summary(self) -> Iterator[str]:
        yield _totals(self.attempts)
        for question, attempts in self.by_question().items():
            if 0 < _right(attempts) < len(attempts):
                yield f"unsteady  {_score(attempts)}  {question}"

    def compared_with(self, earlier: Outcome) -> Iterator[str]:
        """Only the questions that both runs have are counted."""
        before, now = earlier.by_question(), self.by_question()
        shared = [question for question in now if question in before]
        if not shared:
            yield "The two runs have no question in common."
            return
        yield f"before  {_totals([each for question in shared for each in before[question]])}"
        yield f"now     {_totals([each for question in shared for each in now[question]])}"
        for question in shared:
            change = _right(now[question]) / len(now[question]) - _right(before[question]) / len(before[question])
            if change:
                trend = "better" if change > 0 else "worse "
                yield f"{trend}  {_score(before[question])} → {_score(now[question])}  {question}"
        if apart := len(before.keys() ^ now.keys()):
            yield f"Left out, as only one run has them: {apart} of the questions."


def _right(attempts: Sequence[Attempt]) -> int:
    return sum(not attempt.fault for attempt in attempts)


def _score(attempts: Sequence[Attempt]) -> str:
    return f"{_right(attempts)}/{len(attempts)}"


def _totals(attempts: Sequence[Attempt]) -> str:
    right, count = _right(attempts), len(attempts)
    calls, tokens, seconds = map(fmean, zip(*((a.model_calls, a.tokens, a.seconds) for a in attempts), strict=True))
    return (
        f"{right} of {count} right ({100 * right // count}%). "
        f"On average: {calls:.1f} model calls, {tokens:,.0f} tokens and {seconds:.1f} s."
    )
