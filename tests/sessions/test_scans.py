from threadkeep import Message
from threadkeep.scope import Scope
from threadkeep.sessions import scans


def test_logs_that_are_read_together_are_those_that_are_read_alone(store, monkeypatch):
    monkeypatch.setattr(scans, "_BATCH", 5)
    monkeypatch.setattr(scans, "_SESSIONS_A_BATCH", 3)
    for length in (1, 2, 6, 1, 1, 1, 1, 5, 3):
        for user in ("ada", "bob"):
            session = store.user(user).session()
            session.append(*(Message("user", f"{user} {n}") for n in range(length)))
    store.user("ada").session(store.user("ada").sessions()[0].id).fork()
    db = store._resources.db
    sessions = scans.sessions_of(db, Scope(store.app, "ada"))
    together = [(head, list(rows)) for head, rows in scans.logs_of(db, sessions)]
    assert together == [(head, list(scans.messages_of(db, head))) for head in sessions]
    assert [len(rows) for _, rows in together] == [1, 2, 6, 1, 1, 1, 1, 5, 3, 0]
