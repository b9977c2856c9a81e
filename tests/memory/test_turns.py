import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadkeep import (
    InvalidInputError,
    Message,
    Source,
    Store,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from threadkeep.memory import search, turn_index
from threadkeep.memory.sight import Asker
from threadkeep.sessions import heads, ranges


def say(session, *texts):
    session.append(*(Message("user", text) for text in texts))
    return session


def found(hits):
    return sorted((hit.session_id, hit.text) for hit in hits)


def recalled(session, query, window=None, held=(), turns=True, k=1000, **options):
    resources = session.store._resources
    with resources.db.read() as tx:
        head = heads.find(tx, session._key)
    seen = [(position - 1, position) for position in held]
    seen += [] if window is None else [(max(window - 1, 0), heads.SPAN - 1)]
    asker = Asker(head and head.id, ranges.union(seen), scan_backlog=True)
    options["kind"] = None if turns else ["fact", "entity"]
    return search.find(resources.index, session._key.scope, query, k, options, asker)


def test_a_turn_is_found_as_soon_as_it_is_written(ada, open_store):
    other = open_store().user("ada").memory
    assert other.search("heron") == []
    said = datetime(2021, 5, 1, tzinfo=UTC)
    message = Message("assistant", "A heron! " * 900, name="Bo", at=said, metadata={"n": 1})
    say(ada.session("s"), "Hello").append(message)
    (hit,) = [hit for hit in other.search("heron") if "heron" in hit.text]
    assert (hit.kind, hit.text, hit.at, hit.metadata) == ("turn", message.text, said, {"n": 1})
    assert (hit.session_id, hit.position, hit.role, hit.name) == ("s", 2, "assistant", "Bo")


def test_only_what_people_said_is_indexed(ada):
    call = ToolCall("look", {"bird": "heron"})
    ada.session("s").append(
        Message("system", "heron"),
        Message("assistant", parts=[Thinking("heron"), call]),
        Message("tool", parts=[ToolResult(call.id, "heron")]),
        Message("user", parts=[ToolResult(call.id, "heron")]),
        Message("assistant", "heron", extra={"incomplete": True}),
        Message("assistant", "heron", extra={"memory": False}),
        Message("user", " "),
        Message("assistant", parts=[Thinking("hmm"), Text("It is a heron")]),
    )
    assert found(ada.memory.search("heron")) == [("s", "It is a heron")]


def test_one_user_never_finds_anothers_turns(store, ada):
    say(ada.session("s"), "heron")
    assert store.user("bo").memory.search("heron", session="s") == []
    assert store.memory.search("heron") == store.memory.search("heron", session="s") == []


def test_a_session_with_no_user_recalls_only_its_own_turns(store, ada):
    one, _ = say(store.session("one"), "heron one"), say(store.session("two"), "heron two")
    fork = say(one.fork("fork"), "heron three")
    say(one, "heron four")
    assert [text for _, text in found(recalled(one, "heron"))] == ["heron four", "heron one"]
    assert [text for _, text in found(recalled(fork, "heron"))] == ["heron three", "heron one"]
    assert ada.memory.search("heron") == store.memory.search("heron") == []


def test_a_private_session_is_recalled_only_in_itself(ada):
    say(ada.session("open"), "heron in the open")
    secret = say(ada.session("secret", private=True), "heron in secret")
    assert found(ada.memory.search("heron")) == [("open", "heron in the open")]
    assert len(recalled(ada.session("open"), "heron")) == 1
    assert len(recalled(secret, "heron")) == 2
    assert found(ada.memory.search("heron", session="secret")) == [("secret", "heron in secret")]
    with pytest.raises(InvalidInputError, match="private"):
        ada.memory.add("Likes herons", source=Source("secret", 1))
    secret.set_private(False)
    assert len(ada.memory.search("heron")) == 2
    secret.set_private()
    assert len(ada.memory.search("heron")) == 1


def test_a_session_made_private_during_a_search_does_not_leak(store, ada, open_store, monkeypatch):
    say(ada.session("open"), "heron in the open")
    index, other = store._resources.index, open_store().user("ada")
    search = index.search

    def overtaken(*args, **options):
        say(other.session("secret", private=True), "heron in secret")
        other.memory.catch_up()
        return search(*args, **options)

    monkeypatch.setattr(index, "search", overtaken)
    assert found(ada.memory.search("heron")) == [("open", "heron in the open")]


def test_a_forks_shared_turns_count_once_and_outlive_the_parent(ada):
    parent = say(ada.session("parent"), "heron shared")
    fork = say(parent.fork("fork"), "heron of the fork")
    say(parent, "heron of the parent")
    assert len(ada.memory.search("heron")) == 3
    assert "heron shared" in [hit.text for hit in recalled(fork, "heron", window=2)]
    assert "heron shared" not in [hit.text for hit in recalled(fork, "heron", window=1)]
    parent.delete()
    assert found(ada.memory.search("heron")) == [
        ("fork", "heron of the fork"),
        ("fork", "heron shared"),
    ]
    fork.delete()
    assert ada.memory.search("heron") == []


def test_a_turn_leaves_out_what_its_window_holds(ada):
    session = say(ada.session("s"), *(f"heron {n}" for n in range(1, 7)))
    assert {hit.position for hit in recalled(session, "heron", window=5, held=[2])} == {1, 3, 4}
    assert recalled(session, "heron", turns=False) == []


def test_a_turn_pays_no_commit_for_turns_that_it_cannot_be_given(store, ada):
    session = say(ada.session("s"), "heron")
    assert recalled(session, "heron", window=1) == []
    with store._resources.db.read() as tx:
        assert len(turn_index.behind(tx, ada.scope)) == 1
    assert len(recalled(say(ada.session("next"), "hello"), "heron", window=1)) == 1


def test_a_hit_brings_the_turns_around_it(ada):
    parent = say(ada.session("parent"), "one", "two", "popped")
    parent.pop()
    parent.append(*[Message("tool", parts=[ToolResult("id", "noise")])] * 9)
    say(parent.fork("fork"), "heron", "four", "five", "six")
    say(parent, "not in the fork")
    hit = ada.memory.search("heron", neighbours=2)[0]
    assert [near.text for near in hit.neighbours] == ["one", "two", "four", "five"]


def test_a_backlog_does_not_stall_a_turn_nor_hide_a_pop(store, ada, monkeypatch):
    old = say(ada.session("old"), "heron kept", "heron popped")
    ada.memory.catch_up()
    old.pop()
    session = say(ada.session("s"), *(f"crane {n}" for n in range(700)))
    turn, release, prepare = threading.current_thread(), threading.Event(), turn_index.items.prepare

    def held_in_the_background(batch):
        assert threading.current_thread() is turn or release.wait(30)
        return prepare(batch)

    monkeypatch.setattr(turn_index.items, "prepare", held_in_the_background)
    hits = recalled(session, "heron", wait=0)
    release.set()
    assert found(hits) == [("old", "heron kept")]
    assert "still being indexed" in hits.degraded
    assert len(ada.memory.search("crane", k=1000)) == 700


def test_a_huge_message_is_left_to_the_background(ada, monkeypatch):
    session = say(ada.session("s"), "heron first", "filler " * 100_000, "heron last")
    monkeypatch.setattr(turn_index, "_finish_later", lambda *_: None)
    hits = recalled(session, "heron", wait=60)
    assert (found(hits), bool(hits.degraded)) == ([("s", "heron first"), ("s", "heron last")], True)
    assert not recalled(session, "filler", wait=60)
    assert len(ada.memory.search("heron", min_relevance=0.3)) == 2
    assert len(ada.memory.search("filler", min_relevance=0.3)) == 1


def test_a_turn_finds_by_keyword_what_it_had_no_time_to_index(ada, monkeypatch):
    filler = [f"My crane number {n}" for n in range(400)]
    say(ada.session("diary", private=True), "Herons are my secret")
    old = say(ada.session("old"), *filler, "My favourite bird is the HERON", *filler)
    old.append(*[Message("tool", parts=[ToolResult("id", "heron noise")])] * 40)
    say(old, "heron popped").pop()
    monkeypatch.setattr(turn_index, "_finish_later", lambda *_: None)
    monkeypatch.setattr(turn_index, "_SECONDS", 60)
    hits = recalled(ada.session("new"), "herons", wait=0, min_relevance=0.3)
    assert found(hits) == [("old", "My favourite bird is the HERON")]
    assert found(ada.memory.search("herons", min_relevance=0.3)) == found(hits)


def test_a_hit_leaves_out_the_tool_results_that_its_message_holds(ada):
    parts = [ToolResult("id", "secret noise"), Text("It is a heron")]
    ada.session("s").append(Message("user", parts=parts))
    assert found(ada.memory.search("heron")) == [("s", "It is a heron")]


def test_searches_and_appends_at_once_lose_no_turn(open_store):
    users = [open_store().user("ada") for _ in range(4)]

    def converse(n):
        for step in range(8):
            say(users[n].session(f"s{n % 2}"), word := f"x{n}y{step}")
            assert word in [hit.text for hit in users[n].memory.search(word)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(converse, range(4)))
    assert users[0].store._resources.index.status("default").items == 2 * 32  # With statements.


@pytest.mark.parametrize("erase", ["delete", "clear"])
def test_turns_erased_while_being_indexed_stay_erased(store, ada, monkeypatch, erase):
    session, prepare = say(ada.session("s"), "heron"), turn_index.items.prepare

    def overtaken(batch):
        monkeypatch.undo()
        getattr(session, erase)()
        return prepare(batch)

    monkeypatch.setattr(turn_index.items, "prepare", overtaken)
    assert ada.memory.search("heron") == []
    assert store._resources.index.status("default").items == 0


def test_filters_apply_before_the_best_are_taken(ada):
    say(ada.session("loud"), *["heron heron"] * 30)
    then = datetime(2020, 1, 1, tzinfo=UTC)
    ada.session("quiet").append(Message("user", "one heron, far off", at=then, metadata={"n": 1}))
    ada.memory.add("Once saw a heron by the river", category="birds", source=Source("quiet"))

    def kinds(**filters):
        return sorted(hit.kind for hit in ada.memory.search("heron", k=2, **filters))

    assert (
        kinds(kind="fact") == kinds(category="birds") == kinds(category=["birds", "x"]) == ["fact"]
    )
    assert kinds(session="quiet") == ["fact", "turn"]
    assert kinds(session="unknown") == []
    assert kinds(metadata={"n": 1}) == kinds(until=then.replace(year=2021)) == ["turn"]
    assert kinds(since=then.replace(year=2021), metadata={"n": 1}) == []


def test_a_search_is_bounded_and_explains_itself(ada):
    say(ada.session("s"), *(f"heron number {n}" for n in range(30)))
    search = ada.memory.search
    assert 0 < sum(len(hit.text) for hit in search("heron", max_characters=40)) <= 40
    assert search("heron", max_candidates=5).scanned <= 5
    assert search("heron", explain=True)[0].explanation
    assert search("the price of tin", min_relevance=0.5) == []
    for options, cause in [
        ({"kind": "document"}, "`kind` .* must"),
        ({"sesion": "s"}, "no option `sesion`"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            search("heron", **options)


_ACTIONS = ["say", "say", "say", "pop", "fork", "fork", "clear", "delete", "private", "search"]
_numbers = itertools.count()


@given(
    steps=st.lists(
        st.tuples(st.sampled_from(_ACTIONS), st.integers(0, 3), st.integers(0, 9)),
        min_size=8,
        max_size=24,
    )
)
def test_recall_follows_the_transcripts_whatever_is_done_to_them(store, steps):
    user = store.user(f"user{next(_numbers)}")
    sessions, origin, parents = [user.session("s0")], {}, {}

    def check():
        live = {s.id: {m.text for m in s.messages()} for s in sessions if s.info()}
        public = {s.id for s in sessions if s.id in live and not s.info().private}
        expected, possible = set(), {}
        for text, home in origin.items():
            holders = {name for name, texts in live.items() if text in texts}
            possible[text] = public & ({home} if home in holders else holders)
            # A fork shares the fate of a turn that one of its ancestors still holds.
            if any(holders.isdisjoint(parents.get(name, ())) for name in possible[text]):
                expected.add(text)
        hits = user.memory.search("heron", k=100)
        texts = {hit.text for hit in hits}
        assert expected <= texts
        assert len(texts) == len(hits)
        assert all(hit.session_id in possible[hit.text] for hit in hits)
        for session in sessions[-2:]:
            own = live.get(session.id, set())
            assert {hit.text for hit in user.memory.search("heron", 99, session=session.id)} == own
            assert own <= {hit.text for hit in recalled(session, "heron")} <= own | texts

    for n, (action, which, where) in enumerate(steps, 1):
        session = sessions[-1 - which % len(sessions)]
        if action == "say":
            say(session, f"heron {n}")
            origin[f"heron {n}"] = session.id
        elif action == "fork":
            try:
                sessions.append(session.fork(f"s{n}", at=max(session.revision - where % 3, 0)))
                parents[f"s{n}"] = [session.id, *parents.get(session.id, ())]
            except InvalidInputError:  # That position has been cleared.
                continue
        elif action == "private":
            session.set_private(where % 3 > 0)
        elif action == "search":
            check()
        else:
            getattr(session, action)()
    check()


def test_an_export_keeps_what_memory_holds_and_what_it_withholds(ada, tmp_path):
    parent = say(ada.session("parent"), "heron kept", "heron forgotten", "heron popped")
    say(ada.session("secret", private=True), "heron in secret")
    ada.memory.add("Saw one heron", key="herons", entities=["Pond"])
    fact = ada.memory.add("Saw two herons", key="herons", source=Source("parent", 1, "kept"))
    ada.memory.forget_turn("parent", 2)
    parent.fork("fork").pop()
    parent.delete()
    ada.export(tmp_path / "ada.zip")
    with Store(":memory:", embedder=None) as other:
        say(other.user("bo").session("s"), "This shifts every id")
        restored = other.user("ada")
        restored.import_file(tmp_path / "ada.zip")
        hits = {(hit.session_id, hit.text) for hit in restored.memory.search("heron")}
        assert hits == {("fork", "heron kept"), (None, "Saw two herons")}
        assert restored.memory.history(fact.id) == ada.memory.history(fact.id)
        assert restored.memory.entities.list() == ada.memory.entities.list()
