"""AGENT_CHART_RENDERER=quickchart, from the model's call to the picture in the chat."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.channels.slack.harness import SlackHarness
from tests.channels.telegram.harness import TelegramHarness
from tests.channels.whatsapp.harness import WhatsAppHarness
from tests.fakes.llm import call

from .stage import Stage

# The first label is too long for Slack's own chart.
ROWS = [{"stage": "Négociation & <review> 商談 #1", "total": 1250}, {"stage": "won", "total": 730}]


@pytest.fixture
async def stage(request, base_settings, llm):
    stage = Stage(request.param(), base_settings)
    await stage.chat.start()
    await stage.start(agent_chart_renderer="quickchart", quickchart_url="http://127.0.0.1/charts")
    llm.script(call("render_chart", {"kind": "bar", "x": "stage", "y": "total", "rows": ROWS}))
    yield stage
    await stage.stop()
    await stage.chat.stop()


@pytest.mark.parametrize("stage", [SlackHarness, TelegramHarness], indirect=True)
async def test_the_platform_is_given_a_link_with_the_exact_figures(stage):
    picture, _ = await stage.exchange(stage.ann, "Chart it")
    link = urlsplit(picture.data.decode())
    assert (picture.kind, link.path) == ("image", "/charts/chart")
    data = json.loads(parse_qs(link.query)["c"][0])["data"]
    assert (data["labels"], data["datasets"][0]["data"]) == ([row["stage"] for row in ROWS], [1250, 730])
    assert not stage.chat.violations


@pytest.mark.parametrize("stage", [SlackHarness, TelegramHarness, WhatsAppHarness], indirect=True)
async def test_without_a_link_that_works_the_chart_is_drawn_here(stage, llm):
    if stage.chat.name == "slack":
        stage.chat.slack.unknown_blocks.add("image")
    elif stage.chat.name == "telegram":
        stage.chat.fake.fail_next(["sendPhoto"], 400, "Bad Request: failed to get HTTP URL content")

    async def png(chart):
        return b"\x89PNG " + chart.labels[1].encode()

    stage.app.chart_renderer.png = png
    picture, _ = await stage.exchange(stage.ann, "Chart it")
    assert (picture.kind, picture.data) == ("image", b"\x89PNG won")
