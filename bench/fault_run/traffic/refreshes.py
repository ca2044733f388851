"""Access tokens that soon run out, so that replicas refresh them under faults."""

import secrets
from collections import Counter

from ..world import Traffic

ACCESS_SECONDS = 120


class Refreshes(Traffic):
    async def prepare(self):
        self._presented = Counter()
        self.world.backend.access_ttl = ACCESS_SECONDS
        self.world.backend.on_refresh = self._note

    def begin(self):
        self._end_access_tokens()

    def calm(self):
        # So that everyone's last question finds out whether their link has lasted.
        self.world.backend.access_ttl = 86_400
        self._end_access_tokens()

    def violations(self):
        for count in self._presented.values():
            if count > 1:
                yield "token reused", f"a refresh token was presented {count} times"

    def figures(self):
        people = self.world.people
        again = sum(max(person.sign_ins - 1, 0) for person in people)
        return {"tokens": {"refreshed": len(self._presented), "sign-ins after the first": again}}

    def _note(self, token):
        self._presented[token] += 1

    def _end_access_tokens(self):
        self.world.backend._accounts._secret = secrets.token_hex(32)
