"""A throwaway PostgreSQL server, and empty schemas in it."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psycopg

from tests.support.programs import free_port, from_conda
from threadkeep import Store
from threadkeep.db.migrate import VERSION
from threadkeep.db.pipeline import Pipeline


def find_binaries():
    """The folder of conda-forge's PostgreSQL, which is the newest, else of a local one."""
    if initdb := from_conda("postgres", "initdb", "postgresql") or shutil.which("initdb"):
        return Path(initdb).resolve().parent
    return next((found.parent for found in Path("/usr/lib/postgresql").glob("*/bin/initdb")), None)


def round_trips(call):
    """How many times any thread waits for the server during a call."""
    with mock.patch.object(Pipeline, "wait", autospec=True, side_effect=Pipeline.wait) as wait:
        call()
    return wait.call_count


class Server:
    """Listens on loopback. Unless it is `durable`, it never waits for the disk."""

    def __init__(self, binaries, durable=False, parent=None):
        self._binaries, self._port = binaries, free_port()
        self._durable = durable
        self.folder = Path(tempfile.mkdtemp(prefix="threadkeep-pg-", dir=parent))
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        self.start()

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c max_connections=400"
        options += "" if self._durable else " -c fsync=off -c full_page_writes=off"
        self._run("pg_ctl", "-w", "-l", self.folder / "log", "-o", options, "start")

    def stop(self):
        """Stop as a crash would."""
        self._run("pg_ctl", "-w", "-m", "immediate", "stop")

    def remove(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _run(self, program, *arguments):
        command = [self._binaries / program, "-D", self.folder / "data", *arguments]
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        done = subprocess.run(command, user=user, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")


@contextmanager
def server_url(durable=False):
    """The URL in THREADKEEP_TEST_POSTGRES, or that of a new server, or None."""
    if url := os.environ.get("THREADKEEP_TEST_POSTGRES"):
        yield url
    elif binaries := find_binaries():
        server = Server(binaries, durable)
        try:
            yield server.url
        finally:
            server.remove()
    else:
        yield None


@contextmanager
def empty_schema(url):
    """A URL whose tables go into a new schema, which is dropped afterwards."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {name}")
        try:
            yield _with_schema(url, name)
        finally:
            admin.execute(f"DROP SCHEMA {name} CASCADE")


def _with_schema(url, name):
    return f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{name},public"


class RecycledSchema:
    """Lends one migrated schema to test after test, since making its tables is slow.

    In between it is emptied and renamed, so nothing that a test left running can reach it. If a
    test changed a table, the next one gets a new schema.
    """

    _SHAPE = (
        "SELECT c.oid, c.relname, c.relkind::text, c.relnatts, c.relchecks, c.relhastriggers "
        "FROM pg_class c WHERE c.relnamespace = %s::regnamespace ORDER BY c.oid"
    )

    def __init__(self, url):
        self._url, self._name, self._shape = url, None, None
        self._admin = psycopg.connect(url, autocommit=True)

    @contextmanager
    def lend(self):
        name = f"test_{uuid.uuid4().hex}"
        if self._name is None:
            self._admin.execute(f"CREATE SCHEMA {name}")
            Store(_with_schema(self._url, name), embedder=None).close()
            self._shape = self._admin.execute(self._SHAPE, [name]).fetchall()
        else:
            self._admin.execute(f"ALTER SCHEMA {self._name} RENAME TO {name}")
            self._admin.execute(";".join(self._emptying(name)))
        self._name = name
        try:
            yield _with_schema(self._url, name)
        finally:
            if self._admin.execute(self._SHAPE, [name]).fetchall() != self._shape:
                self._drop()

    def _emptying(self, name):
        for _, relation, kind, *_ in self._shape:
            if kind == "S":
                yield f"SELECT setval('{name}.{relation}', 1, false)"
            elif kind == "r" and relation != "tk_schema":
                yield f"DELETE FROM {name}.{relation}"
        yield f"DELETE FROM {name}.tk_schema WHERE version > {VERSION}"

    def _drop(self):
        if self._name is not None:
            self._admin.execute(f"DROP SCHEMA {self._name} CASCADE")
        self._name = None

    def close(self):
        self._drop()
        self._admin.close()


@contextmanager
def durable_schema():
    """For benchmarks: an empty schema on a server that waits for the disk, or None."""
    with server_url(durable=True) as url:
        if url is None:
            yield None
        else:
            with empty_schema(url) as schema:
                yield schema
