import random
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from davepi_agent.core.messages import AssistantMessage, UserMessage
from davepi_agent.figures.check import check_figures
from davepi_agent.figures.numerals import figures_in
from tests.figures.answers import ANSWERS, INVOICE, STAFF, STAGES, TICKETS, query, rows
from tests.figures.conversations import conversation


def doubted(answer, *calls, question="How are we doing?", background=""):
    return check_figures(answer, conversation(question, calls), background).unconfirmed


def test_right_answers_are_not_doubted():
    found = {a: doubted(a, *calls, question=question) for question, calls, answers in ANSWERS for a in answers}
    assert {answer: figures for answer, figures in found.items() if figures} == {}


@pytest.mark.parametrize(
    ("answer", "call", "figures"),
    [
        ("Leads are worth **$421,835.50** across 43 deals.", STAGES, ["$421,835.50"]),
        ("Leads are worth $41.3k, or 4.34% of 97 deals.", STAGES, ["$41.3k", "4.34%"]),
        ("Es sind 951.730,75 € aus 79 Deals.", STAGES, ["951.730,75", "79"]),
        ("合計は約9.51万ドルです。", STAGES, ["9.51万"]),
        # 16 and 7 are differences in that column, but nothing here compares.
        ("There are 97 deals, and 16 are overdue.", STAGES, ["16"]),
        ("Maya has 31 tickets. 7 were escalated.", STAFF, ["7"]),
        ("About 40 are open, or exactly 40.", TICKETS, ["40"]),
        # The digits of ids, dates and paging are no ground.
        ("There are 24 tickets, from 14 customers.", TICKETS, ["24", "14"]),
        ("The total is $12,468.90, so $12,468.90 is due.", INVOICE, ["$12,468.90"]),
    ],
)
def test_a_wrong_figure_is_listed_as_written(answer, call, figures):
    assert list(doubted(answer, call)) == figures


@pytest.mark.parametrize(
    "text",
    [
        "On 2026-03-10, 10/03/2026, 10.03.26, March 10, 10 March, the 10th, from 3–9 Sept, at 14:30 or 9 am.",
        "In 2026, Q3, FY26, H1, 2025/26, week 12, the 3rd quarter, 3. Quartal, 2026年3月10日.",
        "INV-1042, #77, no. 12, ticket 4821, 65f1a2b3c4d5e6f708192a3b, ESP-2, v2.1.0, 007, user42@example.com.",
        "1. First\n2) Second\n### 3. Third\n| 1 | a |\n| 2 | b |",
        "See https://example.com/a/991 or [this](/deal/55), or call +44 20 7946 0958 or (555) 010-0199.",
        "```sql\nSELECT 4100\n```",
    ],
)
def test_what_is_no_figure(text):
    assert [figure.written for figure in figures_in(text)] == []


@pytest.mark.parametrize(
    "call",
    [
        {"name": "render_table", "args": {"rows": [{"total": 4100}]}, "result": {"figures": [{"total": 4100}]}},
        query("SELECT 4100 AS total", rows("total", (4100,))),
        query("SELECT 'a', 7 UNION ALL SELECT 'b', 4100", rows("a b", ("a", 7), ("b", 4100))),
        query("SELECT 4000 + 100 AS total", rows("total", (4100,), typed=["total"])),
        query("SELECT count(*) AS n FROM deal WHERE amount > 4100", rows("n", (3,))),
        {"name": "get_deal", "args": {"id": "4100"}, "result": "No deal has the id '4100' (4,100).", "failed": True},
        {"name": "delegate", "args": {}, "result": {"answer": "It is $4,100.", "unconfirmed": ["$4,100"]}},
        {
            "name": "call_tool",
            "args": {"name": "query_results", "arguments": {"sql": "SELECT 4100"}},
            "result": rows("n", (4100,)),
        },
    ],
)
def test_what_the_model_typed_is_no_ground(call):
    assert doubted("It is $4,100.", call) == ("$4,100",)


def test_other_grounds():
    stored = query("SELECT amount FROM deal WHERE amount IN (4100, 5)", rows("amount", (4100,)))
    saved = {"name": "update_deal", "args": {"record": {"amount": 4100}}, "result": {"outcome": "saved"}}
    assert doubted("It is $4,100.", stored) == doubted("It is now $4,100.", saved) == ()
    assert doubted("That is 4,100.", question="Is it 4.1k?") == ()
    assert doubted("Shipping is free over $50.", background="Shipping is free from $50.") == ()


def test_earlier_results_are_grounds_and_earlier_answers_are_not():
    later = [*conversation("Pipeline?", [STAGES]), AssistantMessage("It is $777."), UserMessage.of("Again?")]
    verdict = check_figures("Leads are $412,835.50, and I said $777.", later)
    assert (verdict.unconfirmed, verdict.quoted) == (("$777",), (2,))


@pytest.mark.parametrize("locale", ["en_US", "de_DE", "fr_FR", "de_CH", "en_IN", "ar_EG", "sv_SE", "pt_BR", "ja_JP"])
def test_any_amount_in_a_locale_stands_until_two_digits_are_swapped(locale):
    from babel.numbers import format_currency

    chance = random.Random(locale)
    for _ in range(25):
        cents = "".join(chance.sample("123456789", chance.randint(5, 9)))
        at = chance.randrange(len(cents) - 1)
        swapped = cents[:at] + cents[at + 1] + cents[at] + cents[at + 2 :]
        call = query("SELECT sum(amount) FROM deal", rows("total", (int(cents) / 100,)))
        right, wrong = (format_currency(int(each) / 100, "EUR", locale=locale) for each in (cents, swapped))
        assert doubted(f"Total: {right}.", call) == ()
        assert len(doubted(f"Total: {wrong}.", call)) == 1


PIECES = st.sampled_from(
    [*"0123456789.,' -%$\n|#万k٣²①", "1e999", "9" * 400, " million", "more", "May ", str(date.max)]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(-1e30, 1e30)
    | st.lists(PIECES).map("".join),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["a", "1", "typed", "answer", "unconfirmed"]), inner)
    ),
    max_leaves=12,
)


@settings(max_examples=120)
@given(st.lists(PIECES, max_size=25).map("".join), st.sampled_from(["delegate", "any"]), VALUES)
def test_any_text_and_result_gives_only_pieces_of_the_text(answer, name, result):
    assert all(figure in answer for figure in doubted(answer, {"name": name, "args": {}, "result": result}))
