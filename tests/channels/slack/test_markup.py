import pytest
from hypothesis import given
from hypothesis import strategies as st

from davepi_agent.channels.delivery import Refused
from davepi_agent.channels.slack import blocks, markup
from davepi_agent.core.visuals import Chart, Column, Series, Table
from tests.fakes.slack_blocks import TOKEN, check_blocks, decoded, live_markup

PIECES = [
    "<",
    ">",
    "!",
    "@",
    "#",
    "|",
    "&",
    "lt;",
    "here",
    "chan",
    "nel",
    "U1",
    "https",
    ":",
    "//x",
    " ",
    "\n",
    "`",
    "é",
]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


@given(texts)
def test_markdown_never_holds_a_ping_or_a_disguised_link(text):
    assert live_markup(blocks.markdown(markup.escape_markdown(text))) == []


@given(texts)
def test_escaped_markdown_reads_the_same(text):
    assert decoded(markup.escape_markdown(text)).replace("\u200b", "") == decoded(text)


@given(texts, texts)
def test_what_was_streamed_stays_a_prefix_of_the_answer(start, rest):
    assert markup.escape_markdown(start + rest).startswith(markup.escape_unfinished(start))


@given(texts | st.text())
def test_plain_text_is_inert_and_comes_back_as_typed(text):
    escaped = markup.escape_text(text)
    assert not TOKEN.search(escaped)
    assert decoded(escaped) == text
    assert markup.read(escaped, "U0BOT") == text.strip()


def test_code_keeps_its_brackets():
    code = "if a < b && c > d: print('<div>', List<int>, 'news@channel4.com')"
    assert markup.escape_markdown(code) == code


@pytest.mark.parametrize(
    ("sent", "typed"),
    [
        ("<@U0BOT> hi <@U2|old>", "hi <@U2>"),
        ("in <#C1|sales>, <!here> <!subteam^S1|@ops>", "in #sales, @here @ops"),
        ("<mailto:a@b.co|a@b.co> <http://acme.com|acme.com>", "a@b.co acme.com"),
        ("<https://x.io/?a=1&amp;b=2> <https://x.io|the site>", "https://x.io/?a=1&b=2 the site (https://x.io)"),
        ("&amp;lt; is how you write &lt;", "&lt; is how you write <"),
    ],
)
def test_inbound_markup_is_spelled_out(sent, typed):
    assert markup.read(sent, "U0BOT") == typed


@pytest.mark.parametrize(
    "text", ["https://x.io", "see acme.com/?q=1", "[a](https&#58;&#47;/x)", "a.example&#46;org.", r"x\.io"]
)
def test_links_are_found(text):
    assert markup.has_link(text)


@pytest.mark.parametrize("text", ["ann.lee@acme.co.uk", "$1,200.50, e.g. won", "Done. Next"])
def test_ordinary_text_is_no_link(text):
    assert not markup.has_link(text)


labels = st.text(max_size=24)
figures = st.none() | st.floats(-10, 1e9)


@given(
    st.data(),
    st.sampled_from(["bar", "line", "area", "point", "pie"]),
    st.text(max_size=80),
    st.lists(labels, max_size=22),
)
def test_a_chart_is_valid_and_exact_or_else_refused(data, kind, title, names):
    values = st.lists(
        st.floats(1, 1e9) if data.draw(st.booleans()) else figures, min_size=len(names), max_size=len(names)
    )
    series = data.draw(st.lists(st.builds(Series, labels, values.map(tuple)), min_size=1, max_size=2))
    try:
        block = blocks.chart(Chart(title, kind, title, title, tuple(names), tuple(series), currency="EUR"))
    except Refused:
        return
    check_blocks([block])
    plotted = [block["chart"]["segments"]] if kind == "pie" else [each["data"] for each in block["chart"]["series"]]
    assert [[(point["label"], point["value"]) for point in points] for points in plotted] == [
        list(zip(names, each.values, strict=True)) for each in series
    ]


@given(st.lists(st.none() | st.booleans() | st.integers() | texts | st.text(), min_size=1, max_size=10), texts)
def test_a_table_is_valid_whatever_its_cells(values, label):
    rows = tuple({"a": value} for value in values)
    block = blocks.table(Table(label, (Column("a", label, "number"), Column("b", "B")), rows, len(rows)))
    check_blocks([block])
    assert live_markup(block) == []
