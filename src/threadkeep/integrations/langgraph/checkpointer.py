"""LangGraph's checkpointer interface, on a session per thread."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, cast

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from threadkeep.aio import async_iterable, awaitable
from threadkeep.arguments import checked
from threadkeep.errors import ConfigError, ConflictError, InvalidInputError
from threadkeep.framework_state import checkpoints
from threadkeep.framework_state.values import Value
from threadkeep.integrations.langgraph.prompts import Listener
from threadkeep.integrations.langgraph.users import Users, has_context_user
from threadkeep.integrations.langgraph.values import pack_checkpoint, pack_write, unpack
from threadkeep.scope import SessionKey, check_id
from threadkeep.store.app import Store
from threadkeep.store.session import Session

_Stored = checkpoints.Checkpoint[Value]


class Checkpointer(BaseCheckpointSaver[int]):
    """Stores each message once, however many checkpoints hold it.

    A thread is the session of that id. Its user is `user`, or the `user_id` in the run's context or
    `configurable`. With none of these, it is whoever has a thread of that id, or else nobody.
    """

    @checked
    def __init__(
        self, store: Store, *, user: str | None = None, serde: SerializerProtocol | None = None
    ) -> None:
        if isinstance(serde, EncryptedSerializer) or getattr(serde, "pickle_fallback", False):
            raise ConfigError(
                "Threadkeep stores messages as searchable text and never uses pickle, so it "
                "cannot take a serde that encrypts or pickles. Encrypt the disk instead."
            )
        super().__init__(serde=serde)
        self._store, self._users = store, Users(store, user)
        self._db = store._resources.db
        self._has_deltas = False
        self._listener = Listener()

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        key, space = self._place(config)
        found = checkpoints.get(self._db, key, space, get_checkpoint_id(config) or None)
        if found is None and not space and self._claimed(key, config):
            return self.get_tuple(config)
        saved = self._tuple(key, found) if found else None
        self._listener.start(config, (saved and saved.pending_writes) or ())
        return saved

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        options = config.get("configurable", {}) if config else {}
        if config is None or "thread_id" not in options:
            places = checkpoints.spaces(self._db, self._store.app, self._users.named(config))
        elif options.get("checkpoint_ns") is None:
            key = self._place(config)[0]
            places = checkpoints.spaces(self._db, key.scope.app, key.scope.user, key.name)
        else:
            places = [self._place(config)]
        only = options.get("checkpoint_id") or None

        def wanted(name: str, metadata: bytes) -> bool:
            fields = self._loads(metadata) if filter else {}
            matches = all(fields.get(field) == value for field, value in (filter or {}).items())
            return matches and only in (None, name)

        def scan(key: SessionKey, space: str) -> Iterator[tuple[SessionKey, _Stored]]:
            for found in checkpoints.scan(
                self._db,
                key,
                space,
                upto=only,
                before=get_checkpoint_id(before) if before else None,
                limit=1 if only else limit,
                wanted=wanted if filter or only else None,
            ):
                yield key, found

        scans = [scan(*place) for place in places]
        merged = heapq.merge(*scans, key=lambda pair: pair[1].name, reverse=True)
        for key, found in islice(merged, None if limit is None else max(limit, 0)):
            yield self._tuple(key, found)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        key, space = self._place(config)
        metadata = get_checkpoint_metadata(config, metadata)
        parent, heard = get_checkpoint_id(config), self._listener.heard(config)
        new = pack_checkpoint(space, parent, checkpoint, metadata, self.serde, heard)
        self._has_deltas |= bool(new.replayed)
        checkpoints.put(self._db, key, new)
        return _config(key, space, new.checkpoint.name)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        key, space = self._place(config)
        heard = self._listener.heard(config)
        packed = [
            pack_write(
                heard, WRITES_IDX_MAP.get(channel, number), task_path, channel, value, self.serde
            )
            for number, (channel, value) in enumerate(writes)
        ]
        name = check_id(str(config["configurable"]["checkpoint_id"]), "checkpoint id")
        # A running graph gives the path, and goes on to its next checkpoint meanwhile, unless it
        # has a DeltaChannel.
        linger = bool(task_path) and not self._has_deltas
        task = check_id(task_id, "task id")
        checkpoints.put_writes(self._db, key, space, name, task, packed, linger)

    def delete_thread(self, thread_id: str) -> None:
        """Erase the thread's session, with its messages."""
        self._thread(thread_id).delete()

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Fork the thread's session, with all its checkpoints. The target must be new."""
        target = check_id(str(target_thread_id), "thread id")
        checkpoints.copy(self._db, self._thread(source_thread_id)._key, target)

    def claim_thread(self, thread_id: str, user: str) -> None:
        """Give `user` the thread of that id that belongs to no user, with its messages."""
        source = self._store.session(str(thread_id))
        target = self._users.view(user).session(source.id)
        if not checkpoints.move(self._db, source._key, target._key):
            return
        if source.state.all() or source.artifacts.list(limit=1):  # The app put those there.
            source.clear()
        else:
            source.delete()

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete the checkpoints of these runs. Their sessions keep what was said."""
        runs = [check_id(str(run), "run id") for run in run_ids]
        for key, names in checkpoints.of_runs(
            self._db, self._store.app, self._users.id, runs
        ).items():
            checkpoints.delete(self._db, key, names)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep each thread's latest checkpoints and what was said, or with "delete", nothing."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInputError(f"Unknown strategy {strategy!r}. Use keep_latest or delete.")
        for session in [self._thread(thread_id) for thread_id in thread_ids]:
            if strategy == "delete":
                session.delete()
                continue
            key = session._key
            places = checkpoints.spaces(self._db, key.scope.app, key.scope.user, key.name)
            old = [(space, name) for _, space in places for name in self._obsolete(key, space)]
            checkpoints.delete(self._db, key, old)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        histories: dict[str, DeltaChannelHistory] = {name: {"writes": []} for name in channels}
        unseeded = set(channels)
        line = checkpoints.lineage(self._db, *self._place(config), get_checkpoint_id(config))
        for ancestor in islice(line, 1, None if channels else 0):
            for task, write in reversed(ancestor.writes):
                if write.channel in unseeded:
                    value = unpack(write.value, self.serde)
                    histories[write.channel]["writes"].append((task, write.channel, value))
            for channel in unseeded & ancestor.values.keys():
                histories[channel]["seed"] = unpack(ancestor.values[channel], self.serde)
                unseeded.remove(channel)
            if not unseeded:
                break
        for history in histories.values():
            history["writes"].reverse()
        return histories

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Versions are numbers, except in threads copied from savers that use "number.noise"."""
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}.0"
        return (current or 0) + 1

    aget_tuple = awaitable(get_tuple)  # type: ignore[arg-type]
    alist = async_iterable(list)  # type: ignore[arg-type]
    aput = awaitable(put)  # type: ignore[arg-type]
    aput_writes = awaitable(put_writes)  # type: ignore[arg-type]
    adelete_thread = awaitable(delete_thread)  # type: ignore[arg-type]
    acopy_thread = awaitable(copy_thread)  # type: ignore[arg-type]
    aclaim_thread = awaitable(claim_thread)
    adelete_for_runs = awaitable(delete_for_runs)  # type: ignore[arg-type]
    aprune = awaitable(prune)  # type: ignore[arg-type]
    aget_delta_channel_history = awaitable(get_delta_channel_history)  # type: ignore[arg-type]

    def _place(self, config: RunnableConfig) -> tuple[SessionKey, str]:
        options = config.get("configurable", {})
        if options.get("thread_id") is None:
            raise InvalidInputError("Name the thread: {'configurable': {'thread_id': ...}}.")
        thread, space = str(options["thread_id"]), options.get("checkpoint_ns") or ""
        if space:
            check_id(space, "checkpoint namespace")
        scope = self._users.view(self._users.of(config)).scope
        return SessionKey(scope, check_id(thread, "thread id")), space

    def _thread(self, thread_id: str) -> Session:
        """The session of a thread that LangGraph names without its user."""
        return self._users.view(self._users.of_thread(str(thread_id))).session(str(thread_id))

    def _claimed(self, key: SessionKey, config: RunnableConfig) -> bool:
        """If only a thread of no user has this id, take it over or raise: it would seem empty.

        Version 1 stored the threads of a context's user under no user, so those are taken over.
        """
        owners = checkpoints.owners(self._db, key.scope.app, key.name)
        if "" not in owners or key.scope.user in owners:
            return False
        if not has_context_user(config):
            raise ConflictError(
                f"The thread {key.name!r} belongs to no user. To continue it as a user's, call "
                f"claim_thread({key.name!r}, {key.scope.user!r}). Otherwise choose another id."
            )
        self.claim_thread(key.name, key.scope.user)
        return True

    def _obsolete(self, key: SessionKey, space: str) -> Sequence[str]:
        """All but the latest checkpoint, and the ancestors that its delta channels are made of."""
        kept: set[str] = set()
        unseeded: set[str] = set()
        for found in checkpoints.lineage(self._db, key, space, None):
            if not kept:
                unseeded.update(
                    self._loads(found.metadata).get("counters_since_delta_snapshot", ())
                )
            kept.add(found.name)
            unseeded -= found.values.keys()
            if not unseeded:
                break
        older = checkpoints.names_before(self._db, key, space, max(kept, default=""))
        return [name for name in older if name not in kept]

    def _tuple(self, key: SessionKey, found: _Stored) -> CheckpointTuple:
        values = {channel: unpack(value, self.serde) for channel, value in found.values.items()}
        header = self._loads(found.header)
        return CheckpointTuple(
            _config(key, found.space, found.name),
            cast(Checkpoint, header | {"id": found.name, "channel_values": values}),
            self._loads(found.metadata),
            _config(key, found.space, found.parent) if found.parent else None,
            [(task, w.channel, unpack(w.value, self.serde)) for task, w in found.writes],
        )

    def _loads(self, data: bytes) -> Any:
        return self.serde.loads_typed(msgspec.msgpack.decode(data, type=tuple[str, bytes]))


def _config(key: SessionKey, space: str, name: str) -> RunnableConfig:
    """It names the user too, so that a snapshot's config leads back to the same thread."""
    user = {"user_id": key.scope.user} if key.scope.user else {}
    place = {"thread_id": key.name, "checkpoint_ns": space, "checkpoint_id": name}
    return {"configurable": place | user}
