from tests.channels.contract import Contract
from tests.channels.slack.harness import SlackHarness, SocketModeHarness


class TestSlackOverHttp(Contract):
    harness = SlackHarness


class TestSlackInSocketMode(Contract):
    harness = SocketModeHarness
