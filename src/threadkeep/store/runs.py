"""The runs of an app, a user or a session."""

from datetime import timedelta
from typing import get_args

from threadkeep.awaiting import awaitable
from threadkeep.errors import InvalidInputError
from threadkeep.paging import Page
from threadkeep.runs import overview, records
from threadkeep.runs.ledger import load_run
from threadkeep.runs.overview import RunFilter, RunInfo
from threadkeep.runs.records import FinalState, Run, RunState
from threadkeep.scope import Scope, SessionKey
from threadkeep.sessions import heads
from threadkeep.store.handles import RunHandle
from threadkeep.store.resources import Resources
from threadkeep.values import check_seconds

_STATES = (*records.OPEN_STATES, *get_args(FinalState))


class Runs:
    """Finds runs. It reaches none outside the scope that it came from."""

    def __init__(self, resources: Resources, scope: Scope, session: str | None = None) -> None:
        self._resources, self._scope, self._session = resources, scope, session
        # An app's view covers its users too.
        self._user = scope.user if scope.user or session is not None else None

    def get(self, run_id: str) -> RunHandle:
        """Reopen a run by its id."""
        return RunHandle(self._resources, self.locate(run_id)[1].id)

    def list(
        self,
        *,
        state: RunState | None = None,
        unfinished: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> Page[RunInfo]:
        """Runs by session, newest first. Those of one `state`, or only the `unfinished`."""
        if state is not None and state not in _STATES:
            raise InvalidInputError(f"Unknown state {state!r}. Use one of: {', '.join(_STATES)}.")
        with self._resources.db.read() as tx:
            head = None
            if self._session is not None:
                head = heads.find(tx, SessionKey(self._scope, self._session))
                if head is None:
                    return Page()
            wanted = RunFilter(self._scope.app, self._user, head, state, unfinished)
            return overview.list_runs(tx, wanted, limit, after)

    def locate(self, run_id: str) -> tuple[SessionKey, Run]:
        """For the layers above: a run in this scope, and its session."""
        with self._resources.db.read() as tx:
            head, run = load_run(tx, records.parse_id(run_id))
        if (
            run.pruned
            or head.app != self._scope.app
            or self._user not in (None, head.user_id)
            or self._session not in (None, head.name)
        ):
            raise records.not_found(run.id)
        return SessionKey(head.scope, head.name or ""), run

    aget = awaitable(get)
    alist = awaitable(list)


class AppRuns(Runs):
    """All the runs of an app."""

    def prune(self, older_than: timedelta) -> int:
        """Remove the runs that finished longer ago than that, and return how many.

        Their messages, audit events and command receipts stay.
        """
        if not isinstance(older_than, timedelta):  # 30 could be meant as days, or as seconds.
            raise InvalidInputError("older_than must be a timedelta, such as timedelta(days=30).")
        age = int(check_seconds(older_than, "older_than") * 1e6)
        return overview.prune(self._resources.db, self._scope.app, age)

    aprune = awaitable(prune)
