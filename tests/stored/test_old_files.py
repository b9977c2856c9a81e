import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.stored.write import WORD
from tests.support import sample
from threadkeep import Message, Price, Store, Usage
from threadkeep.db.backup import advance_serial, tables
from threadkeep.db.migrate import VERSION, migrate
from threadkeep.db.postgres import Postgres

pytestmark = pytest.mark.parametrize(
    "folder",
    [Path(__file__).with_name(f"{version:04}") for version in range(1, VERSION + 1)],
    ids=lambda p: p.name,
)


def load_into_postgresql(file, version, url):
    """Give a server the schema of that version, and the rows that the version wrote."""
    with closing(Postgres(url)) as db, closing(sqlite3.connect(file)) as source:
        migrate(db, True, version)
        with db.write() as tx:
            for table in tables(version).values():
                rows = source.execute(f"SELECT {', '.join(table.names)} FROM {table.name}")
                tx.many(table.insert, rows)
            for name, last in source.execute("SELECT name, seq FROM sqlite_sequence"):
                advance_serial(db, tx, name, last)


@pytest.fixture
def old_url(folder, tmp_path, db_url):
    """A database as that version left it."""
    file = shutil.copy(folder / "store.sqlite", tmp_path / "store.db")
    if db_url != str(file):
        load_into_postgresql(file, int(folder.name), db_url)
    return db_url


def check_team(store):
    assert [member.id for member in store.group("team").members()] == ["ada"]
    assert store.user("ada").memory.search("standup")[0].text == "The standup is at nine"
    assert store.user("ada").knowledge.search("releases ship")[0].document_id == "calendar"


def test_a_store_opens_whole(folder, old_url):
    with Store(old_url, embedder="hashing") as store:
        assert store.doctor(deep=True).ok
        assert [user.id for user in store.users()] == ["ada"]
        sample.check(store.user("ada"), WORD)
        assert store.state.all() == {"motto": WORD}
        assert [token.user for token in store.tokens.list()] == ["ada"]
        assert store.memory.search("office")[0].text == "The office closes at five"
        assert store.knowledge.search("refunds")[0].document_id == "policy"
        assert store.session("lobby").messages() == [Message("user", "Hello", at=sample.THEN)]
        assert store.user("bob").session().append(Message("user", "Hello")) == 1
        if int(folder.name) >= 2:
            check_team(store)
        assert store.user("ada").erase()
        assert store.doctor(deep=True).ok


def test_usage_is_what_its_sessions_recorded_and_new_turns_add_to_it(old_url):
    with Store(old_url, embedder="hashing", prices={"function": Price(input=1, output=4)}) as store:
        recorded = sum((info.usage for info in store.sessions(archived=None)), Usage())
        report = store.usage()
        for part in (report, report.by_user["ada"], report.by_model["function"]):
            assert (part.input_tokens, part.requests) == (recorded.input_tokens, recorded.requests)
        assert report.output_tokens == recorded.output_tokens > 0
        assert report.cost == pytest.approx((report.input_tokens + 4 * report.output_tokens) / 1e6)
        assert store.usage(until=min(report.by_day)).requests == 0
        sample.answering_agent().run("Hello", session=store.user("bob").session())
    with Store(old_url, embedder="hashing") as store:
        assert store.usage().requests == report.requests + 1


def test_filters_see_the_metadata_that_it_stored(old_url):
    passing = [WORD, {"$in": [WORD, 1]}, {"$ne": "x"}, {"$gte": "Q"}, {"$exists": True}]
    failing = ["x", {"$in": ["x"]}, {"$ne": WORD}, {"$nin": [WORD]}, {"$lt": "Q"}]
    with Store(old_url, embedder="hashing") as store:
        ada = store.user("ada")
        for test in passing + failing:
            documents = ada.knowledge.search(WORD, where={"k": test})
            facts = ada.memory.search(WORD, kind="fact", metadata={"k": test})
            assert ("care" in [hit.document_id for hit in documents]) == (test in passing), test
            assert (f"Vegan {WORD}" in [hit.text for hit in facts]) == (test in passing), test


def test_a_users_export_restores_whole(folder, db_url):
    with Store(db_url, embedder="hashing") as store:
        store.import_file(folder / "user.zip")
        assert store.import_file(folder / "user.zip").sessions == 0
        sample.check(store.user("ada"), WORD)
        if int(folder.name) >= 2:
            store.import_file(folder / "group.zip")
            check_team(store)


def test_a_session_file_loads_whole(folder, db_url):
    with Store(db_url, embedder=None) as store:
        sample.check_chat(store.load_session(folder / "session.json"), WORD)


def test_its_turns_gain_statements_and_its_facts_are_found_by_their_keys(old_url):
    with Store(old_url, embedder=None) as store:
        ada = store.user("ada")
        block = ada.recall("What is my otter called?")
        assert any(hit.start == 0 and hit.text.startswith("My otter") for hit in block.hits)
        assert ada.memory.search("diet")[0].text == f"Vegan {WORD}"
        assert store.doctor(deep=True).ok
