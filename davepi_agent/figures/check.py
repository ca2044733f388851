"""Decides which figures of an answer have no ground.

A figure stands if it is a returned number or a column's total, however rounded, or if `steps` can derive it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from davepi_agent.core.messages import AssistantMessage, Message, ToolResults, UserMessage

from .claims import FigureClaim
from .grounds import Grounds
from .numerals import figures_in
from .steps import Steps

# Arithmetic is tried on this many of the latest results, and for this many figures of one answer.
RECENT_RESULTS = 6
MOST_DERIVED = 100


@dataclass(frozen=True, slots=True)
class Verdict:
    # As written in the answer.
    unconfirmed: tuple[str, ...] = ()
    # The positions of the messages whose tool results bear its figures out.
    quoted: tuple[int, ...] = ()


def check_figures(answer: str, messages: Sequence[Message], background: str = "") -> Verdict:
    """`background` is the system prompt, where the operator may have stated figures."""
    claims = [FigureClaim(answer, figure) for figure in figures_in(answer)]
    doubted, quoted = claims, set[int]()
    read: list[Grounds] = []
    results: list[Grounds] = []
    said: list[Grounds] = []
    for position, grounds in _latest_first(messages) if claims else ():
        read.append(grounds)
        before, doubted = len(doubted), [claim for claim in doubted if not claim.look_up(grounds)]
        if isinstance(messages[position], UserMessage):
            said.append(grounds)
        else:
            results.append(grounds)
            quoted |= {position} if len(doubted) < before else set()
        if not doubted:
            break
    doubted = [claim for claim in doubted if not claim.look_up(_stated_in(background))]
    if doubted:
        steps = Steps(answer, claims, results[:RECENT_RESULTS], said)
        # Again after a success, since a share may come before the subtotal that it rests on.
        if [claim for claim in doubted[:MOST_DERIVED] if steps.explain(claim)]:
            doubted = [claim for claim in doubted if claim.value is None]
            doubted[:MOST_DERIVED] = [claim for claim in doubted[:MOST_DERIVED] if not steps.explain(claim)]
    written = (claim.figure.written for claim in doubted if not claim.is_two_numbers(read))
    return Verdict(tuple(dict.fromkeys(written)), tuple(sorted(quoted)))


def _latest_first(messages: Sequence[Message]) -> Iterator[tuple[int, Grounds]]:
    """The usual answer then reads no more than its own turn."""
    for position in reversed(range(len(messages))):
        message, before = messages[position], messages[position - 1]
        if isinstance(message, UserMessage):
            yield position, Grounds.of_message(message)
        elif isinstance(message, ToolResults) and isinstance(before, AssistantMessage):
            for call, result in zip(before.calls, message.results, strict=False):
                yield position, Grounds.of_call(call, result)


_stated_in = lru_cache(maxsize=16)(Grounds.of_text)
