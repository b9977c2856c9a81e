"""Runs the application under uvicorn until a signal asks it to stop."""

import asyncio
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from threadkeep import limits
from threadkeep.errors import ConfigError
from threadkeep.server import bodies
from threadkeep.server.service import Service
from threadkeep.server.shares import TICKET

# Longer than the minute for which proxies keep a connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75
_BACKLOG, _ACCEPTED_AT_ONCE = 2048, 64
_UNREAD_SECONDS, _UNREAD_BYTES = 60.0, 256 * limits.MB


def listen(host: str, port: int) -> socket.socket:
    """Take the port, so that a mistake shows before anything else has been done."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    # Connections inherit it. Without it each response would wait 40 ms between head and body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM, then give the turns under way their grace, and return."""
    service: Service = app.state.service

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            listener.listen(_BACKLOG)

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            service.wind_down()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        http=impatient_protocol(_room_for_connections()),
        backlog=_ACCEPTED_AT_ONCE,  # asyncio accepts this many before any can be closed.
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=int(service.grace) + 3,
    )
    # uvicorn raises the signal again when it has stopped, which would skip closing the store.
    earlier = {n: signal.signal(n, lambda *_: None) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        Server(config).run([listener])
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _room_for_connections() -> int:
    """Connections get half of the files that the process may open, which is first raised."""
    if sys.platform == "win32":
        return limits.HTTP_CONNECTIONS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * limits.HTTP_CONNECTIONS
    if 0 < soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (hard if 0 < hard < wanted else wanted, hard)
            )
        wanted = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return wanted // 2


def impatient_protocol(max_connections: int) -> type[asyncio.Protocol]:
    """uvicorn's HTTP, which waits for ever for a request's head or for a client to read.

    It stands on h11, whatever else is installed, since that parser bounds the size of a head.
    """

    class Connection(H11Protocol):
        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._expect_head()
            strangers[self] = None
            if len(self.connections) > max_connections:
                make_room()

        def data_received(self, data: bytes) -> None:
            super().data_received(data)
            if self._serving():
                self._leave(idle)
            elif idle.get(self) is None:
                self._expect_head()

        def on_response_complete(self) -> None:
            if self._admitted():
                self._leave(strangers)
            super().on_response_complete()
            if not self._serving() and self in self.connections:
                idle.setdefault(self, None)  # uvicorn's keep-alive timer runs until data comes.

        def pause_writing(self) -> None:
            super().pause_writing()
            unread[self] = self.loop.call_later(
                _UNREAD_SECONDS, self._drop_unless_read, self._unsent()
            )
            while len(unread) > 1 and sum(each._unsent() for each in unread) > _UNREAD_BYTES:
                next(iter(unread))._drop()

        def resume_writing(self) -> None:
            super().resume_writing()
            self._leave(unread)

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._forget()

        def _admitted(self) -> bool:
            return TICKET in (self.scope or ())

        def _serving(self) -> bool:
            return self.cycle is not None and not self.cycle.response_complete

        def _unsent(self) -> int:
            return self.transport.get_write_buffer_size()

        def _expect_head(self) -> None:
            idle[self] = self.loop.call_later(bodies.PATIENCE_SECONDS, self._drop)

        def _drop_unless_read(self, before: int) -> None:
            if self._unsent() < before:
                self.pause_writing()
            else:
                self._drop()

        def _leave(self, waiting: "dict[Connection, asyncio.TimerHandle | None]") -> None:
            if timer := waiting.pop(self, None):
                timer.cancel()

        def _forget(self) -> None:
            for waiting in (strangers, idle, unread):
                self._leave(waiting)

        def _drop(self) -> None:
            self._forget()
            self.connections.discard(self)
            self.transport.abort()

    def make_room() -> None:
        """Close a stranger's connection, but for the newest, which may be about to show a token."""
        while len(strangers) > max_connections // 4:
            del strangers[oldest := next(iter(strangers))]
            if not oldest._admitted():
                return oldest._drop()
        return next(iter(idle))._drop()

    # Oldest first: the connections that have had no request admitted, those with no request under
    # way, and those whose client reads nothing. A timer closes one that stays so.
    strangers: dict[Connection, asyncio.TimerHandle | None] = {}
    idle: dict[Connection, asyncio.TimerHandle | None] = {}
    unread: dict[Connection, asyncio.TimerHandle | None] = {}
    return Connection
