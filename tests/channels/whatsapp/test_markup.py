import pytest
from hypothesis import given
from hypothesis import strategies as st

from davepi_agent.channels.whatsapp import markup
from davepi_agent.render.markdown import plain
from tests.channels.whatsapp.harness import as_read

PIECES = ["*", "**", "_", "~", "~~", "`", "```", "a", "b1", " ", "\n", ".", "é", "😀"]
texts = st.lists(st.sampled_from(PIECES), max_size=20).map("".join)


@given(texts)
def test_literal_text_reads_exactly_as_it_is(text):
    assert as_read(markup.literal(text)) == text


@given(texts)
def test_formatting_changes_nothing_but_marks(markdown):
    def words(text):
        return "".join(filter(lambda char: char not in "*_~`" and not char.isspace(), text))

    assert words(markup.from_markdown(markdown)) == words(plain(markdown))


@pytest.mark.parametrize(
    ("markdown", "sent"),
    [
        ("**Won** is *up*, ~~not~~ `a_b * c`", "*Won* is _up_, ~not~ `a_b * c`"),
        ("# The **top** deals\n\n- one\n- two", "*The top deals*\n\n• one\n• two"),
        ("***both***", "_*both*_"),
        ("**two\nlines**", "*two*\n*lines*"),
        ("un**bold**able snake_case", "unboldable snake_case"),
        ("[site](https://x.io/_a_) <https://y.io>", "site (https://x.io/_a_) https://y.io"),
        ("> said\n> twice", "> said\n> twice"),
        ("```py\nx = *a*\n```", "```\nx = *a*\n```"),
        ("| a | b |\n|---|---|\n| 1 | 22 |", "```\na  b\n-  --\n1  22\n```"),
        (f"| a | b |\n|-|-|\n| {'x' * 20} | {'y' * 20} |", f"```\na: {'x' * 20}\nb: {'y' * 20}\n```"),
    ],
)
def test_markdown_becomes_whatsapp_markup(markdown, sent):
    assert markup.from_markdown(markdown) == sent


def test_a_record_cannot_close_the_block_around_it():
    assert as_read(markup.from_markdown("````\nx``` *y* ```z\n````")) == "x``` *y* ```z"


def test_a_link_to_sign_in_is_untouched():
    text = "Open https://agent.example.com/link/_a-b_~c"
    assert markup.literal(text) == text
