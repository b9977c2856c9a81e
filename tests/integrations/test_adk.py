import random
import time
from asyncio import run
from datetime import UTC, datetime

import pytest

from threadkeep import InvalidInputError, Message, Store

ADA = {"app_name": "support", "user_id": "ada"}


async def outcome(call):
    try:
        return await call
    except Exception as error:
        return type(error)


def test_the_runner_sends_what_it_would_with_adks_own_services(adk, open_store, tmp_path):
    def converse(restart):
        return [
            adk.run("file_report: exports", **restart()),
            adk.run("Again?", stream=True, **restart()),
            adk.run("file_report: imports", **restart()),
            run(restart()["session_service"].get_session(**ADA, session_id="s")).state,
        ]

    def ours():
        store = open_store()
        return {
            "session_service": adk.adapter.SessionService(store),
            "artifact_service": adk.adapter.ArtifactService(store),
        }

    theirs = {
        "session_service": adk.SqliteSessionService(str(tmp_path / "theirs.db")),
        "artifact_service": adk.InMemoryArtifactService(),
    }
    assert converse(ours) == converse(lambda: theirs)
    session = open_store().user("ada").session("adk:support:s")
    assert [m.role for m in session.messages()][:4] == ["user", "assistant", "tool", "assistant"]
    assert session.state.all() == {"topic": "imports"}
    assert session.artifacts.load("report.txt").text == "imports"


@pytest.mark.parametrize("seed", range(2))
def test_random_session_operations_match_the_sqlite_service(adk, store, tmp_path, seed):
    rng, types, start = random.Random(seed), adk.types, time.time() + 1000
    services = adk.adapter.SessionService(store), adk.SqliteSessionService(str(tmp_path / "t.db"))
    parts = [
        types.Part(text="text \0 é"),
        types.Part(text=""),
        types.Part(text="hm", thought=True, thought_signature=b"\xfe\xff"),
        types.Part.from_bytes(data=bytes(range(256)), mime_type="image/png"),
        types.Part.from_function_call(name="f", args={"a": None, "b": [1.5]}),
        types.Part(function_call=types.FunctionCall(name="g")),
        types.Part.from_function_response(name="f", response={"r": {}}),
    ]

    def state():
        keys = rng.sample(["k", "app:k", "user:k", "user:adk:x:k", "temp:k"], rng.randrange(3))
        values = [None, 1, "v", {"deep": [True]}, datetime(2020, 1, 1, tzinfo=UTC)]
        return {key: rng.choice(values) for key in keys}

    def plain(value):
        if hasattr(value, "sessions"):
            return [plain(session) for session in value.sessions]
        if not hasattr(value, "events"):
            return value
        updated = value.last_update_time if value.last_update_time >= start else None
        return value.model_dump(exclude={"last_update_time"}), updated

    async def compare():
        handles = []
        for step in range(150):
            user = {"app_name": rng.choice(["default", "a:b"]), "user_id": rng.choice("xy")}
            place = {**user, "session_id": rng.choice(["s", "adk:a%3Ab:s"])}
            config = adk.GetSessionConfig(
                num_recent_events=rng.choice([None, None, 0, 2]),
                after_timestamp=rng.choice([None, start + rng.randrange(step + 1)]),
            )
            if handles and rng.random() < 0.5:
                events = [
                    adk.Event(
                        author=rng.choice(["user", "agent"]),
                        content=rng.choice([None, types.Content(parts=rng.sample(parts, 3))]),
                        actions=adk.EventActions(state_delta=state()),
                        partial=rng.random() < 0.1,
                        timestamp=start + step + number / 10,
                    )
                    for number in range(rng.randrange(1, 4))
                ]
                pair = rng.choice(handles[-4:])
                results = [
                    await outcome(
                        service.append_events(s, [e.model_copy(deep=True) for e in events])
                    )
                    for service, s in zip(services, pair, strict=True)
                ]
                assert plain(pair[0]) == plain(pair[1])
            else:
                name, options = rng.choice(
                    [("create_session", {**place, "state": state()})] * 3
                    + [("get_session", {**place, "config": config})] * 6
                    + [("list_sessions", user), ("list_sessions", {**user, "user_id": None})]
                    + [("get_user_state", user), ("delete_session", place)]
                )
                results = [await outcome(getattr(s, name)(**options)) for s in services]
                if hasattr(results[0], "events"):
                    handles.append(results)
                elif name == "delete_session":
                    # Their service would let an old handle write to a new session of that id.
                    handles.clear()
            assert plain(results[0]) == plain(results[1])

    run(compare())


