"""A conversation in a Redis list: the worked example of a `MessageLog`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from threadkeep.errors import ConfigError, ConflictError, StorageError, StorageUnavailableError
from threadkeep.extras import needs_extra
from threadkeep.scope import check_id

with needs_extra("redis", "A Redis log"):
    import redis

# A script runs alone, so nothing comes between the check and the append. Lua can unpack only a
# few thousand values at a time.
_APPEND = """
local length = redis.call('LLEN', KEYS[1])
if length == tonumber(ARGV[1]) then
    for first = 2, #ARGV, 1000 do
        redis.call('RPUSH', KEYS[1], unpack(ARGV, first, math.min(first + 999, #ARGV)))
    end
end
return length
"""


class RedisLog:
    """The conversation in the list at `key`. Pass it to an `Agent` as its `session`.

    It is as durable as the server: a crash loses nothing only with `appendfsync always`.
    """

    def __init__(self, client: redis.Redis, key: str) -> None:
        if client.get_connection_kwargs().get("decode_responses"):
            raise ConfigError("A RedisLog stores bytes. Use a client without decode_responses.")
        self._client, self.key = client, check_id(key, "Redis key")
        self._append = client.register_script(_APPEND)

    def revision(self) -> int:
        with self._explained():
            return self._client.llen(self.key)

    def read(self, start: int, stop: int) -> Sequence[bytes]:
        if start >= stop:
            return []
        with self._explained():
            return cast(list[bytes], self._client.lrange(self.key, start, stop - 1))

    def append(self, items: Sequence[bytes], expected_revision: int) -> None:
        with self._explained():
            found = self._append([self.key], [expected_revision, *items])
        if found != expected_revision:
            raise ConflictError(
                f"The log {self.key!r} is at revision {found}, not {expected_revision}. "
                "Read it again, then retry."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise StorageUnavailableError(
                f"Redis is not available ({error}). Check the server, then try again."
            ) from error
        except redis.RedisError as error:
            raise StorageError(f"Redis failed on the key {self.key!r}: {error}.") from error
