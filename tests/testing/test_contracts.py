import threading
from collections import defaultdict

import pytest

from threadkeep import ConflictError
from threadkeep.sessions.foreign import ListLog
from threadkeep.testing.contracts import MessageLogContract


class LockedLog(ListLog):
    lock = threading.Lock()

    def append(self, items, expected_revision):
        with self.lock:
            super().append(items, expected_revision)


class IgnoresTheRevision(LockedLog):
    def append(self, items, expected_revision):
        self._items += items


class KeepsARefusedItem(LockedLog):
    def append(self, items, expected_revision):
        try:
            super().append(items, expected_revision)
        except ConflictError:
            self._items += items[:1]
            raise


class ReadsOneTooMany(LockedLog):
    def read(self, start, stop):
        return super().read(start, stop + 1)


class StripsItems(LockedLog):
    def read(self, start, stop):
        return [item.strip(b"\0") for item in super().read(start, stop)]


def failures(kind):
    logs = defaultdict(kind)

    class Contract(MessageLogContract):
        def open(self, name):
            with LockedLog.lock:
                return logs[name]

    failed = []
    for name in dir(Contract):
        if name.startswith("test_"):
            try:
                getattr(Contract(), name)()
            except AssertionError:
                failed.append(name)
    return failed


def test_a_correct_log_passes():
    assert failures(LockedLog) == []


@pytest.mark.parametrize(
    ("kind", "test"),
    [
        (IgnoresTheRevision, "test_one_of_several_writers_wins_whole"),
        (KeepsARefusedItem, "test_a_wrong_revision_is_a_conflict_and_changes_nothing"),
        (ReadsOneTooMany, "test_a_read_is_a_slice"),
        (StripsItems, "test_any_bytes_come_back_exactly"),
    ],
)
def test_a_faulty_log_fails(kind, test):
    assert test in failures(kind)
