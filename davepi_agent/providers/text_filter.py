"""Keeps out of an answer what a server should have parsed out of it: reasoning, and tool calls written as text."""

import re
from collections.abc import Callable, Collection

# For the start of a reply only. Later on, such a tag is something that the answer talks about.
_THOUGHTS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
_CALL_TAGS = (
    "<tool_call>",
    "<tool_calls>",
    "<|tool_call",
    "<function=",
    "<function_calls>",
    "<minimax:tool_call>",
    "<|python_tag|>",
    "[TOOL_CALLS]",
    "<\uff5ctool\u2581call",
    "<\uff5cDSML\uff5c",
)
_FENCES = ("", "```", "```json", "```xml")
_TAG_STARTS = tuple(fence + tag for fence in _FENCES for tag in _CALL_TAGS)
_JSON_STARTS = tuple(
    f'{fence}{bracket}{{"{key}":'
    for fence in _FENCES[:3]
    for bracket in ("", "[")
    for key in ("name", "tool", "type", "function", "tool_calls", "id")
)
_JSON_CALL = re.compile(r'"(?:name|tool|function)":"([\w.-]+)","(?:arguments|parameters|args)":')
_SUSPECT = re.compile(r"[<\[{`]")
# Every form of call shows what it is within this many characters.
LOOK_AHEAD = 200


class TextFilter:
    """Passes text on at once, but for the few characters that may be the start of something else."""

    def __init__(self, emit: Callable[[str], None], tools: Collection[str], starts_in_thought: bool) -> None:
        self._emit, self._tools = emit, tools
        self._held, self._last = "", ""
        # The tag that ends the reasoning, while it is being skipped.
        self._closer = "</think>" if starts_in_thought else ""
        # Reasoning that no tag opened is kept, since it may turn out to be the answer.
        self._presumed: list[str] | None = [] if starts_in_thought else None
        # Whether a </think> came that nothing in the reply had opened.
        self.saw_lone_closer = False
        # The tool that was called in text, or "" if its name was not found. The rest of the reply is dropped.
        self.called: str | None = None

    def feed(self, text: str) -> None:
        if self.called is not None:
            return
        if text and self._last and not self._held and not _SUSPECT.search(text):
            self._last = text[-1]
            self._emit(text)
        else:
            self._held += text
            self._drain(ended=False)

    def reasoning_came_apart(self) -> None:
        """The server parses reasoning itself, so the text is the answer."""
        if self._presumed is not None:
            self._held, self._closer, self._presumed = "".join(self._presumed) + self._held, "", None

    def end(self) -> None:
        self.reasoning_came_apart()
        self._drain(ended=True)

    def _drain(self, ended: bool) -> None:
        if not self._last and not self._skip_thoughts(ended):
            return
        text, self._held, place = self._held, "", 0
        for suspect in _SUSPECT.finditer(text):
            start = suspect.start()
            ahead = text[start : start + LOOK_AHEAD]
            # In inline code, it is quoted.
            if (text[start - 1] if start else self._last) == "`":
                continue
            if ahead.startswith("</think>\n"):
                self.saw_lone_closer = True
                self._say(text[place:start] if self._last else "")
                place = start + len("</think>")
            elif not self._is_text(ahead, whole=ended or len(ahead) == LOOK_AHEAD):
                self._say(text[place:start])
                self._held = text[start:] if self.called is None else ""
                return
        self._say(text[place:])

    def _skip_thoughts(self, ended: bool) -> bool:
        """Whether the answer has begun."""
        while True:
            if self._closer:
                _, found, rest = self._held.partition(self._closer)
                if not found:
                    # Only the end can be the start of the tag.
                    keep = len(self._closer)
                    if self._presumed is not None:
                        self._presumed.append(self._held[:-keep])
                    self._held = self._held[-keep:]
                    return False
                self.saw_lone_closer |= self._presumed is not None
                self._held, self._closer, self._presumed = rest, "", None
            text = self._held = self._held.lstrip()
            if opener := next((tag for tag in _THOUGHTS if text.startswith(tag)), None):
                self._held, self._closer = text.removeprefix(opener), _THOUGHTS[opener]
            else:
                return ended or not any(tag.startswith(text) for tag in _THOUGHTS)

    def _is_text(self, ahead: str, whole: bool) -> bool:
        """False for a call, and for what may still become one."""
        if not whole and "</think>\n".startswith(ahead):
            return False
        if not self._tools:
            return True
        dense = "".join(ahead.split())
        found = _JSON_CALL.search(dense)
        if dense.startswith(_TAG_STARTS):
            found = found or re.search(r"(?:<function=|\[TOOL_CALLS\]|call:)([\w.-]+)", dense)
            self.called = (found[1] if found else "") if whole else None
            return False
        if dense.startswith(_JSON_STARTS):
            # A record may have a name and parameters too. A tool that is reached through another has an underscore.
            if found and (found[1] in self._tools or "_" in found[1]):
                self.called = found[1]
            return whole and self.called is None
        return whole or not any(start.startswith(dense) for start in _TAG_STARTS + _JSON_STARTS)

    def _say(self, text: str) -> None:
        if text := text if self._last else text.lstrip():
            self._last = text[-1]
            self._emit(text)
