import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from threadkeep import Agent, Message, ToolCall, ToolResult
from threadkeep.context.condense import MARK_CHARACTERS, condense
from threadkeep.testing import FunctionModel

ORDERS = {
    "orders": [
        {"id": 1000 + n, "status": "on hold" if n == 1717 else "shipped", "total": n + 0.5}
        for n in range(3000)
    ],
    "page": {"next": None, "count": 3000},
}
LINES = [
    f"2026-03-01 10:{n // 60 % 60:02}:{n % 60:02} INFO served /a/{n} in 7 ms" for n in range(4000)
]
LINES[1200:1200] = [
    "2026-03-01 10:20:00 ERROR payment worker crashed",
    "Traceback (most recent call last):",
    '  File "pay.py", line 9, in charge',
    "KeyError: 'currency'",
]
LINES.insert(2500, "2026-03-01 10:41:40 INFO configuration reloaded")
LOG = "\n".join(LINES)
FILLER = "".join(f"Clause {n} sets out the duties of the parties in general. " for n in range(900))
PROSE = (
    f"{FILLER}Either side may terminate with ninety days of notice. It must be written. {FILLER}"
)


def test_json_keeps_its_shape_and_the_records_that_matter():
    short = json.loads(condense(json.dumps(ORDERS, indent=2), 600, "Where is order 2042?"))
    *orders, mark = short["orders"]
    assert short["page"] == ORDERS["page"] and all(order in ORDERS["orders"] for order in orders)
    assert {1000, 2042, 2717, 3999} <= {order["id"] for order in orders}
    assert mark == f"[… {3000 - len(orders):,} of 3,000 items left out …]"


def test_numbers_keep_their_digits_and_a_long_string_is_condensed_by_its_own_kind():
    short = condense(f'{{"sum": 0.10000000000000000001, "log": {json.dumps(LOG)}}}', 900)
    assert "0.10000000000000000001" in short and "KeyError" in json.loads(short)["log"]


def test_a_table_keeps_its_header_and_the_row_that_is_asked_for():
    table = "\n".join(["sku,stock", *(f"{n},{n % 7}" for n in range(10_000, 19_000))])
    assert {"sku,stock", "14242,4"} <= {*condense(table, 300, "Stock of 14242?").splitlines()}


@pytest.mark.parametrize(
    ("filler", "sentence", "question"),
    [
        (
            "Der Vertrag regelt Punkt {}. ",
            "Die Kündigungsfrist ist lang.",
            "Wie kann ich kündigen?",
        ),
        ("第{}条规定双方的一般义务。", "退款在五天内到账。", "退款要多久？"),
        ("Part {} is about other\nmatters entirely. ", "Refunds take\nfive days.", "My refund?"),
    ],
)
def test_prose_keeps_the_sentence_that_answers(filler, sentence, question):
    around = "".join(map(filler.format, range(500)))
    assert sentence in condense(f"{around}{sentence} {around}", 300, question)


def test_what_recorded_requests_replay_never_changes():
    assert condense(LOG, 420, "Why?", " of result 3").splitlines() == [
        "2026-03-01 10:00:00 INFO served /a/0 in 7 ms [and 3,999 like it]",
        *LINES[1200:1204],
        "[…]",
        "2026-03-01 10:41:40 INFO configuration reloaded",
        "[…]",
        LINES[-1],
        "[… 190,803 characters of result 3 left out …]",
    ]
    assert condense(PROSE, 260, "How do I terminate?") == (
        "Clause 0 sets out the duties of the parties in general. […] Clause 899 sets out the "
        "duties of the parties in general. Either side may terminate with ninety days of notice. "
        "It must be written.\n[… 104,066 characters left out …]"
    )
    assert condense(json.dumps(ORDERS), 260, "2042", " of result 3") == (
        '{"orders":[{"id":2042,"status":"shipped","total":1042.5},'
        '{"id":2717,"status":"on hold","total":1717.5},'
        '{"id":3042,"status":"shipped","total":2042.5},'
        '"[… 2,997 of 3,000 items of result 3 left out …]"],"page":{"next":null,"count":3000}}'
    )


values = st.recursive(
    st.none() | st.integers() | st.text(max_size=300),
    lambda inner: st.lists(inner, max_size=30) | st.dictionaries(st.text(max_size=80), inner),
)


@settings(max_examples=60, derandomize=True)
@given(st.lists(values, min_size=1), st.integers(40, 600), st.text(max_size=20))
def test_any_json_stays_valid_and_within_its_room(value, characters, question):
    short = condense(json.dumps(value), characters, question)
    assert isinstance(json.loads(short), list) and len(short) <= characters + MARK_CHARACTERS


@settings(max_examples=60, derandomize=True)
@given(st.text("ab1 .\n[。error", max_size=80), st.integers(1, 60), st.integers(40, 400))
def test_any_text_stays_within_its_room(text, times, characters):
    assert len(condense(text * times, characters, "ab")) <= characters + MARK_CHARACTERS


CASES = [
    (ORDERS, "Where is order 2042?", '"id":2042'),
    (LOG, "What went wrong?", "KeyError: 'currency'"),
    (PROSE, "How do I terminate?", "ninety days of notice. It must be written."),
]


@pytest.mark.parametrize(("result", "question", "kept"), CASES, ids=["json", "log", "prose"])
@pytest.mark.parametrize("stored", [True, False])
def test_the_model_sees_what_matters_of_a_large_result(session, stored, result, question, kept):
    def fetch() -> object:
        """Fetch it."""
        return result

    def model(request):
        last = request.messages[-1]
        return last.tool_results[0].text if last.role == "tool" else ToolCall("fetch", {})

    agent = Agent(FunctionModel(model), tools=[fetch], recall=False, context_budget=8_000)
    seen = agent.run(question, session=session if stored else None).text
    assert kept in seen
    if result is ORDERS:
        assert json.loads(seen)["page"] == ORDERS["page"]


def test_the_rest_of_a_condensed_json_result_can_be_read(spy, session):
    def fetch() -> object:
        """Fetch it."""
        return ORDERS

    spy.script = [ToolCall("fetch", {}), ToolCall("read_result", {"id": 3, "search": "2500"}), "Ok"]
    Agent(spy, tools=[fetch], recall=False).run("Fetch", session=session)
    assert '"id":2500' in spy.requests[-1].messages[-1].text


def test_a_condensed_request_replays_and_is_extended_by_the_next(spy, session):
    call = ToolCall("fetch", {}, "c")
    session.append(
        Message("user", "Fetch the contract"),
        Message("assistant", parts=[call]),
        Message("tool", parts=[ToolResult(call.id, PROSE, "fetch")]),
    )
    agent = Agent(spy, recall=False, context_budget=8_000)
    for question in ("How do I terminate?", "And clause 77?"):
        agent.run(question, session=session)
    first, second = spy.requests
    assert "ninety days" in first.messages[2].text and second.messages[:4] == first.messages
    assert [*map(session.context.request, session.context.reports())] == spy.requests
