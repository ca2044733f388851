"""Charts and lists can be read on a phone."""

from playwright.async_api import expect

from tests.fakes.llm import call, cut, say

from .conftest import ask

PARTNERS = "Northern Territory Wholesale Distribution Partners"
# The texts that lie on another text, or outside their chart.
UNREADABLE = """chart => {
  const frame = chart.getBoundingClientRect();
  const texts = [...chart.querySelectorAll("svg text:not([opacity='0']), .legend li")];
  const boxes = texts.map((text) => text.getBoundingClientRect());
  const across = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left);
  const down = (a, b) => Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
  const covered = (a) => boxes.some((b) => a !== b && across(a, b) > 1 && down(a, b) > 3);
  const outside = (box) => box.left < frame.left || box.right > frame.right || box.bottom > frame.bottom;
  return texts.filter((_, n) => outside(boxes[n]) || covered(boxes[n])).map((text) => text.textContent);
}"""


def chart(kind, rows, **more):
    return call("render_chart", {"kind": kind, "rows": rows, "x": "x", "y": "y"} | more)


async def test_every_label_and_value_can_be_read_at_390_pixels(page, visit, llm, backend, owner):
    backend.add_schema("job", {"state": {"type": "String", "enum": ["new", "open", "done"]}})
    for state in ("done", "done", "open", "new"):
        backend.insert(owner, "job", {"state": state})
    await page.set_viewport_size({"width": 390, "height": 844})
    await visit()
    names = [f"{PARTNERS} (East)", f"{PARTNERS} (West)", *(f"Series {n}" for n in range(18))]
    llm.script(
        chart(
            "line",
            [{"x": f"2026-03-0{day}", "y": len(name), "s": name} for name in names for day in (1, 2)],
            series="s",
        )
        + chart("bar", [{"x": f"Q{n}", "y": 1_234_567.89 + n} for n in range(1, 9)])
        + chart("bar", [{"x": f"2026-03-{day:02}", "y": day * 3} for day in range(1, 32)])
        + chart("line", [{"x": f"2026-03-01 {hour:02}:00", "y": hour} for hour in range(24)])
        + chart("pie", [{"x": stage, "y": 0} for stage in ("lead", "won", "lost")])
        + call("render_chart", {"kind": "bar", "source": "job", "x": "state", "aggregate": "count"}),
        say("A reply that breaks off 😀") + cut(),
        say("2024. A good year\n2026. A better year"),
    )
    await ask(page, "Charts")
    await expect(page.locator(".plot svg")).to_have_count(6)
    series, figures, days, hours, pie, states = await page.locator(".chart").all()
    await expect(series.locator(".legend li")).to_have_count(20)
    for each, text in (
        (series, names[1]),
        (series, "2 Mar"),
        (figures, "1,234,575.89"),
        (days, "8 Mar"),
        (hours, "12:00"),
    ):
        await expect(each).to_contain_text(text)
        assert await each.evaluate(UNREADABLE) == []
    await expect(pie.locator("svg")).to_have_text("No data")
    await expect(states.locator(".role-axis-label text")).to_contain_text(["new", "open", "done"])
    await expect(page.locator(".prose")).to_have_text("A good year A better year")

    await days.locator(".mark-rect path").nth(20).hover()
    await expect(days.locator(".tip > *")).to_have_text(["2026-03-21", "63"])
    await hours.get_by_role("group").first.press("ArrowRight")
    await expect(hours.locator(".tip > *")).to_have_text(["2026-03-01 00:00", "0"])
    assert await page.locator(".prose li").evaluate_all("items => items.map(item => item.value)") == [2024, 2026]
