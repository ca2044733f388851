import asyncio
import json
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest

from davepi_agent.core.errors import AgentError
from davepi_agent.core.visuals import Chart, Series
from davepi_agent.render.drawing import ChartImages
from davepi_agent.render.payloads import payload

CHART = Chart("Sales", "bar", "Stage", "Total", ("won", "a.b'] + x"), (Series("Total", (30, 12.5)),), currency="USD")
MONTHS = replace(CHART, labels=("2026-01", "2026-02"), scale="time", series=(*CHART.series, Series("B", (None, -2))))


@pytest.fixture
async def chart_renderer():
    chart_renderer = ChartImages()
    yield chart_renderer
    await chart_renderer.close()


def workers():
    return [child for child in psutil.Process().children() if "drawing_worker" in " ".join(child.cmdline())]


async def test_every_kind_is_drawn_by_one_worker_that_starts_on_first_use(chart_renderer):
    assert not workers()
    charts = [
        CHART,
        replace(CHART, kind="pie"),
        replace(CHART, labels=(), series=(Series("Total", ()),)),
        replace(CHART, kind="point", labels=("1", "2.5"), scale="number"),
        *(replace(MONTHS, kind=kind) for kind in ("bar", "line", "area")),
    ]
    pictures = await asyncio.gather(*map(chart_renderer.png, charts))
    assert all(picture.startswith(b"\x89PNG") for picture in pictures)
    assert len(set(pictures)) == len(charts)
    assert len(workers()) == 1
    await chart_renderer.close()
    assert not workers()


async def test_a_stopped_drawing_is_never_given_to_the_next_caller(chart_renderer):
    expected = await chart_renderer.png(CHART)
    other = asyncio.create_task(chart_renderer.png(MONTHS))
    await asyncio.sleep(0)
    other.cancel()
    assert await chart_renderer.png(CHART) == expected


async def test_a_worker_that_dies_fails_one_chart_and_is_replaced(chart_renderer):
    expected = await chart_renderer.png(CHART)
    workers()[0].kill()
    with pytest.raises(AgentError, match="could not be drawn"):
        await chart_renderer.png(CHART)
    assert await chart_renderer.png(CHART) == expected


def test_the_payload_holds_record_text_only_as_data():
    spec = payload(CHART)["vegaLiteSpec"]
    assert [(point["x"], point["y"]) for point in spec.pop("data")["values"]] == [("won", 30), ("a.b'] + x", 12.5)]
    assert "a.b" not in json.dumps(spec)


def test_quickchart_is_used_only_when_asked_for_and_gets_chart_js():
    assert ChartImages().url(CHART) is None
    chart_renderer = ChartImages("https://charts.example")
    config = json.loads(parse_qs(urlsplit(chart_renderer.url(replace(MONTHS, kind="area"))).query)["c"][0])
    assert (config["type"], config["data"]["labels"]) == ("line", ["2026-01", "2026-02"])
    assert [(each["data"], each["fill"]) for each in config["data"]["datasets"]] == [
        ([30, 12.5], True),
        ([None, -2], True),
    ]
    assert chart_renderer.url(replace(CHART, labels=("x" * 3000, "y"))) is None
