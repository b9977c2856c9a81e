import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.stored.write import WORD
from tests.support import sample
from threadkeep import Message, Store
from threadkeep.db.backup import advance_serial, tables
from threadkeep.db.migrate import migrate
from threadkeep.db.postgres import Postgres

pytestmark = pytest.mark.parametrize(
    "folder",
    sorted(Path(__file__).parent.glob("[0-9]*")),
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


def test_a_store_opens_whole(folder, tmp_path, db_url):
    file = shutil.copy(folder / "store.sqlite", tmp_path / "store.db")
    if db_url != str(file):
        load_into_postgresql(file, int(folder.name), db_url)
    with Store(db_url, embedder="hashing") as store:
        assert store.doctor(deep=True).ok
        assert [user.id for user in store.users()] == ["ada"]
        sample.check(store.user("ada"), WORD)
        assert store.state.all() == {"motto": WORD}
        assert [token.user for token in store.tokens.list()] == ["ada"]
        assert store.memory.search("office")[0].text == "The office closes at five"
        assert store.knowledge.search("refunds")[0].document_id == "policy"
        assert store.session("lobby").messages() == [Message("user", "Hello", at=sample.THEN)]
        assert store.user("bob").session().append(Message("user", "Hello")) == 1
        assert store.user("ada").erase()
        assert store.doctor(deep=True).ok


def test_a_users_export_restores_whole(folder, db_url):
    with Store(db_url, embedder="hashing") as store:
        store.import_file(folder / "user.zip")
        assert store.import_file(folder / "user.zip").sessions == 0
        sample.check(store.user("ada"), WORD)


def test_a_session_file_loads_whole(folder, db_url):
    with Store(db_url, embedder=None) as store:
        sample.check_chat(store.load_session(folder / "session.json"), WORD)
