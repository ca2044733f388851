"""Gets a conversation going again when the provider refuses something in its history."""

from collections.abc import Iterator
from dataclasses import fields, replace

from davepi_agent.core.messages import AssistantMessage

from .transcript import DIGEST_LENGTH, Transcript, latest_turns

# How the history records a turn that failed.
NO_ANSWER = "(No answer."


def shorter_histories(transcript: Transcript) -> Iterator[bool]:
    """Each step leaves out more of the earlier turns. If the last does not help either, all is put back.

    One refusal may be the provider's mistake, so nothing is given up unless the turn before failed too.
    """
    start, _ = latest_turns(transcript.window, 0)
    earlier = transcript.window[start - 1] if start else None
    if not (isinstance(earlier, AssistantMessage) and earlier.text.startswith(NO_ANSWER)):
        return
    whole = replace(transcript)
    transcript.shrink(0, DIGEST_LENGTH)
    yield True
    transcript.digest = ""
    yield True
    for each in fields(whole):
        setattr(transcript, each.name, getattr(whole, each.name))
