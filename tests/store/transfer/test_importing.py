import asyncio
import json
import random
import sqlite3
import zipfile
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.agents import texts
from tests.support.mutations import damaged, mutated
from threadkeep import InvalidInputError, LimitError, Message, NotFoundError, Store, limits

NOON = datetime(2025, 3, 14, 12, tzinfo=UTC)
LINES = [
    {"session_id": "a", "role": "user", "content": "Café?", "timestamp": "2025-03-14T12:00:00Z"},
    {"session_id": "b", "role": "user", "content": "Other", "metadata": {"channel": "web"}},
    {"session_id": "a", "role": "assistant", "content": "Oui\u2028oui."},
]
ITEMS = [
    {"role": "user", "content": "Weather?"},
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"},
    {"type": "function_call", "call_id": "c", "name": "weather", "arguments": '{"city": "Oslo"}'},
    {"type": "function_call_output", "call_id": "c", "output": "rain"},
]


def node(parent, role, content, second=0, **fields):
    if isinstance(content, str):
        content = {"content_type": "text", "parts": [content]}
    at = None if second is None else NOON.timestamp() + second
    message = {"author": {"role": role}, "create_time": at, "content": content, **fields}
    return {"parent": parent, "message": message}


def conversation(id="c1", current="answer"):
    hidden = {"is_visually_hidden_from_conversation": True}
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_1"}
    spoken = {"content_type": "audio_transcription", "text": "Where do otters sleep?"}
    question = {"content_type": "multimodal_text", "parts": [picture, spoken]}
    thoughts = {"content_type": "thoughts", "thoughts": [{"summary": "", "content": "Kelp."}]}
    code = {"content_type": "code", "text": "search('noise')"}
    mapping = {
        "root": {"parent": None, "message": None},
        "blank": node("root", "system", "", None, metadata=hidden),
        "ask": node("blank", "user", question),
        "dropped": node("ask", "assistant", "In trees.", 1),
        "think": node("ask", "assistant", thoughts, None),
        "call": node("think", "assistant", code, 2, recipient="web.run"),
        "result": node("call", "tool", "noise", 3),
        "answer": node("result", "assistant", "In kelp.", 4.5, metadata={"model_slug": "m"}),
        "thanks": node("answer", "user", "Thanks", 60),
    }
    return {"title": "Otters", "conversation_id": id, "current_node": current, "mapping": mapping}


