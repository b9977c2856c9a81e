from datetime import UTC, datetime, timedelta

import pytest

from tests.support.agents import texts
from tests.support.programs import wait_until
from tests.support.serving import ok, refused
from threadkeep import ConfigError, Message, Proposal

OLD = Message("user", "old", at=datetime(2020, 1, 1, tzinfo=UTC))


def test_only_an_admin_expires_and_a_dry_run_erases_nothing(serve):
    server = serve()
    session = server.store.user("ada").session("s")
    session.append(OLD, Message("user", "new"))
    assert refused(server.ada.post("/api/expire", json={"days": 90}))[0] == 403
    for mistake in ({}, {"days": -1}, {"days": False}, {"days": 90, "dryrun": True}):
        assert refused(server.admin.post("/api/expire", json=mistake))[0] in (400, 422)
    assert ok(server.admin.post("/api/expire", json={"days": 90, "dry_run": True}))["messages"] == 1
    assert texts(session) == ["old", "new"]
    assert ok(server.admin.post("/api/expire", json={"days": 90}))["messages"] == 1
    assert texts(session) == ["new"]


def test_a_server_applies_its_retention_by_itself(serve, store):
    session = store.user("ada").session("s")
    session.append(OLD, Message("user", "new"))
    with pytest.raises(ConfigError, match="more than 0"):
        serve(retention=timedelta(0))
    serve(retention=timedelta(days=90))
    wait_until(lambda: texts(session) == ["new"])


def test_an_admin_has_a_users_history_extracted(serve):
    server = serve(agent={"extract": lambda excerpts: [Proposal("Is old", "old")]})
    server.store.user("ada").session("s").append(OLD)
    assert refused(server.ada.post("/api/memory/extractions?user=ada"))[0] == 403
    assert ok(server.admin.post("/api/memory/extractions?user=ada")) == {"receipts": 1}
    (receipt,) = ok(server.ada.get("/api/memory/extractions"))["items"]
    assert (receipt["state"], len(receipt["facts"])) == ("succeeded", 1)
