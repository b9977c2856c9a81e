import asyncio
import json
import random
from asyncio import run
from types import SimpleNamespace

import pytest

from threadkeep import (
    ConfigError,
    ConflictError,
    File,
    InvalidInputError,
    Message,
    Store,
    ToolCall,
    ToolResult,
)

ITEMS = [
    {"role": "user", "content": "plain \0 text é 😀"},
    {"content": "", "role": "developer", "unknown": {"kept": [1, 2.5, None]}},
    {
        "role": "user",
        "content": [
            {"type": "input_text", "text": "one"},
            {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"},
            {"type": "input_text", "text": ""},
            {"type": "input_text", "text": "two"},
        ],
    },
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"},
    {"type": "function_call", "name": "f", "call_id": "c1", "arguments": '{"a":1}'},
    {"type": "function_call", "name": "f", "call_id": "c2", "arguments": '{ "a": 1.50 }'},
    {"type": "function_call", "name": "f", "call_id": "c3", "arguments": "{broken"},
    {"type": "function_call", "name": "f", "call_id": "c4", "arguments": ""},
    {"type": "function_call_output", "call_id": "c1", "output": ""},
    {"type": "function_call_output", "call_id": "c2", "output": None},
    {"type": "function_call_output", "call_id": "c3", "output": [{"type": "input_text"}]},
    {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
    {"type": "a_kind_from_the_future", "content": "x"},
    {"role": "user", "content": [None, 3, {"type": ["text"]}, {"type": "text", "text": 4}]},
    {},
]


@pytest.mark.parametrize("seed", range(3))
def test_random_operations_match_sqlite_session(openai, store, seed):
    rng = random.Random(seed)
    settings = openai.agents.SessionSettings(limit=[None, 3, 0][seed])
    ours = openai.adapter.Session(store.user("ada").session("s"), settings)
    theirs = openai.agents.SQLiteSession("s", session_settings=settings)

    async def compare():
        for _ in range(120):
            name, *arguments = rng.choice(
                [("add_items", rng.choices(ITEMS, k=rng.randrange(5)))] * 8
                + [("get_items", rng.choice([None, -1, 0, 1, 4, 1000]))] * 8
                + [("pop_item",)] * 5
                + [("clear_session",)]
            )
            results = [await getattr(session, name)(*arguments) for session in (ours, theirs)]
            assert json.dumps(results[0]) == json.dumps(results[1])

    run(compare())


@pytest.mark.parametrize("limit", [None, 2])
def test_the_runner_sends_what_it_would_with_sqlite_session(openai, open_store, tmp_path, limit):
    settings = openai.agents.SessionSettings(limit=limit)
    call = openai.function_call("weather", {"city": "Oslo"}, call_id="c1")

    def converse(reopen):
        return [
            openai.run(reopen(), "Weather?", call, "It is sunny."),
            openai.run(reopen(), "Sure?", "Yes.", stream=True),
            openai.run(reopen(), "Thanks.", "Welcome."),
            run(reopen().get_items(100)),
        ]

    ours = converse(lambda: openai.adapter.Session(open_store().session("s"), settings))
    path = tmp_path / "theirs.db"
    assert ours == converse(
        lambda: openai.agents.SQLiteSession("s", path, session_settings=settings)
    )
    assert [(m.role, m.text) for m in open_store().session("s").messages()][:4] == [
        ("user", "Weather?"),
        ("assistant", ""),
        ("tool", "Sunny in Oslo"),
        ("assistant", "It is sunny."),
    ]


def test_text_is_stored_once(openai, sqlite_url, copies):
    with Store(sqlite_url, embedder=None) as store:
        call = openai.function_call("weather", {"city": "Oslo"}, call_id="c1")
        openai.run(openai.adapter.Session(store.session("s")), "the-question", call, "the-answer")
    assert [copies(text) for text in ("the-question", "Sunny in", "the-answer")] == [1, 1, 1]


def test_it_continues_a_conversation_that_it_did_not_write(openai, store):
    session = store.session("s")
    session.append(
        Message("user", "Look", [File("image/png", b"png")]),
        Message("assistant", parts=[ToolCall("f", {"a": 1}, "c")]),
        Message("tool", parts=[ToolResult("c", {"b": 2})]),
    )
    assert openai.run(openai.adapter.Session(session), "And?", "Done.")[0] == [
        {"role": "user", "content": "Look"},
        {
            "role": "user",
            "content": [
                {"type": "input_image", "image_url": "data:image/png;base64,cG5n", "detail": "auto"}
            ],
        },
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"a":1}'},
        {"type": "function_call_output", "call_id": "c", "output": '{"b":2}'},
        {"role": "user", "content": "And?"},
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_an_overtaken_run_gets_a_conflict_only_on_an_exclusive_session(openai, store, stream):
    def turn(name, interrupt, **options):
        session = openai.adapter.Session(store.session(name), **options)

        @openai.agents.function_tool
        async def slow() -> str:
            """Someone writes while this runs."""
            await interrupt(session)
            return "done"

        call = openai.function_call("slow", {}, call_id="c")
        openai.run(session, "first", call, "reply", tools=[slow], stream=stream)

    async def another_run(session):
        rival = openai.adapter.Session(session.session)
        await asyncio.to_thread(openai.run, rival, "second", "its reply")

    with pytest.raises(ConflictError, match="Another run wrote") as refused:
        turn("a", another_run, exclusive=True)
    assert [item["type"] for item in refused.value.items] == [
        "function_call",
        "function_call_output",
    ]
    assert [m.text for m in store.session("a").messages()] == ["first", "second", "its reply"]
    turn("b", another_run)
    said = [m.text for m in store.session("b").messages()]
    assert said == ["first", "second", "its reply", "", "done", "reply"]
    turn("c", lambda own: own.add_items([{"role": "system", "content": "A note"}]), exclusive=True)
    turn("d", lambda own: asyncio.to_thread(openai.run, own, "nested", "its reply"), exclusive=True)
    assert {store.session(name).messages()[-1].text for name in "bcd"} == {"reply"}


def test_simultaneous_runs_on_one_object_are_told_apart(openai, store):
    session = openai.adapter.Session(store.session("s"), exclusive=True)
    both_started = asyncio.Barrier(2)

    @openai.agents.function_tool
    async def meet() -> str:
        """Wait for the other run."""
        await both_started.wait()
        return "met"

    async def turn(delay):
        while store.session("s").revision < delay:
            await asyncio.sleep(0.01)
        steps = [[openai.function_call("meet", {}, call_id="c")], [openai.assistant_message("ok")]]
        agent = openai.agents.Agent(name="a", model=openai.ScriptedModel(steps), tools=[meet])
        return (await openai.agents.Runner.run(agent, "hi", session=session)).final_output

    async def race():
        return await asyncio.gather(turn(0), turn(1), return_exceptions=True)

    first, second = run(race())
    assert (type(first), second) == (openai.adapter.OvertakenError, "ok")


def test_a_bad_item_stores_nothing(openai, store):
    session = openai.adapter.Session(store.session("s"))
    for bad in ("text", {"role": "user", "content": object()}):
        with pytest.raises(InvalidInputError):
            run(session.add_items([ITEMS[0], bad]))
    assert run(session.get_items()) == []
    with pytest.raises(ConfigError, match="must be a Session, not str"):
        openai.adapter.Session("s")


def test_the_tools_reach_one_users_memory_and_documents(openai, store):
    ada = store.user("ada")
    store.user("bob").memory.add("Bob's parrot is Mango")
    store.user("bob").knowledge.add_text("Bob's exports never stop.", id="bob")
    store.knowledge.add_text("Exports stop after a minute.", id="limits")

    def use(name, session=None, **arguments):
        tools = [*openai.adapter.memory_tools(session or ada), openai.adapter.knowledge_tool(ada)]
        call = openai.function_call(name, arguments, call_id="c")
        return openai.run(None, "Go", call, "Done", tools=tools)[-1][-1]["output"]

    saved = json.loads(use("remember", text="Ada's parrot is Kiwi"))
    assert [hit["text"] for hit in json.loads(use("recall", query="parrot"))] == [
        "Ada's parrot is Kiwi"
    ]
    assert [hit["document"] for hit in json.loads(use("search_documents", query="exports"))] == [
        "limits"
    ]
    use("forget", id=saved["id"])
    assert use("recall", query="parrot") == "Nothing was found."
    assert ada.memory.get(saved["id"]).status == "retracted"
    assert "private" in use("remember", ada.session("p", private=True), text="A secret")
    assert ada.memory.list() == []


def test_compaction_shortens_the_history_and_keeps_the_memory(openai, store):
    ada = store.user("ada")
    kept = [
        {"role": "user", "content": "I keep bees."},
        {"type": "compaction", "encrypted_content": "c2VjcmV0"},
    ]

    async def compact(**_):
        return SimpleNamespace(output=kept, usage=None)

    def converse(session):
        compacting = openai.agents.OpenAIResponsesCompactionSession(
            "s",
            session,
            client=SimpleNamespace(responses=SimpleNamespace(compact=compact)),
            compaction_mode="input",
            should_trigger_compaction=lambda state: len(state["session_items"]) == 4,
        )
        sent = [openai.run(compacting, text, "Noted.") for text in ("I sail.", "I keep bees.")]
        run(compacting.run_compaction({"force": True}))
        sent.append(openai.run(session, "Thanks.", "Welcome."))
        sent += [run(session.get_items(limit)) for limit in (None, 1, 3, 9)]
        return sent + [(run(session.pop_item()), run(session.get_items())) for _ in range(5)]

    ours = converse(openai.adapter.Session(ada.session("s")))
    assert ours == converse(openai.agents.SQLiteSession("s"))
    assert ours[2] == [[*kept, {"role": "user", "content": "Thanks."}]]
    found = [hit.text for hit in ada.memory.search("sail bees")]
    assert (found.count("I sail."), found.count("I keep bees.")) == (1, 1)
