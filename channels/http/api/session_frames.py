"""A turn's events as MDK's client reads them.

That client has no call ids. It pairs a result with the oldest open call of its name, shows an approval only on an open
call of its name, and shows one approval at a time.
"""

import time
from collections import deque
from collections.abc import Iterator

from davepi_agent.core import events
from davepi_agent.core.parts import Evidence
from davepi_agent.core.storage.codec import JsonObject
from davepi_agent.render import evidence

from . import event_json

# The client knows a write that was refused from one that failed by these openings alone.
REFUSALS = {"rejected": "(rejected by operator)", "timeout": "(no operator decision)"}


class SessionFrames:
    def __init__(self, turn_id: str) -> None:
        self._turn_id, self._count = turn_id, 0
        self._calls: deque[events.ToolCalled] = deque()
        self._results: dict[str, events.ToolReturned] = {}
        # By approval id. Only the first has been shown.
        self._approvals: dict[str, JsonObject] = {}
        self._shown_at = 0
        self._has_own_call = False
        # By approval id: the calls that it covers.
        self._covered: dict[str, tuple[str, ...]] = {}
        # By call id: the outcome of its approval, and the milliseconds that it took.
        self._decided: dict[str, tuple[str, int]] = {}

    def of(self, event: events.Event) -> Iterator[JsonObject]:
        for fields in self._spell(event):
            yield fields | {"turnId": self._turn_id, "seq": self._count, "ts": _now()}
            self._count += 1

    def _spell(self, event: events.Event) -> Iterator[JsonObject]:
        match event:
            case events.Token() | events.Rendered():
                yield event_json.chat_fields(event)
            case events.ToolCalled():
                self._calls.append(event)
                yield event_json.chat_fields(event)
            case events.ToolReturned():
                self._results[event.call_id] = event
                while self._calls and (result := self._results.pop(self._calls[0].call_id, None)):
                    self._calls.popleft()
                    yield _result(result.name, result.text, result.is_error, *self._decided.pop(result.call_id, ()))
            case events.ApprovalRequested():
                self._covered[event.approval_id] = event.call_ids
                self._approvals[event.approval_id] = approval = event_json.chat_fields(event)
                del approval["changeSet"]
                if len(self._approvals) == 1:
                    yield from self._show(approval)
            case events.ApprovalSettled():
                yield from self._settle(event)
            case events.Done(usage=usage):
                tokens = {"inputTokens": usage.input_tokens, "outputTokens": usage.output_tokens}
                # That client shows only text, so the mark on unconfirmed figures has to be part of it.
                if mark := evidence.footer(Evidence(unconfirmed=event.evidence.unconfirmed), event.text):
                    yield {"type": "token", "text": mark}
                yield {
                    "type": "done",
                    "text": event.text + mark,
                    "usage": tokens | {"totalTokens": sum(tokens.values())},
                }
            case events.Failed():
                yield {"type": "error", "error": event.message, "code": event.code}

    def _show(self, approval: JsonObject) -> Iterator[JsonObject]:
        self._shown_at = _now()
        covered = self._covered[approval["approvalId"]]
        self._has_own_call = not any(call.name == approval["name"] and call.call_id in covered for call in self._calls)
        # A specialist's write, or writes of several tools: the approval gets a call of its own.
        if self._has_own_call:
            yield {"type": "tool_call", "name": approval["name"], "args": approval["args"]}
        yield approval

    def _settle(self, event: events.ApprovalSettled) -> Iterator[JsonObject]:
        was_shown = event.approval_id == next(iter(self._approvals))
        name = self._approvals.pop(event.approval_id)["name"]
        covered = self._covered.pop(event.approval_id)
        if not was_shown:
            return
        decision, approved = (event.outcome, _now() - self._shown_at), event.outcome == "approved"
        self._decided |= {call.call_id: decision for call in self._calls if call.call_id in covered}
        if self._has_own_call:
            yield _result(name, "Approved." if approved else "Not done.", not approved, *decision)
        if self._approvals:
            yield from self._show(next(iter(self._approvals.values())))


def _result(name: str, text: str, is_error: bool, outcome: str = "", waited_ms: int = 0) -> JsonObject:
    if is_error and outcome in REFUSALS:
        text, is_error = f"{REFUSALS[outcome]} {text}", False
    waited = {"approvalWaitMs": waited_ms} if outcome else {}
    return {"type": "tool_result", "name": name, "text": text, "isError": is_error} | waited


def _now() -> int:
    return time.time_ns() // 1_000_000
