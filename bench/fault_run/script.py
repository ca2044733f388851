"""What people ask and what the model answers. Each message has a tag, by which it is followed everywhere."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field

from tests.fakes.llm import call, say

TAG = re.compile(r"\bmsg\d+x")
SECRET = re.compile(r"secret\d+x")
# It differs each time that the model answers.
TAKE = re.compile(r"take\d+x")
ANSWER = re.compile(r"Answer (msg\d+x) take\d+x .* End\.")
ASKED = re.compile(r"Please (\w+) (msg\d+x)")
DECISIONS = {"approve": 15, "reject": 7, "ignore": 3}


@dataclass(frozen=True)
class Verb:
    """Something to ask for."""

    # How often, against the others.
    weight: int
    # Given the message's tag, the model's calls.
    calls: object = None
    writes: bool = False


@dataclass(eq=False)
class Message:
    person: object
    tag: str
    verb: str
    text: str
    conversation: str = ""
    # What its sender will do when asked for approval.
    decision: str = ""
    # How much its sender had been shown by then.
    heard_before: int = 0
    # It is one of the run's turns, sent under faults.
    counted: bool = False
    # The agent acknowledged it.
    accepted: bool = False
    # Its sender was shown the write, and said yes.
    consented: bool = False
    # The id of its change set, if the agent confirmed that yes.
    confirmed: str = ""
    # Each answer, and how often it was shown.
    answers: Counter = field(default_factory=Counter)
    notice: str = ""

    @property
    def outcome(self):
        if not self.accepted:
            return "refused"
        return "answered" if self.answers else "notice" if self.notice else "lost"


class Script:
    def __init__(self):
        self.verbs = {
            "talk": Verb(30),
            "read": Verb(45, lambda _: call("list_secret")),
            "write": Verb(20, lambda tag: call("create_note", {"record": {"text": tag}}), writes=True),
        }
        self.messages = {}
        # For each distinct prompt, the tags and secrets in it.
        self.prompts = set()
        # Messages whose two copies were joined into one question.
        self.doubled = set()
        self._takes = itertools.count()

    def write(self, person, verb, text=None, **fields):
        tag = f"msg{len(self.messages)}x"
        self.messages[tag] = Message(
            person, tag, verb, text or f"Please {verb} {tag}", heard_before=len(person.heard), **fields
        )
        return self.messages[tag]

    def respond(self, request):
        whole = "\n".join([request.system, *(text for _, text in request.messages)])
        self.prompts.add(frozenset(TAG.findall(whole) + SECRET.findall(whole)))
        # A typed approval asks for nothing new.
        verb, tag = (asked := ASKED.findall(request.user_text) or [("talk", "yes")])[-1]
        if asked.count((verb, tag)) > 1:
            self.doubled.add(tag)
        results = " ".join(request.tool_results)
        if not results and (calls := self.verbs[verb].calls):
            return calls(tag)
        found = SECRET.findall(results) or ["saved" if '"outcome":"saved"' in results else "nothing"]
        return say([f"{word} " for word in ("Answer", tag, f"take{next(self._takes)}x", *found)] + ["End."], gap=0.02)
