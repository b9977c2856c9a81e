"""The tests that a `MessageLog` of your own must pass."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from uuid import uuid4

from threadkeep.agent.agent import Agent
from threadkeep.errors import ConflictError
from threadkeep.messages import ToolCall
from threadkeep.models.base import ModelRequest
from threadkeep.sessions.foreign import MessageLog
from threadkeep.testing.function_model import FunctionModel


class MessageLogContract(ABC):
    """Subclass it under a name that starts with `Test`, define `open`, and run pytest."""

    @abstractmethod
    def open(self, name: str) -> MessageLog:
        """A handle on the log of that name, which is empty until something is appended."""

    def test_a_new_log_is_empty(self) -> None:
        log = self.open(uuid4().hex)
        _expect(log.revision(), 0, "The revision of a new log")
        _expect(_read(log, 0, 5), [], "The content of a new log")

    def test_any_bytes_come_back_exactly(self) -> None:
        log = self.open(uuid4().hex)
        items = [b"", b"twin", b"twin", bytes(range(256)), "é\n\0".encode(), b"x" * 2**23]
        log.append(items, 0)
        _expect(_read(log, 0, len(items)), items, "What was read")

    def test_a_read_is_a_slice(self) -> None:
        log, items = self.open(uuid4().hex), [b"0", b"1", b"2", b"3"]
        log.append(items[:1], 0)
        log.append(items[1:], 1)
        for start in range(6):
            for stop in range(6):
                _expect(_read(log, start, stop), items[start:stop], f"read({start}, {stop})")

    def test_the_revision_counts_the_items(self) -> None:
        log, items = self.open(uuid4().hex), [b"%d" % number for number in range(10_000)]
        log.append([], 0)
        log.append(items, 0)
        _expect(log.revision(), len(items), "The revision")
        _expect(_read(log, 0, len(items)), items, "A long append")

    def test_a_wrong_revision_is_a_conflict_and_changes_nothing(self) -> None:
        log = self.open(uuid4().hex)
        log.append([b"first"], 0)
        for revision in (0, 2):
            _expect(_appended(log, [b"a", b"b"], revision), False, f"Appending at {revision}")
        _expect(_read(log, 0, 5), [b"first"], "The content after a conflict")

    def test_handles_share_a_log_only_if_they_share_its_name(self) -> None:
        name = uuid4().hex
        self.open(name).append([b"kept"], 0)
        _expect(_read(self.open(name), 0, 1), [b"kept"], "What a second handle reads")
        _expect(self.open(name + "x").revision(), 0, "The revision of another log")

    def test_one_of_several_writers_wins_whole(self) -> None:
        name, writers, rounds = uuid4().hex, 6, 20
        start = Barrier(writers, timeout=30)

        def race(writer: int) -> list[bool]:
            log, won = self.open(name), []
            for number in range(rounds):
                start.wait()
                won.append(_appended(log, [b"%d" % writer] * 2, 2 * number))
            return won

        with ThreadPoolExecutor(writers) as pool:
            results = list(pool.map(race, range(writers)))
        winners = [b"%d" % w for n in range(rounds) for w in range(writers) if results[w][n]]
        _expect(len(winners), rounds, "The number of appends that succeeded")
        stored = _read(self.open(name), 0, 2 * rounds * writers)
        _expect(stored, [winner for winner in winners for _ in range(2)], "What the race left")

    def test_an_agent_continues_its_conversation(self) -> None:
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            return a + b

        def model(request: ModelRequest) -> str | ToolCall:
            if len(request.messages) == 1:
                return ToolCall("add", {"a": 2, "b": 3})
            return "|".join(message.text for message in request.messages)

        name, agent = uuid4().hex, Agent(FunctionModel(model), tools=[add])
        agent.run("one", session=self.open(name))
        reply = agent.run("two", session=self.open(name))
        _expect(reply.text, "one||5|one||5|two", "What the model saw")


def _read(log: MessageLog, start: int, stop: int) -> list[bytes]:
    return list(log.read(start, stop))


def _appended(log: MessageLog, items: list[bytes], revision: int) -> bool:
    try:
        log.append(items, revision)
    except ConflictError:
        return False
    return True


def _expect(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise AssertionError(f"{what} gave {found!r:.200}, not {expected!r:.200}.")
