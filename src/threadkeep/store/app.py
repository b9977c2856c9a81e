"""The store: one app's view of one database."""

import os
from collections.abc import Callable, Iterable, Mapping
from copy import copy as shallow_copy
from datetime import timedelta
from typing import Self

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.artifacts import Blobs, BlobStore
from threadkeep.db import Tx, open_database
from threadkeep.errors import ConfigError
from threadkeep.models.embedders.choice import EmbedderArgument
from threadkeep.models.prices import Price
from threadkeep.pages import Page
from threadkeep.runs.audit import Event
from threadkeep.runs.runtime import Runtime
from threadkeep.scope import Scope, check_groups, check_id
from threadkeep.search import Index, IndexStatus
from threadkeep.search.index import CACHE_BYTES
from threadkeep.store.group import Group
from threadkeep.store.resources import Resources
from threadkeep.store.runs import AppRuns
from threadkeep.store.tokens import Tokens
from threadkeep.store.transfer.catalogue import list_groups, list_users
from threadkeep.store.transfer.reports import CopyReport, DoctorReport, ExpiryReport, Progress
from threadkeep.store.user import ScopedView, User
from threadkeep.values import check_seconds


@checked
class Store(ScopedView):
    """Opens a SQLite file, ":memory:" or a postgresql:// URL. Share one between threads.

    Args:
        app: Keeps this app's data apart from others' in the same database.
        embedder: Turns text into vectors for search. None means keywords only.
        cache_bytes: The most memory that search keeps in this process.
        blobs: Where artifacts' bytes go, such as "s3://bucket/prefix". By default, the database.
        create: Whether to create the database if there is none.
        lease_seconds: How long after a crash others may take over this process's runs.
        audit_key: Signs the audit chain, so that it cannot be rewritten without the key.
            Defaults to `THREADKEEP_AUDIT_KEY`.
        prices: Your own `Price` for each model's name, where the price list lacks or misstates it.
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        app: str = "default",
        embedder: EmbedderArgument = "local",
        cache_bytes: int = CACHE_BYTES,
        blobs: BlobStore | str | object | None = None,
        create: bool = True,
        lease_seconds: float = 10.0,
        audit_key: str | bytes | None = None,
        prices: Mapping[str, Price] | None = None,
    ) -> None:
        super().__init__(self, Scope(check_id(app, "app id")))
        self._unguarded = self
        if not check_seconds(lease_seconds, "lease_seconds"):
            raise ConfigError("lease_seconds must be more than 0.")
        key = audit_key or os.environ.get("THREADKEEP_AUDIT_KEY")
        db = open_database(url, create=create)
        runtime = Runtime(db, lease_seconds, os.fsencode(key) if key else None)
        try:
            index = Index(db, embedder, cache_bytes=cache_bytes)
            self._resources = Resources(db, runtime, Blobs(db, blobs), index, dict(prices or {}))
        except BaseException:
            db.close()
            raise

    def __repr__(self) -> str:
        return f"Store({self._resources.db.label!r}, app={self.app!r})"

    def _guarded_by(self, guard: Callable[[Tx], object]) -> "Store":
        """A view whose writes, and those of all that is reached from it, have this guard."""
        view = shallow_copy(self)
        view.store, view._resources = view, self._resources.guarded_by(guard)
        return view

    @property
    def app(self) -> str:
        """The app whose data this store reads and writes."""
        return self.scope.app

    @property
    def runs(self) -> AppRuns:
        """The runs of every session in the app."""
        return AppRuns(self._resources, self.scope)

    @property
    def tokens(self) -> Tokens:
        """The tokens that the HTTP server accepts."""
        return Tokens(self._resources.db, self.app)

    def user(
        self, id: str, *, groups: Iterable[str] = (), write_groups: Iterable[str] = ()
    ) -> User:
        """A user's sessions, memory, documents, artifacts and state.

        Args:
            groups: Groups that they are in, if you keep membership elsewhere. Nothing is stored:
                only the searches and turns made through the result cover them.
            write_groups: Likewise, groups that they are in and may write to.
        """
        writes = check_groups(write_groups)
        carried = check_groups([*check_groups(groups), *writes])
        return User(self, Scope(self.app, check_id(id, "user id"), carried), writes)

    def group(self, id: str) -> Group:
        """A group's members, and the facts and documents that only they recall."""
        return Group(self._resources, self.scope.of_group(check_id(id, "group id")))

    def groups(self, *, limit: int | None = None, after: str | None = None) -> Page[Group]:
        """The groups that have members or data, by id."""
        with self._resources.db.read() as tx:
            ids = list_groups(tx, self.app, limit, after)
        return Page(map(self.group, ids), ids.next)

    def index_status(self) -> IndexStatus:
        """Which embedder the app's vectors came from, and how many are still missing."""
        return self._resources.index.status(self.app)

    def reindex(self, progress: Callable[[int, int], object] | None = None) -> int:
        """Embed the app's text again with this store's embedder, and return how many items.

        The new index is built beside the old one, resumes after a crash, and switches at once.
        `progress(done, total)` is called as it goes.
        """
        return self._resources.index.reindex(self.app, progress=progress)

    def users(self, *, limit: int | None = None, after: str | None = None) -> Page[User]:
        """The users who have any data, by id."""
        with self._resources.db.read() as tx:
            ids = list_users(tx, self.app, limit, after)
        return Page(map(self.user, ids), ids.next)

    def backup(
        self, path: str | os.PathLike[str], *, progress: Progress | None = None
    ) -> CopyReport:
        """Write a snapshot of the whole database, every app's data, to a SQLite file."""
        from threadkeep.store.transfer.copies import backup

        return backup(self._resources, path, progress)

    def copy(
        self,
        url: str | os.PathLike[str],
        *,
        blobs: BlobStore | str | object | None = None,
        progress: Progress | None = None,
    ) -> CopyReport:
        """Copy the whole database, every app's data, into an empty one, and verify the copy.

        Artifacts that are in a blob store are copied to `blobs`, or else into the new database.
        """
        from threadkeep.store.transfer.copies import copy

        return copy(self._resources, url, blobs, progress)

    def doctor(self, *, deep: bool = False, progress: Progress | None = None) -> DoctorReport:
        """Check the data, the search index and the runs. `deep` reads every stored byte."""
        from threadkeep.store.transfer.doctor import doctor

        return doctor(self._resources, self.app, deep=deep, progress=progress)

    def expire(
        self, age: timedelta, *, dry_run: bool = False, progress: Progress | None = None
    ) -> ExpiryReport:
        """Erase the app's messages that are older than `age`, with all that was made from them.

        Confirmed facts, unsettled calls, state, documents and your artifacts stay. It works in
        small batches beside live traffic, and a repeat carries on where it was interrupted.
        A `dry_run` only counts.
        """
        from threadkeep.store.retention import expire

        return expire(self._resources, self.app, age, dry_run, progress)

    def subscribe(self, listener: Callable[[Event], object]) -> Callable[[], None]:
        """Call `listener` with each event that this store commits. Returns the way to stop.

        It runs on the committing thread, so keep it quick. Its errors are logged.
        """
        return self._resources.runtime.subscribe(listener)

    def close(self) -> None:
        """Release the connections. Submitted runs get five seconds, then are left to be resumed."""
        self._resources.close()

    aindex_status = awaitable(index_status)
    areindex = awaitable(reindex)
    ausers = awaitable(users)
    agroups = awaitable(groups)
    abackup = awaitable(backup)
    acopy = awaitable(copy)
    adoctor = awaitable(doctor)
    aexpire = awaitable(expire)
    aclose = awaitable(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