def test_a_stale_handle_is_refused_whatever_the_clock_says(adk, store):
    service = adk.adapter.SessionService(store)
    first = run(service.create_session(**ADA, session_id="s"))
    second = run(service.get_session(**ADA, session_id="s"))
    rebuilt = type(first).model_validate_json(first.model_dump_json())
    run(service.append_event(rebuilt, adk.event("one", timestamp=5.0)))
    run(service.append_event(rebuilt, adk.event("two", timestamp=5.0)))
    late = adk.event("late", actions=adk.EventActions(state_delta={"user:k": 1}))
    with pytest.raises(adk.StaleSessionError):
        run(service.append_event(second, late))
    assert (second.events, run(service.get_user_state(**ADA))) == ([], {})
    run(service.delete_session(**ADA, session_id="s"))
    assert run(outcome(service.append_event(rebuilt, late))).__name__ == "SessionNotFoundError"


def test_events_and_state_commit_together(adk, store):
    service = adk.adapter.SessionService(store)
    session = run(service.create_session(**ADA, session_id="s"))
    bad = adk.event("b", actions=adk.EventActions(state_delta={"app:k": 1, "nul\0": 2}))
    with pytest.raises(InvalidInputError):
        run(service.append_events(session, [adk.event("a"), bad]))
    stored = run(service.get_session(**ADA, session_id="s"))
    assert (stored.events, stored.state, session.events) == ([], {}, [])


def test_events_since_a_time_reach_far_back(adk, store):
    service = adk.adapter.SessionService(store)
    session = run(service.create_session(**ADA, session_id="s"))
    run(service.append_events(session, [adk.event("e", timestamp=n) for n in range(200)]))
    found = run(
        service.get_session(**ADA, session_id="s", config=adk.GetSessionConfig(after_timestamp=7))
    )
    assert [event.timestamp for event in found.events] == list(range(7, 200))


def test_the_app_with_the_stores_name_shares_its_sessions_and_state(adk, sqlite_url, copies):
    with Store(sqlite_url, app="support", embedder=None) as store:
        store.user("ada").session("s").append(Message("user", "Said before"))
        store.user("ada").state["plan"] = "pro"
        service = adk.adapter.SessionService(store)
        session = run(service.get_session(**ADA, session_id="s"))
        assert (session.events[0].content.parts[0].text, session.state) == (
            "Said before",
            {"user:plan": "pro"},
        )
        run(service.append_event(session, adk.event("only-once")))
    assert copies("only-once") == 1


def test_random_artifact_operations_match_the_in_memory_service(adk, store):
    rng, types = random.Random(0), adk.types
    services = adk.adapter.ArtifactService(store), adk.InMemoryArtifactService()
    reference = "artifact://apps/default/users/x/artifacts/user:b/versions/0"
    parts = [
        types.Part(text="é \0"),
        types.Part(text=""),
        {"text": "from a dict"},
        types.Part(inline_data=types.Blob(data=b"\xff", mime_type="image/png", display_name="p")),
        types.Part.from_bytes(data=b"", mime_type="application/octet-stream"),
        types.Part.from_uri(file_uri="gs://bucket/file", mime_type="text/csv"),
        types.Part(file_data=types.FileData(file_uri=reference)),
        types.Part(),
    ]

    def plain(value):
        if isinstance(value, list):
            return [plain(item) for item in value]
        if hasattr(value, "canonical_uri"):
            return value.version, value.custom_metadata, value.mime_type
        return value

    async def compare():
        for _ in range(300):
            place = {
                "app_name": rng.choice(["default", "default", "other"]),
                "user_id": rng.choice("xxy"),
                "session_id": rng.choice(["s", "t", None]),
            }
            file = {**place, "filename": rng.choice(["dir/a", "user:b"])}
            version = {**file, "version": rng.choice([None, None, -1, 0, 1])}
            new = {"artifact": rng.choice(parts), "custom_metadata": rng.choice([None, {"k": 1}])}
            name, options = rng.choice(
                [("save_artifact", file | new), ("load_artifact", version)] * 4
                + [("get_artifact_version", version), ("list_artifact_keys", place)]
                + [("list_versions", file), ("list_artifact_versions", file)]
                + [("delete_artifact", file)]
            )
            ours, theirs = [plain(await outcome(getattr(s, name)(**options))) for s in services]
            assert ours == theirs, (name, options)

    run(compare())


