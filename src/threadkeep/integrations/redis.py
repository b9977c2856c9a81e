"""A conversation in a Redis list: the worked example of a `MessageLog`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from threadkeep.arguments import checked
from threadkeep.errors import ConfigError, ConflictError, StorageError, StorageUnavailableError
from threadkeep.extras import needs_extra
from threadkeep.scope import check_id

with needs_extra("redis", "A Redis log"):
    import redis

# A script runs alone, so nothing comes between the check and the append. When its reply is lost
# the client sends it again, and the receipt tells that from another writer's append. Lua can unpack
# only a few thousand values at a time.
_APPEND = """
if redis.call('EXISTS', KEYS[2]) == 1 then
    return tonumber(ARGV[1])
end
local length = redis.call('LLEN', KEYS[1])
if length == tonumber(ARGV[1]) then
    for first = 2, #ARGV, 1000 do
        redis.call('RPUSH', KEYS[1], unpack(ARGV, first, math.min(first + 999, #ARGV)))
    end
    redis.call('SET', KEYS[2], '', 'EX', 900)
end
return length
"""


@checked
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
        keys = [self.key, f"{self.key}:receipt:{os.urandom(8).hex()}"]
        with self._explained("The messages may have been added. "):
            try:
                found = self._append(keys, [expected_revision, *items])
            except (redis.ConnectionError, redis.TimeoutError):  # Not every client asks again.
                found = self._append(keys, [expected_revision, *items])
        if found != expected_revision:
            raise ConflictError(
                f"The log {self.key!r} is at revision {found}, not {expected_revision}. "
                "Read it again, then retry."
            )

    @contextmanager
    def _explained(self, outcome: str = "") -> Iterator[None]:
        try:
            yield
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise StorageUnavailableError(
                f"Redis is not available ({error}). {outcome}Check the server, then try again."
            ) from error
        except redis.RedisError as error:
            raise StorageError(f"Redis failed on the key {self.key!r}: {error}.") from error
