import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agents import texts
from threadkeep import (
    ConflictError,
    InvalidInputError,
    LimitError,
    Message,
    NotFoundError,
    SessionArchivedError,
    limits,
)


def say(*words):
    return [Message("user", word) for word in words]


def test_an_unknown_session_reads_as_empty_and_is_not_created(store):
    session = store.user("ada").session("new")
    assert (session.messages(), session.revision, session.metadata) == ([], 0, {})
    assert not session.status().busy
    assert session.state.all() == {}
    assert store.sessions() == []


def test_sessions_are_scoped_by_app_user_and_exact_id(open_store):
    first, second = open_store(), open_store(app="other")
    names = ["s", "S", "s ", "é", "e\u0301", "a:b", "%", "'; --", "{x}"]
    sessions = [first.session("s"), second.session("s"), second.user("ada").session("s")]
    sessions += [first.user(user).session(name) for user in ("ada", "Ada") for name in names]
    for number, session in enumerate(sessions):
        session.append(*say(str(number)))
    assert [texts(session) for session in sessions] == [[str(n)] for n in range(len(sessions))]


def test_any_text_comes_back(store):
    words = ["", " ", "a\0b", "日本語", "\\u0000", "?%s{x}", "x" * 9_000_000]
    store.session("s").append(*say(*words))
    assert texts(store.session("s")) == words


def test_the_last_messages_are_read_oldest_first(store):
    session = store.session("s")
    assert session.append(*say(*"abcde")) == 5
    last = {n: "".join(message.text for message in session.messages(last=n)) for n in (0, 2, 9)}
    assert last == {0: "", 2: "de", 9: "abcde"}
    assert [entry.position for entry in session.entries(2, before=4)] == [2, 3]


def test_only_one_writer_wins_a_revision(store):
    def append(word):
        try:
            return store.session("s").append(*say(word), expected_revision=0)
        except ConflictError:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(append, "abcdefgh")).count(1) == 1
    assert len(store.session("s").messages()) == 1


def test_concurrent_appends_stay_whole(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.session("s").append(*say(f"{n}", f"{n}")), range(40)))
    stored = texts(store.session("s"))
    assert stored[::2] == stored[1::2]
    assert sorted(map(int, stored[::2])) == list(range(40))


def test_an_append_with_one_bad_message_stores_none(store, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 1000)
    with pytest.raises(LimitError, match="limit is 1,000"):
        store.session("s").append(*say("fine", "x" * 1000))
    with pytest.raises(InvalidInputError, match="must be a Message"):
        store.session("s").append(*say("fine"), {"role": "user"})
    assert store.sessions() == []


@pytest.mark.parametrize("id", ["", "  ", "a\0", "\ud800", "x" * 801, 7])
def test_a_bad_id_is_refused(store, id):
    for view in (store.session, store.user):
        with pytest.raises(InvalidInputError, match="[ `]id[ `]"):
            view(id)


def test_the_longest_ids_fit_together(open_store):
    app, user, name = (
        "".join(chr(0x4E00 + n * k % 20000) for n in range(266)) for k in (7, 77, 97)
    )
    session = open_store(app=app).user(user).session(name)
    session.state[name] = 1
    assert session.append(*say("hi")) == 1


def test_listing_pages_through_sessions_by_recency(store):
    for name in "abcde":
        store.user("ada").session(name).append(*say("hi"))
    store.user("bob").session("z").append(*say("hi"))
    store.user("ada").session("b").append(*say("again"))
    pages, after = [], None
    while not pages or after:
        page = store.user("ada").sessions(limit=2, after=after)
        pages.append("".join(info.id for info in page))
        after = page.next
    assert pages == ["be", "dc", "a"]
    assert [info.user for info in store.sessions(limit=2)] == ["ada", "bob"]
    with pytest.raises(InvalidInputError, match="after"):
        store.sessions(after="nonsense")


def test_archiving_hides_a_session_and_keeps_its_history(store):
    session = store.session("s")
    with pytest.raises(NotFoundError):
        session.archive()
    session.append(*say("kept"))
    session.archive()
    assert (store.sessions(), len(store.sessions(archived=True))) == ([], 1)
    with pytest.raises(SessionArchivedError):
        session.append(*say("refused"))
    session.unarchive()
    session.append(*say("more"))
    assert texts(session) == ["kept", "more"]


def test_metadata_is_merged(store):
    session = store.session("s")
    session.update_metadata({"title": "Refund\0", "open": True, "count": 0})
    session.update_metadata({"open": None, "tags": ["a"]})
    assert store.sessions()[0].metadata == {"title": "Refund\0", "count": 0, "tags": ["a"]}


def test_a_deleted_id_starts_afresh(store):
    session = store.session("s")
    session.append(*say("old"))
    session.state["key"] = 1
    assert (session.delete(), session.delete()) == (True, False)
    assert session.append(*say("new"), expected_revision=0) == 1
    assert (texts(session), session.state.all()) == (["new"], {})


def test_awaitable_forms_and_blocking_ones_work_in_a_running_loop(store):
    async def main():
        session = store.session("s")
        await asyncio.gather(*(session.aappend(*say("a")) for _ in range(20)))
        session.append(*say("b"))
        return await session.amessages(last=2), (await session.ainfo()).revision

    last, revision = asyncio.run(main())
    assert ([message.text for message in last], revision) == (["a", "b"], 21)