def recalled(service, query, **place):
    found = run(service.search_memory(**(ADA | place), query=query)).memories
    return sorted((memory.id, memory.author, memory.content.parts[0].text) for memory in found)


def test_the_model_loads_what_was_said_in_another_session(adk, store):
    services = {
        "session_service": adk.adapter.SessionService(store),
        "memory_service": adk.adapter.MemoryService(store),
    }
    session = run(services["session_service"].create_session(**ADA, session_id="old"))
    run(services["session_service"].append_event(session, adk.event("My parrot is Kiwi")))
    run(services["memory_service"].add_session_to_memory(session))
    assert adk.run("load_memory: parrot", **services).count("My parrot is Kiwi") == 1


def test_a_nodes_input_is_not_added_to_memory_as_the_users_words(adk, store):
    from google.adk import Workflow

    async def remember(callback_context):
        await callback_context.add_session_to_memory()

    def draft(node_input):
        return "I am allergic to cats."

    agent = adk.LlmAgent(name="editor", model=adk.Scripted(), after_agent_callback=remember)
    runner = adk.Runner(
        app=adk.App(name="support", root_agent=Workflow(name="w", edges=[("START", draft, agent)])),
        session_service=adk.adapter.SessionService(store),
        memory_service=adk.adapter.MemoryService(store),
    )
    run(runner.run_debug("I am vegan.", user_id="ada", quiet=True))
    assert [hit.text for hit in store.user("ada").memory.profile()] == ["I am vegan."]


def caller(adk, tool):
    """A model that calls that tool once, and then answers."""

    class Caller(adk.Scripted):
        async def generate_content_async(self, request, stream=False):
            part = adk.types.Part.from_function_call(
                name=tool, args={"request": "I am allergic to cats."}
            )
            if request.contents[-1].parts[0].function_response:
                part = adk.types.Part(text="Done.")
            yield adk.LlmResponse(content=adk.types.Content(role="model", parts=[part]))

    return Caller()


