import shutil
from pathlib import Path

import pytest

from tests.stored.write import WORD
from tests.support import sample
from threadkeep import Message, Store

pytestmark = pytest.mark.parametrize(
    "folder",
    sorted(Path(__file__).parent.glob("[0-9]*")),
    ids=lambda p: p.name,
)


def test_a_store_opens_whole(folder, tmp_path):
    with Store(shutil.copy(folder / "store.sqlite", tmp_path), embedder="hashing") as store:
        assert store.doctor(deep=True).ok
        assert [user.id for user in store.users()] == ["ada"]
        sample.check(store.user("ada"), WORD)
        assert store.state.all() == {"motto": WORD}
        assert [token.user for token in store.tokens.list()] == ["ada"]
        assert store.memory.search("office")[0].text == "The office closes at five"
        assert store.knowledge.search("refunds")[0].document_id == "policy"
        assert store.session("lobby").messages() == [Message("user", "Hello", at=sample.THEN)]


def test_a_users_export_restores_whole(folder):
    with Store(":memory:", embedder="hashing") as store:
        store.import_file(folder / "user.zip")
        sample.check(store.user("ada"), WORD)


def test_a_session_file_loads_whole(folder):
    with Store(":memory:", embedder=None) as store:
        sample.check_chat(store.load_session(folder / "session.json"), WORD)