@pytest.fixture
def write(tmp_path):
    def write(content, name="chat.jsonl", encoding="utf-8"):
        if not isinstance(content, str):
            each = content if name.endswith("l") else [content]
            content = "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in each)
        (tmp_path / name).write_bytes(content.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def scratch():
    with Store(":memory:", embedder=None) as store:
        yield store


def counts(report):
    return report.sessions, report.messages, report.unchanged


def test_json_lines_are_grouped_by_session_and_keep_their_times(store, write):
    ada, seen = store.user("ada"), []
    report = ada.import_file(write(LINES), progress=lambda *step: seen.append(step))
    assert (report.format, counts(report), seen[-1]) == ("messages", (2, 3, 0), (2, 2))
    assert ada.session("a").messages() == [
        Message("user", "Café?", at=NOON),
        Message("assistant", "Oui\u2028oui.", at=NOON),
    ]
    assert ada.session("b").messages()[0].metadata == {"channel": "web"}
    assert (ada.session("a").info().created_at, ada.session("a").info().updated_at) == (NOON, NOON)


def test_a_repeat_adds_only_what_is_new(store, write):
    store.import_file(write(LINES))
    assert counts(store.import_file(write(LINES))) == (0, 0, 2)
    grown = [*LINES, LINES[1], LINES[1]]
    assert counts(store.import_file(write(grown))) == (1, 2, 1)
    store.session("b").append(Message("user", "said here"))
    assert counts(store.import_file(write(grown))) == (0, 0, 2)
    assert texts(store.session("b")) == ["Other"] * 3 + ["said here"]


def test_a_conversation_that_went_another_way_gets_another_id_once(store, write):
    store.import_file(write(LINES))
    store.session("b").append(Message("user", "said here"))
    grown = write([*LINES, {**LINES[1], "content": "said there"}])
    assert store.import_file(grown).renamed == [("b", "b (2)")]
    assert counts(store.import_file(grown)) == (0, 0, 2)
    assert texts(store.session("b")) == ["Other", "said here"]
    assert texts(store.session("b (2)")) == ["Other", "said there"]


def test_a_log_that_is_cut_into_days_continues_its_sessions(store, write):
    days = [[{**LINES[0], "timestamp": f"2025-03-{day}"}] for day in (14, 15)]
    for day in [*days, *days]:
        store.import_file(write(day))
    assert [message.at.day for message in store.session("a").messages()] == [14, 15]
    assert len(store.sessions()) == 1


def test_users_in_a_file_stay_apart(store, write):
    path = write([{**LINES[0], "user_id": "ada"}, {**LINES[2], "user_id": 7}])
    store.import_file(path)
    assert [texts(user.session("a")) for user in store.users()] == [["Oui\u2028oui."], ["Café?"]]
    with pytest.raises(InvalidInputError, match="line 2: it belongs to '7'"):
        store.user("eve").import_file(path)
    assert store.user("eve").sessions() == []


@pytest.mark.parametrize(
    "time",
    [
        *(NOON.timestamp(), int(NOON.timestamp()) * 1000, str(int(NOON.timestamp()))),
        *("2025-03-14 12:00:00", "2025-03-14T13:00+01:00", "2025/03/14 12:00:00 UTC"),
        "Fri, 14 Mar 2025 12:00:00 GMT",
    ],
)
def test_times_are_read_however_they_are_spelled(scratch, write, time):
    scratch.import_file(write([{"Role": "Human", "text": "hi", "createdAt": time}]))
    (message,) = scratch.session("chat").messages()
    assert (message.role, message.text, message.at) == ("user", "hi", NOON)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_other_encodings_line_ends_and_blank_lines_change_nothing(scratch, write, encoding):
    scratch.import_file(write(LINES))
    saved = "\r\n\r\n".join(json.dumps(line, indent=1, ensure_ascii=False) for line in LINES)
    assert counts(scratch.import_file(write(saved, "CHAT.TXT", encoding))) == (0, 0, 2)


def test_lists_and_whole_conversations_are_recognised(scratch, write):
    chat = [{"role": "user", "content": "hi"}]
    scratch.import_file(write(chat, "list.json"))
    scratch.import_file(write([{"messages": chat, "tag": 1}, {"messages": chat}], "tuning.jsonl"))
    scratch.import_file(write([chat, chat], "lists.jsonl"))
    assert {info.id: info.metadata for info in scratch.sessions()} == {
        **{name: {} for name in ("list", "tuning-2", "lists", "lists-2")},
        "tuning": {"tag": 1},
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"role": "user", "content": "cut', "not valid JSON"),
        ('{"role": "user", "content": "x", "at": "01/02/2025"}', "'01/02/2025' is not a time"),
        ('{"role": "user", "content": "x", "score": NaN}', "not JSON"),
        ('{"role": "user", "content": "x", "session_id": []}', "`session_id`"),
        ('{"question": "x"}', "no `role`"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_named_and_nothing_is_imported(scratch, write, line, cause):
    with pytest.raises(InvalidInputError, match=f"chat.jsonl, line 3.*{cause}"):
        scratch.import_file(write(f"{json.dumps(LINES[0])}\n\n{line}\n{json.dumps(LINES[1])}"))
    assert scratch.sessions() == []


def test_files_that_cannot_be_imported_say_why(scratch, write, tmp_path, sqlite_url, monkeypatch):
    Store(sqlite_url, embedder=None).close()
    for path, cause in [
        (write("", "empty.json"), "empty"),
        (write('{"role": "user", "content": "é"}', "old.json", "cp1252"), "line 1.*UTF-8"),
        (write("PK\3\4 cut short", "export.zip"), "cut short"),
        (tmp_path, "no conversations.json"),
        (sqlite_url, "use `copy`"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            scratch.import_file(path)
    with pytest.raises(NotFoundError):
        scratch.import_file(tmp_path / "missing")
    monkeypatch.setattr(limits, "IMPORT_FILE_BYTES", 100)
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("conversations.json", " " * 101)
    for path in (write(LINES), tmp_path / "big.zip"):
        with pytest.raises(LimitError):
            scratch.import_file(path)


def test_a_chatgpt_export_gives_the_branch_on_screen(store, write):
    ada = store.user("ada")
    assert ada.import_file(write([conversation()], "conversations.json")).format == "chatgpt"
    messages = ada.session("c1").messages()
    assert [m.text for m in messages if m.text] == ["Where do otters sleep?", "In kelp."]
    assert [(m.at - NOON).total_seconds() for m in messages] == [0, 0, 2, 3, 4.5]
    assert (messages[1].parts[0].text, messages[-1].metadata) == ("Kelp.", {"model": "m"})
    assert ada.session("c1").metadata == {"title": "Otters"}
    assert ada.memory.search("otters")[0].at == NOON
    assert ada.memory.search("noise") == []


def test_a_later_chatgpt_export_extends_or_branches(store, write):
    for current, expected in [("answer", (1, 5, 0)), (None, (1, 1, 0)), ("dropped", (1, 1, 0))]:
        path = write([conversation(current=current)], "conversations.json")
        assert counts(store.import_file(path)) == expected
        assert counts(store.import_file(path)) == (0, 0, 1)
    assert texts(store.session("c1"))[-1] == "Thanks"
    assert texts(store.session("c1 (2)")) == ["Where do otters sleep?", "In trees."]


def test_a_chatgpt_zip_or_folder_is_read_with_all_its_parts(scratch, tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for number in range(2):
            part = json.dumps([conversation(f"c{number}")])
            archive.writestr(f"export/conversations-00{number}.json", part)
        for other in ("shared_conversations.json", "__MACOSX/export/._conversations-000.json"):
            archive.writestr(other, "not this")
        archive.extractall(tmp_path)
    seen = []
    report = scratch.import_file(tmp_path / "export.zip", progress=lambda a, b: seen.append(a / b))
    assert (counts(report), seen[-1]) == ((2, 10, 0), 1)
    assert seen == sorted(seen) and seen[0] < 0.51
    assert counts(scratch.import_file(tmp_path / "export")) == (0, 0, 2)


def test_a_bad_conversation_is_named_and_the_others_go_in(scratch, write):
    bad = conversation("bad")
    bad["mapping"]["root"]["parent"] = "answer"
    path = write([conversation("a"), bad, conversation("b")], "conversations.json")
    with pytest.raises(InvalidInputError, match=r"(?s)record 2 \('Otters'\).*imported \(2\)"):
        scratch.import_file(path)
    assert {info.id for info in scratch.sessions()} == {"a", "b"}


def test_an_agents_sdk_file_in_use_is_continued_by_our_session(store, tmp_path):
    from agents import SQLiteSession

    from threadkeep.integrations.openai_agents import Session

    path, ada = tmp_path / "their #1.db", store.user("ada")
    theirs = SQLiteSession("s", path, messages_table="renamed")
    asyncio.run(theirs.add_items(ITEMS[:2]))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE renamed SET created_at = '2025-03-14 12:00:00'")
    assert counts(ada.import_file(path)) == (1, 2, 0)
    asyncio.run(theirs.add_items(ITEMS[2:]))
    assert counts(ada.import_file(path)) == (1, 2, 0)
    theirs.close()
    before = path.read_bytes()
    report = ada.import_file(path)
    assert (report.format, counts(report)) == ("openai-agents", (0, 0, 1))
    assert (path.read_bytes(), ada.session("s").messages()[0].at) == (before, NOON)
    assert asyncio.run(Session(ada.session("s")).get_items()) == ITEMS


def test_each_branch_of_an_advanced_agents_file_is_a_session(scratch, tmp_path):
    from agents.extensions.memory import AdvancedSQLiteSession

    async def record(path):
        theirs = AdvancedSQLiteSession(session_id="s", db_path=path, create_tables=True)
        await theirs.add_items([{"role": "user", "content": text} for text in ("one", "two")])
        await theirs.create_branch_from_turn(2, "other")
        await theirs.add_items([{"role": "user", "content": "three"}])
        theirs.close()

    asyncio.run(record(tmp_path / "a.db"))
    scratch.import_file(tmp_path / "a.db")
    assert texts(scratch.session("s")) == ["one", "two"]
    assert texts(scratch.session("s/other")) == ["one", "three"]


def agents_file(path, rows):
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE m (id, session_id, message_data, created_at)")
        connection.executemany("INSERT INTO m VALUES (?, ?, ?, ?)", rows)
    return path


def test_a_bad_row_of_an_agents_file_is_named(scratch, tmp_path):
    rows = [(1, "good", json.dumps(ITEMS[0]), None), (2, "bad", "{", None)]
    with pytest.raises(InvalidInputError, match="session 'bad', row 2: it is not JSON"):
        scratch.import_file(agents_file(tmp_path / "a.db", rows))
    assert [info.id for info in scratch.sessions()] == ["good"]


def import_twice(path):
    """Whatever the file holds, the error is a clear one, and a repeat changes nothing."""
    with Store(":memory:", embedder=None) as store:
        seen = []
        for _ in range(2):
            with suppress(InvalidInputError):
                store.import_file(path)
            seen.append(store.sessions(archived=None))
        assert seen[0] == seen[1]
        assert store.doctor(deep=True).ok


@settings(max_examples=120)
@given(mutated([*LINES, {"id": "x", "messages": ITEMS}]) | mutated([conversation()]))
def test_records_of_any_shape_are_imported_or_refused(tmp_path, records):
    (tmp_path / "any.json").write_text(json.dumps(records))
    import_twice(tmp_path / "any.json")


@given(mutated(ITEMS), st.none() | st.integers(0, 2**62) | st.binary(max_size=4))
def test_rows_of_any_shape_are_imported_or_refused(tmp_path, items, odd):
    rows = [(n, "s", json.dumps(item), NOON.isoformat()) for n, item in enumerate(items)]
    rows += [(9, odd, "{}", None), (9, "t", odd, None), (9, "u", "{}", odd)]
    import_twice(agents_file(tmp_path / "a.db", rows))


@settings(max_examples=100)
@given(st.sampled_from(["json", "zip", "db"]), st.integers())
def test_damaged_bytes_are_imported_or_refused(tmp_path, kind, seed):
    path = tmp_path / "damaged"
    path.write_text(json.dumps([conversation()]))
    if kind == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("conversations.json", json.dumps([{"messages": ITEMS}]))
    elif kind == "db":
        agents_file(path, [(n, "s", json.dumps(ITEMS[n % 4]), None) for n in range(40)])
    path.write_bytes(damaged(path.read_bytes(), random.Random(seed)))
    import_twice(path)


@pytest.mark.parametrize("listed", [False, True])
def test_answers_belong_to_the_user_whom_only_the_questions_name(scratch, write, listed):
    lines = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "My diagnosis?", "user_id": "ada"},
        {"role": "assistant", "content": "Flu."},
    ]
    path = write([{"messages": lines}] if listed else lines)
    assert counts(scratch.import_file(path)) == (1, 3, 0)
    assert texts(scratch.user("ada").session("chat")) == ["Be brief.", "My diagnosis?", "Flu."]
    scratch.user("ada").erase()
    assert scratch.sessions() == []


def test_a_chatgpt_conversation_whose_first_message_was_edited_is_not_joined_on(scratch, write):
    scratch.import_file(write([conversation()], "conversations.json"))
    before, edited = texts(scratch.session("c1")), conversation(current="edit")
    edited["mapping"]["edit"] = node("blank", "user", "Where do seals sleep?", 600)
    path = write([edited], "conversations.json")
    assert scratch.import_file(path).renamed == [("c1", "c1 (2)")]
    assert counts(scratch.import_file(path)) == (0, 0, 1)
    assert texts(scratch.session("c1")) == before
    assert texts(scratch.session("c1 (2)")) == ["Where do seals sleep?"]


@pytest.mark.parametrize(("time", "hour"), [("20250314120000", 12), (20250314, 0)])
def test_a_date_without_separators_is_not_taken_for_a_unix_time(scratch, write, time, hour):
    scratch.import_file(write([{**LINES[0], "timestamp": time}]))
    assert scratch.session("a").messages()[0].at == NOON.replace(hour=hour)


@pytest.mark.parametrize("ages", [(200, 200, 2, 2), (200, 2, 200, 2), (2, 200, 2, 2)])
def test_a_repeat_brings_back_nothing_that_has_expired_or_is_forgotten(store, write, ages):
    ada, now = store.user("ada"), datetime.now(UTC)
    said = ["I live in Oslo.", "I keep a heron.", "I play golf.", "I am pregnant.", "Hello"]
    lines = [
        {"session_id": "a", "role": "user", "content": text, "at": str(now - timedelta(days))}
        for text, days in zip(said, (*ages, 1), strict=True)
    ]
    ada.import_file(write(lines[:-1]))
    ada.memory.forget_turn("a", 4)
    store.expire(timedelta(days=90))
    left = texts(ada.session("a"))
    assert counts(ada.import_file(write(lines[:-1]))) == (0, 0, 1)
    assert counts(ada.import_file(write(lines))) == (1, 1, 0)
    assert texts(ada.session("a")) == [*left, "Hello"]
    ada.import_file(write([*lines[:-1], {**lines[-1], "content": "Goodbye"}]))
    assert texts(ada.session("a (2)")) == [*left, "Goodbye"]
    assert not ada.memory.search("pregnant")
