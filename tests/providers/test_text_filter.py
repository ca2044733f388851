import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from davepi_agent.providers.text_filter import TextFilter
from tests.fakes.llm import say
from tests.turns import ask

CALL = '{"name": "list_deal", "arguments": {"page": 1}}'
UNCHANGED = [
    "1 < 2, [a link](x) and {braces}",
    "Models write `<tool_call>` or <think> tags.",
    '```json\n{"name": "Pump", "parameters": {"bar": 3}}\n```',
    '[{"id": 1, "name": "Acme"}]' + " and more" * 40,
    "<thin",
    "Ends with <tool",
]
CASES = [
    *((text, text, None) for text in UNCHANGED),
    ("<think>\nIs it 3? " + CALL + "</think>\n\nIt is 4.", "It is 4.", None),
    (" <thought>a</thought>[THINK]b[/THINK]It is 4.", "It is 4.", None),
    ("<think>never ends", "", None),
    (CALL, "", "list_deal"),
    (f"[{CALL}]", "", "list_deal"),
    (f"```json\n{CALL}\n```", "", "list_deal"),
    (f'{{"type": "function", "function": {CALL}}}', "", "list_deal"),
    (f"Let me look.\n<tool_call>\n{CALL}\n</tool_call>\nThere are 9.", "Let me look.\n", "list_deal"),
    ("<function=get_deal><parameter=id>1</parameter></function>", "", "get_deal"),
    ("[TOOL_CALLS]list_deal[ARGS]{}", "", "list_deal"),
    ("<tool_call>list it", "", ""),
]


def filtered(pieces, starts_in_thought=False):
    out = []
    text_filter = TextFilter(out.append, {"call_tool"}, starts_in_thought)
    for piece in pieces:
        text_filter.feed(piece)
    text_filter.end()
    return "".join(out), text_filter.called


@settings(max_examples=20)
@given(st.integers(1, 500))
def test_the_result_does_not_depend_on_how_the_text_is_split(size):
    for text, answer, called in CASES:
        assert filtered(text[at : at + size] for at in range(0, len(text), size)) == (answer, called)


@given(st.lists(st.text('<>[]{}`"/ab \n:')))
def test_other_text_passes_whole(pieces):
    assert filtered(pieces) == filtered(pieces, starts_in_thought=True) == ("".join(pieces).lstrip(), None)


@pytest.mark.parametrize(("model", "requests"), [("deepseek-r1", 2), ("unknown", 3)])
async def test_reasoning_that_the_template_opened_is_known_or_learned(llm, make_app, model, requests):
    llm.responder = lambda _: say(["Is it ", "3?\n</th", "ink>\n\nIt is 4."])
    app = await make_app(**llm.settings("ollama") | {"llm_model": model})
    assert [(await ask(app, text))[-1].text for text in ("one", "two")] == ["It is 4."] * 2
    assert len(llm.requests) == requests
