"""Runs the application under uvicorn until a signal asks it to stop."""

import signal
import socket

import uvicorn
from fastapi import FastAPI

from threadkeep.errors import ConfigError
from threadkeep.server.service import Service

# Longer than the minute for which proxies keep a connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75
_BACKLOG = 2048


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
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            service.wind_down()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        http="h11",  # Whatever else is installed, since this parser bounds a request's head.
        backlog=_BACKLOG,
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
