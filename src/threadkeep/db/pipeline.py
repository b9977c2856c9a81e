"""One PostgreSQL connection in libpq's pipeline mode.

psycopg's own pipeline waits for the server when it is left, which costs every read transaction a
round trip for a COMMIT whose answer nobody needs. This one waits only when asked for a result.
"""

import os
import selectors
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress

import psycopg
from psycopg import pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq.abc import PGresult

from threadkeep.db.base import Params, Row
from threadkeep.threads import Cancelled, after_fork, current_cancellation

_PREPARE_AT_USE = 3
_MOST_PREPARED = 256
_MOST_IN_FLIGHT = 1_000
# An answer that takes longer than this counts as a wait, which a cancel may end.
_POLL_SECONDS = 0.25

Result = list[PGresult]
"""Empty until the statement's answer has arrived."""
_Shape = tuple[bytes, tuple[int, ...] | None]


class Pipeline:
    """When the server has been silent for `patience` seconds, `is_working` decides whether to go
    on waiting. It is given the id of the server's process, or None behind a pooler.
    """

    def __init__(
        self,
        connection: psycopg.Connection[Row],
        patience: float,
        is_working: Callable[[int | None], bool],
    ) -> None:
        self.patience, self._is_working = patience, is_working
        self._connection, self._wire = connection, connection.pgconn
        self._adapter = Transformer(connection)
        self._uses: Counter[_Shape] = Counter()
        self._names: dict[_Shape, bytes] = {}
        self._in_flight: deque[Result] = deque()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._wire.socket, selectors.EVENT_READ)
        self._wire.enter_pipeline_mode()
        self.broken = False
        """True after an error or an interruption, which leave its state unknown."""
        self.in_transaction = False
        self.committing = False
        """True once a write's COMMIT is on its way. From then on only the server can undo it."""
        self.cancelled = False
        """True once the server was asked to cancel, which could still hit a later statement."""
        self._process: int | None = None
        _open.add(self)
        try:
            # A pooler reports a process id of its own. Behind one, the name of a prepared
            # statement may be unknown in the next transaction, or stand for another client's.
            if self.rows(self.send(b"SELECT pg_backend_pid()")) == [(self._wire.backend_pid,)]:
                self._process = self._wire.backend_pid
        except BaseException:
            self.close()
            raise

    def send(self, sql: bytes, params: Params = ()) -> Result:
        if self.broken:
            raise psycopg.InterfaceError("an earlier statement of the transaction failed")
        if len(self._in_flight) >= _MOST_IN_FLIGHT:
            self.wait()
        adapter, wire = self._adapter, self._wire
        values = adapter.dump_sequence(params, [PyFormat.AUTO] * len(params))
        self.broken = True
        if name := self._prepared((sql, adapter.types)):
            wire.send_query_prepared(name, values, adapter.formats, pq.Format.BINARY)
        else:
            wire.send_query_params(sql, values, adapter.types, adapter.formats, pq.Format.BINARY)
        result: Result = []
        self._in_flight.append(result)
        self.broken = False
        return result

    def rows(self, result: Result) -> list[Row]:
        if not result:
            self.wait()
        self._adapter.set_pgresult(result[0])
        return self._adapter.load_rows(0, result[0].ntuples, tuple)

    def flush(self) -> None:
        """Put everything on the wire, without waiting for answers."""
        self.broken = True
        self._wire.pipeline_sync()
        self._in_flight.append([])
        while self._wire.flush():
            self._selector.modify(self._wire.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._receive()
            self._selector.modify(self._wire.socket, selectors.EVENT_READ)
        self.broken = False

    def wait(self) -> None:
        """Collect every answer, and raise the first error."""
        self.flush()
        self.broken = True
        while self._in_flight:
            while self._wire.is_busy():
                self._receive()
            if (answer := self._wire.get_result()) is None:
                if self._wire.status == pq.ConnStatus.BAD:
                    raise psycopg.OperationalError("the connection was lost")
                continue  # The end of one statement's answers.
            if answer.status == pq.ExecStatus.FATAL_ERROR:
                error = error_from_result(answer)
                if self.cancelled and isinstance(error, psycopg.errors.QueryCanceled):
                    raise Cancelled
                raise error if error.sqlstate else psycopg.OperationalError(str(error))
            self._in_flight.popleft().append(answer)
        self.broken = False

    def is_live(self) -> bool:
        """Whether the server has not hung up while the connection was idle."""
        try:
            while self._selector.select(0):
                if not self._in_flight:  # It says goodbye a moment before it closes.
                    return False
                self._wire.consume_input()
        except psycopg.OperationalError:
            return False
        return True

    def close(self) -> None:
        _open.discard(self)
        self._selector.close()
        self._connection.close()

    def _receive(self) -> None:
        deadline = time.monotonic() + self.patience
        while not self._selector.select(_POLL_SECONDS):
            if current_cancellation().requested:
                self._cancel()
            if time.monotonic() > deadline:
                if not self._is_working(self._process) and not self._selector.select(0):
                    raise psycopg.OperationalError("the server stopped answering")
                deadline = time.monotonic() + self.patience
        self._wire.consume_input()

    def _cancel(self) -> None:
        """Without being told, the server would go on waiting, and keep the locks that it has."""
        self.cancelled = True
        with suppress(psycopg.Error):
            self._connection.cancel_safe(timeout=1)
        if not self.committing:
            raise Cancelled

    def _prepared(self, shape: _Shape) -> bytes | None:
        name = self._names.get(shape)
        if name is None and self._process and len(self._names) < _MOST_PREPARED:
            if len(self._uses) > 4 * _MOST_PREPARED:
                self._uses.clear()
            self._uses[shape] += 1
            if self._uses[shape] >= _PREPARE_AT_USE:
                name = self._names[shape] = b"tk_%d" % len(self._names)
                self._wire.send_prepare(name, *shape)
                self._in_flight.append([])
        return name


_open: "weakref.WeakSet[Pipeline]" = weakref.WeakSet()


def _disown() -> None:
    """In the child of a fork, let go of the parent's sockets without a word to the server."""
    nothing = os.open(os.devnull, os.O_RDONLY)
    for pipeline in list(_open):
        pipeline.broken = True
        with suppress(psycopg.Error):
            os.dup2(nothing, pipeline._wire.socket, inheritable=False)
    os.close(nothing)
    _open.clear()


after_fork(_disown)