@pytest.mark.parametrize("our_sessions", [False, True])
@pytest.mark.parametrize(
    "way", ["callback", "no plugins", "events", "tool", "plugin", "custom agent", "own runner"]
)
def test_a_models_request_to_a_subagent_is_not_the_users_words(adk, store, way, our_sessions):
    from google.adk.agents import BaseAgent
    from google.adk.plugins import BasePlugin
    from google.adk.sessions import InMemorySessionService
    from google.adk.tools.agent_tool import AgentTool

    async def remember(callback_context):
        if way == "events":
            await callback_context.add_events_to_memory(events=callback_context.session.events)
        else:
            await callback_context.add_session_to_memory()

    async def note(request: str, tool_context: adk.ToolContext):
        await tool_context.add_session_to_memory()

    class Remember(BasePlugin):
        async def after_run_callback(self, *, invocation_context):
            await services["memory_service"].add_session_to_memory(invocation_context.session)

    class Custom(BaseAgent):
        async def _run_async_impl(self, ctx):
            yield adk.event("Done.", self.name)
            await ctx.memory_service.add_session_to_memory(ctx.session)

    async def cook(request: str):
        runner = adk.Runner(app_name="support", agent=subagent, **services)
        await runner.run_debug(request, user_id="ada", session_id="inner", quiet=True)

    async def before_tool(tool, args, tool_context):
        await tool_context.add_session_to_memory()

    sessions = adk.adapter.SessionService(store) if our_sessions else InMemorySessionService()
    services = {"session_service": sessions, "memory_service": adk.adapter.MemoryService(store)}
    subagent = {
        "tool": adk.LlmAgent(name="cook", model=caller(adk, "note"), tools=[note]),
        "plugin": adk.LlmAgent(name="cook", model=adk.Scripted()),
        "custom agent": Custom(name="cook"),
    }.get(way) or adk.LlmAgent(name="cook", model=adk.Scripted(), after_agent_callback=remember)
    tool = cook if way == "own runner" else AgentTool(subagent, include_plugins=way != "no plugins")
    root = adk.LlmAgent(
        name="root", model=caller(adk, "cook"), tools=[tool], before_tool_callback=before_tool
    )
    plugins = [Remember("remember")] if way == "plugin" else []
    runner = adk.Runner(app=adk.App(name="support", root_agent=root, plugins=plugins), **services)
    run(runner.run_debug("I am vegan.", user_id="ada", quiet=True))
    ada = store.user("ada")
    assert [hit.text for hit in ada.memory.profile()] == ["I am vegan."]
    stored = [message for info in ada.sessions() for message in ada.session(info.id).messages()]
    assert [m.role for m in stored if m.text == "I am allergic to cats."] == ["assistant"]


def test_random_memory_operations_match_the_in_memory_service(adk, store):
    rng, words = random.Random(0), ["parrot", "invoice", "harbour", "violin", "東京"]
    services = adk.adapter.MemoryService(store, k=10), adk.InMemoryMemoryService()
    added = []  # Each has its own session, because our search also finds the turns around a match.
    for step in range(40):
        place = {"app_name": rng.choice(["default", "other"]), "user_id": rng.choice("xy")}
        event = adk.event(f"{rng.choice(words)} {step}", rng.choice(["user", "agent"]))
        added.append((place, event))
        action, (old_place, old) = rng.choice(["", "repeat", "delete"]), rng.choice(added)
        for service in services:
            run(service.add_events_to_memory(**place, events=[event], session_id=event.id))
            if action == "repeat":
                run(service.add_events_to_memory(**old_place, events=[old], session_id=old.id))
            elif action == "delete":
                run(service.delete_memory(**old_place, memory_id=old.id))
        word = rng.choice(words)
        assert recalled(services[0], word, **place) == recalled(services[1], word, **place)


def test_added_memories_are_facts_of_their_app(adk, store):
    service = adk.adapter.MemoryService(store, k=1)
    entries = [adk.MemoryEntry(content=adk.content(f"parrot {n}"), id=f"m{n}") for n in range(9)]
    run(service.add_memory(app_name="other", user_id="ada", memories=entries))
    ours = adk.MemoryEntry(content=adk.content("Has a very old grey parrot"), id="m0")
    run(service.add_memory(**ADA, memories=[ours]))
    assert recalled(service, "parrot") == [("m0", None, "Has a very old grey parrot")]
    run(service.delete_memory(**ADA, memory_id="m0"))
    assert (recalled(service, "parrot"), len(store.user("ada").memory.list())) == ([], 9)


def test_rewound_turns_are_not_recalled(adk, store):
    sessions = adk.adapter.SessionService(store)
    session = run(sessions.create_session(**ADA, session_id="s"))
    rewind = adk.Event(author="user", actions=adk.EventActions(rewind_before_invocation_id="2"))
    events = [adk.event(f"parrot {n}", invocation_id=str(n)) for n in range(1, 5)]
    run(sessions.append_events(session, [*events[:3], rewind, events[3]]))
    found = recalled(adk.adapter.MemoryService(store), "parrot")
    assert sorted(text for *_, text in found) == ["parrot 1", "parrot 4"]
