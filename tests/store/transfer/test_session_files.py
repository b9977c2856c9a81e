import json
import os
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agents import echo, texts
from tests.support.mutations import mutated
from threadkeep import (
    Agent,
    ConflictError,
    File,
    InvalidInputError,
    Message,
    NotFoundError,
    Opaque,
    StorageError,
    Store,
    Thinking,
    ToolCall,
    ToolResult,
)


def busy_session(store):
    parent = store.user("ada").session("parent", private=True)
    parent.append(Message("user", "cleared"))
    parent.clear()
    Agent(echo()).run("a turn", session=parent)
    session = parent.fork("s")
    parts = [Thinking("hm", "sig", extra={"id": 1}), ToolCall("f", "{bad"), Opaque("x", [1.5])]
    session.append(
        Message("user", "\0é", [File("image/png", b"\xff")], "ada", metadata={"n": 2**70}),
        Message("assistant", parts=parts, at=datetime(1999, 1, 1, 0, 0, 0, 7, UTC), extra={"a": 1}),
        Message("user", "popped"),
    )
    session.pop()
    session.append(Message("tool", parts=[ToolResult("c", {"a": None}, "f", True)]))
    session.pin(5)
    session.state["cart"] = [1]
    session.update_metadata({"title": "T"})
    for data in (b"\0one", b"two"):
        session.artifacts.save("a.bin", data, metadata={"k": 1})
    session.archive()
    return session


def test_a_saved_session_loads_as_it_was(store, tmp_path):
    session = busy_session(store)
    session.save(tmp_path / "s.json")
    assert (tmp_path / "s.json").stat().st_mode & 0o077 == 0
    with Store(":memory:", embedder=None) as other:
        loaded = other.user("ada").load_session(tmp_path / "s.json")
        assert (loaded.info(), loaded.messages()) == (session.info(), session.messages())
        assert loaded.state.all() == {"cart": [1]}
        assert loaded.artifacts.versions("a.bin") == session.artifacts.versions("a.bin")
        assert loaded.artifacts.load("a.bin", 1).data == b"\0one"
        loaded.save(tmp_path / "again.json")
        assert (tmp_path / "again.json").read_text() == (tmp_path / "s.json").read_text()
        loaded.unarchive()
        assert Agent(echo()).run("more", session=loaded).text == "MORE"
        assert other.doctor(deep=True).ok


def test_loading_never_overwrites_and_importing_can_be_repeated(store, tmp_path):
    session, path = busy_session(store), tmp_path / "s.json"
    session.save(path)
    with pytest.raises(ConflictError, match="another id"):
        store.user("ada").load_session(path)
    assert store.load_session(path, "copy").messages() == session.messages()
    assert store.import_file(path).unchanged == 1
    assert store.user("bob").import_file(path).format == "session"
    assert store.user("bob").session("s").state.all() == {"cart": [1]}
    assert all(check.status == "ok" for check in store.doctor(deep=True).checks)


def test_a_failed_save_leaves_the_earlier_file(store, tmp_path, monkeypatch):
    folder, session = tmp_path / "out", store.session("s")
    with pytest.raises(NotFoundError):
        session.save(folder / "s.json")
    session.append(Message("user", "one"))
    session.save(folder / "s.json")
    session.append(Message("user", "two"))

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="No space"):
        patch.setattr(os, "fsync", full)
        session.save(folder / "s.json")
    assert [file.name for file in folder.iterdir()] == ["s.json"]
    assert texts(store.load_session(folder / "s.json", "t")) == ["one"]


def test_saving_over_the_database_is_refused(sqlite_url):
    with Store(sqlite_url, embedder=None) as store:
        store.session("s").append(Message("user", "one"))
        with pytest.raises(InvalidInputError, match="database in use"):
            store.session("s").save(sqlite_url)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": "threadkeep.session", "version": "1", "messages": []}', "damaged"),
        ('{"format": "threadkeep.session", "version": 2, "messages": []}', "Upgrade"),
        ('[{"role": "user", "content": "hi"}]', "import_file"),
        ('{"format": "threadkeep.session", "version": 1, "messages": [', "not valid JSON"),
    ],
)
def test_other_files_are_refused(store, tmp_path, content, cause):
    (tmp_path / "s.json").write_text(content)
    with pytest.raises(InvalidInputError, match=cause):
        store.load_session(tmp_path / "s.json")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "s.json"
    with Store(":memory:", embedder=None) as store:
        busy_session(store).save(path)
    return json.loads(path.read_text())


@settings(max_examples=100)
@given(st.data())
def test_an_edited_file_is_refused_whole_or_gives_a_working_session(saved, tmp_path, data):
    (tmp_path / "s.json").write_text(json.dumps(data.draw(mutated(saved))))
    with Store(":memory:", embedder=None) as store:
        with suppress(InvalidInputError):
            store.load_session(tmp_path / "s.json", "s")
        if store.sessions(archived=None):
            store.session("s").unarchive()
            assert Agent(echo()).run("more", session=store.session("s")).text == "MORE"
        assert all(check.status == "ok" for check in store.doctor(deep=True).checks)


def test_importing_over_a_taken_id_brings_state_and_artifacts_too(store, tmp_path):
    source, path = store.user("ada").session("s"), tmp_path / "s.json"
    grown, other = store.user("grown"), store.user("other")
    other.session("s").append(Message("user", "Unrelated"))
    for number in range(2):
        source.append(Message("user", f"Draft {number}"))
        source.state[f"step{number}"] = number
        source.artifacts.save("draft.txt", str(number))
        source.save(path)
        grown.import_file(path)
    grown.session("s").state["step0"] = "changed here"
    for user in (grown, other, other):
        user.import_file(path)
    for session in (grown.session("s"), other.session("s (2)")):
        assert texts(session) == ["Draft 0", "Draft 1"]
        assert session.state["step1"] == 1
        assert len(session.artifacts.versions("draft.txt")) == 2
        assert session.artifacts.load("draft.txt").text == "1"
    assert grown.session("s").state["step0"] == "changed here"
    assert (texts(other.session("s")), other.session("s").state.all()) == (["Unrelated"], {})


@pytest.mark.parametrize("how", ["fact", "turn", "request"])
@pytest.mark.parametrize("whose", ["ada", "bob"])
def test_what_was_forgotten_or_excluded_stays_so_in_a_loaded_fork(store, tmp_path, how, whose):
    ada, said = store.user("ada"), ["I am pregnant.", "I am vegan.", "I live in Oslo."]
    ada.session("s").append(*(Message("user", text) for text in said))
    fork = ada.session("s").fork()
    ada.memory.exclude(next(hit for hit in ada.memory.profile() if "vegan" in hit.text))
    if how == "fact":
        ada.memory.forget(ada.memory.add("Is pregnant").id)
    elif how == "turn":
        ada.memory.forget_turn("s", 1)
    else:
        ada.session("t").append(Message("user", "Please forget that I am pregnant."))
    fork.save(path := tmp_path / "s.json")

    user = store.user(whose)
    assert [message.text for message in user.load_session(path, "again").messages()] == said
    assert not user.memory.search("pregnant")
    assert [hit.text for hit in user.memory.profile()] == ["I live in Oslo."]
    assert store.doctor(deep=True).ok
