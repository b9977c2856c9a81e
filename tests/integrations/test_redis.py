import shutil
import subprocess
from contextlib import suppress

import pytest

from tests.support.programs import free_port, from_conda, skip_or_fail, wait_until
from tests.support.relay import Relay
from threadkeep import Agent, ConfigError, ConflictError, StorageError, StorageUnavailableError
from threadkeep.testing import FunctionModel
from threadkeep.testing.contracts import MessageLogContract


class Server:
    """A Redis that writes each change to disk before it answers."""

    def __init__(self, folder):
        self._folder, self.port = folder, free_port()
        self._program = (
            shutil.which("redis-server")
            or from_conda("redis", "redis-server", "redis-server")
            or skip_or_fail("Redis")
        )
        self.start()

    def client(self, **options):
        import redis

        return redis.Redis("127.0.0.1", self.port, retry=None, **options)

    def log(self, key, **options):
        from threadkeep.integrations.redis import RedisLog

        return RedisLog(self.client(**options), key)

    def start(self):
        options = f"--bind 127.0.0.1 --port {self.port} --appendonly yes --appendfsync always"
        self._process = subprocess.Popen(
            [self._program, *options.split()], cwd=self._folder, stdout=subprocess.DEVNULL
        )
        wait_until(self._answers)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        with suppress(StorageUnavailableError):
            return self.log("ready").revision() == 0


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


class TestRedisLog(MessageLogContract):
    @pytest.fixture(autouse=True)
    def connect(self, server):
        self.server = server

    def open(self, name):
        return self.server.log(name)


def test_a_conversation_survives_killing_the_server(server):
    agent = Agent(FunctionModel(lambda request: f"saw {len(request.messages)}"))
    agent.run("one", session=server.log("chat"))
    server.kill()
    with pytest.raises(StorageUnavailableError, match="Redis is not available"):
        agent.run("lost", session=server.log("chat"))
    server.start()
    assert agent.run("two", session=server.log("chat")).text == "saw 3"


@pytest.mark.parametrize("options", [{}, {"retry": None}], ids=["retrying", "plain"])
def test_an_append_whose_reply_was_lost_is_no_conflict_and_is_stored_once(server, options):
    import redis

    from threadkeep.integrations.redis import RedisLog

    with Relay(server.port) as relay:
        log = RedisLog(redis.Redis("127.0.0.1", relay.port, **options), f"lost {options}")
        log.append([b"one"], 0)
        relay.lose_reply_to = b"two"
        log.append([b"two"], 1)
        assert relay.lose_reply_to is None
        with pytest.raises(ConflictError):  # Another writer, with the same words.
            log.append([b"two"], 1)
        assert log.read(0, 9) == [b"one", b"two"]


def test_mistakes_are_named(server):
    with pytest.raises(ConfigError, match="decode_responses"):
        server.log("chat", decode_responses=True)
    server.client().set("taken", "a string")
    with pytest.raises(StorageError, match="'taken'.*wrong kind"):
        server.log("taken").append([b"item"], 0)
