"""Bulk work gives way to other calls. The clock is simulated, so no test depends on timing."""

from contextvars import Context

import pytest

from threadkeep import Message, pacing
from threadkeep.memory import turn_index


class Clock:
    """Time passes only in `sleep`. Until `busy_until`, another call runs all through it."""

    def __init__(self):
        self.now, self.busy_until = 100.0, 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        if self.now < self.busy_until:
            Context().run(pacing.pace)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", clock := Clock())
    monkeypatch.setattr(pacing, "_marked", [0.0])
    return clock


def time_of_work(clock, milliseconds):
    began = clock.now
    with pacing.bulk():
        for _ in pacing.paced(range(milliseconds)):
            clock.sleep(0.001)
    return (clock.now - began) * 1000


def test_bulk_work_that_is_alone_or_brief_never_waits(clock):
    pacing.pace()  # Its own caller, just before.
    assert time_of_work(clock, 1000) == pytest.approx(1000)
    clock.busy_until = float("inf")
    assert time_of_work(clock, 20) == pytest.approx(20)


def test_bulk_work_stands_still_until_a_call_has_ended(clock):
    with pacing.bulk():
        clock.sleep(1)
        clock.busy_until = clock.now + 0.02
        clock.sleep(0.001)
        pacing.pace()
    assert 0 < clock.now - clock.busy_until < 0.01


def test_bulk_work_stands_still_while_a_call_runs_a_model_and_no_longer(clock):
    call, model = Context(), pacing.computing()
    with pacing.bulk():
        clock.sleep(1)
        for step, pause in [
            (model.__enter__, 0.03),
            (lambda: model.__exit__(None, None, None), 0.004),
        ]:
            clock.sleep(0.1)
            call.run(step)
            began = clock.now
            pacing.pace()
            assert clock.now - began == pytest.approx(pause, abs=0.0011)


def test_bulk_work_keeps_half_of_the_time_however_busy_the_process_is(clock):
    clock.busy_until = float("inf")
    assert 1800 < time_of_work(clock, 1000) < 2100


def test_indexing_commits_little_at_a_time_beside_other_calls(open_store, monkeypatch):
    store, sizes, prepare = open_store(embedder=None), [], turn_index._prepare
    ada = store.user("ada")
    ada.session("s").append(*(Message("user", f"note {n}") for n in range(400)))

    def beside_a_call(scope, piece, spoken):
        sizes.append(len(spoken))
        Context().run(store.user("bob").state.all)
        return prepare(scope, piece, spoken)

    monkeypatch.setattr(turn_index, "_prepare", beside_a_call)
    assert ada.memory.search("note").scanned == 400
    assert sizes == [200, 50, 50, 50, 50]
