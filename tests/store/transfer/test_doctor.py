from pathlib import Path

import pytest

from tests.support.agents import echo
from threadkeep import Agent, Store


def findings(store, **options):
    return {c.name: c.status for c in store.doctor(**options).checks if c.status != "ok"}


@pytest.mark.parametrize(
    ("damage", "quick", "deep"),
    [
        ("SELECT 1", [], []),
        ("DELETE FROM tk_entries WHERE record IS NOT NULL", ["sessions"], ["audit"]),
        ("DELETE FROM tk_sessions", ["references"], []),
        ("DELETE FROM tk_blob_chunks", ["artifacts"], ["digests"]),
        ("UPDATE tk_blob_chunks SET data = (SELECT salt FROM tk_sessions)", [], ["digests"]),
        (
            "UPDATE tk_entries SET message = (SELECT salt FROM tk_sessions)",
            [],
            ["messages", "audit"],
        ),
    ],
)
def test_damage_is_found(store, damage, quick, deep):
    Agent(echo(), recall=False).run("hi", session=store.session("s"))
    store.artifacts.save("a", b"bytes")
    with store._resources.db.write() as tx:
        tx.run(damage)
    assert findings(store) == dict.fromkeys(quick, "problem")
    assert findings(store, deep=True) == dict.fromkeys(quick + deep, "problem")
    assert store.doctor(deep=True).ok == (not quick + deep)


def test_a_run_that_nobody_drives_is_a_warning(open_store):
    store = open_store(lease_seconds=0.001)
    handle = Agent(echo()).submit("hi", session=store.session("s"), start=False)
    with store._resources.db.write() as tx:
        tx.run("UPDATE tk_runs SET due_at = 1")
    report = store.doctor()
    (check,) = [check for check in report.checks if check.status != "ok"]
    assert (report.ok, check.name, check.detail.split()[0]) == (True, "runs", handle.id)


def test_missing_vectors_are_a_warning(open_store):
    open_store().memory.add("A fact")
    store = open_store(embedder="hashing")
    assert findings(store) == {"index": "warning"}
    store.reindex()
    assert findings(store) == {}


def test_a_damaged_file_is_reported(sqlite_url):
    with Store(sqlite_url, embedder=None) as store:
        store.state.update({str(n): "x" * 500 for n in range(200)})
    data = Path(sqlite_url).read_bytes()
    Path(sqlite_url).write_bytes(data[: -5 * 4096] + b"\7" * 4096 + data[-4 * 4096 :])
    with Store(sqlite_url, embedder=None) as store:
        assert findings(store)["database"] == "problem"
