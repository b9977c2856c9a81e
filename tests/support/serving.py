"""Serves an app on loopback from a thread, and reads its event streams."""

import json
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import takewhile

import httpx2
import uvicorn

from tests.support.programs import wait_until
from threadkeep.server import daemon

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def serving(app, max_connections=10_000):
    """The URL of a real server, so that streams and disconnects are real too."""
    with daemon.listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            app,
            log_level="warning",
            ws="none",
            http=daemon.impatient_protocol(max_connections),
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield url
        finally:
            server.should_exit = True
            thread.join(30)


def client(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # There is no TLS here, and loading the certificates is slow.
    return httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)


def half_sent(url, text):
    """A connection to one of the tests' servers, on which only `text` has been sent."""
    connection = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=10)
    connection.sendall(text.encode())
    return connection


def events(response):
    """Each event of a stream, with its "id"."""
    assert response.headers["content-type"].startswith("text/event-stream"), response.read()
    rest = b""
    for chunk in response.iter_bytes():
        *frames, rest = (rest + chunk).split(b"\n\n")
        for frame in frames:
            if frame.startswith(b"id: "):
                id, data = frame.removeprefix(b"id: ").split(b"\ndata: ")
                yield json.loads(data) | {"id": id.decode()}


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def refused(response):
    """The status and code of an error, which must have the one shape."""
    assert response.json()["error"].keys() == {"code", "message", "run_id"}, response.text
    return response.status_code, response.json()["error"]["code"]


@contextmanager
def chromium():
    """The Chromium on PATH, or None."""
    from playwright.sync_api import sync_playwright

    if (program := shutil.which("chromium")) is None:
        yield None
        return
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def serve_command(*arguments, cwd, **options):
    """`threadkeep serve` as a process, and what it printed: its "url", and perhaps a "token"."""
    command = [sys.executable, "-m", "threadkeep", "serve", "--port", "0", "--json", *arguments]
    with subprocess.Popen(
        command, cwd=cwd, stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            yield process, json.loads("".join(takewhile("}\n".__ne__, process.stdout)) + "}")
        finally:
            process.kill()
