"""Behind a real PgBouncer in transaction mode, where clients share the server's sessions."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.search.making import ADA, corpus, find, put
from tests.support.programs import free_port, skip_or_fail, wait_until
from threadkeep import Agent, Store
from threadkeep.search.large import catalogue
from threadkeep.testing import FunctionModel

SERVER_SESSIONS = 5
ITEMS = corpus(200)


def connect(url):
    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


def answers(url):
    with suppress(psycopg.OperationalError), connect(url):
        return True


@pytest.fixture
def pooled_url(postgres_server_url, monkeypatch):
    monkeypatch.setattr(catalogue, "BLOCK_REVISIONS", 64)
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    program = program or skip_or_fail("PgBouncer")
    server, port, name = urlsplit(postgres_server_url), free_port(), f"test_{uuid.uuid4().hex}"
    password = f"password={server.password}" if server.password else ""
    with connect(postgres_server_url) as admin, tempfile.TemporaryDirectory() as folder:
        admin.execute(f"CREATE DATABASE {name}")
        Path(folder).chmod(0o755)
        (settings := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n{name} = host={server.hostname} port={server.port or 5432} "
            f"user={server.username} {password}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {SERVER_SESSIONS}\n"
        )
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        with subprocess.Popen([program, "-q", settings], user=user) as pooler:
            try:
                url = f"postgresql://{server.username}@127.0.0.1:{port}/{name}"
                wait_until(lambda: answers(url))
                yield url
            finally:
                pooler.kill()
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def left_in_sessions(url):
    """The settings and locks that any of the server's sessions still has."""
    clients = [psycopg.connect(url) for _ in range(SERVER_SESSIONS)]
    sql = (
        "SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name' "
        "UNION SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    )
    found = [row for client in clients for row in client.execute(sql)]
    for client in clients:
        client.close()
    return found


def test_turns_and_a_mirror_leave_nothing_to_other_clients(pooled_url):
    with Store(pooled_url, embedder="hashing", cache_bytes=0) as store:
        agent, session = Agent(FunctionModel(lambda _: "ok")), store.user("bob").session()
        for _ in range(5):
            agent.run("hello", session=session)
        index = store._resources.index
        put(index, *ITEMS)
        index.fill(ADA)
        with index.db.read() as tx:
            assert tx.one("SELECT 1 FROM tk_blocks")
        assert find(index, ITEMS[9].text, mode="vector")[0] == "9"
        assert store.user("bob").erase()
        assert left_in_sessions(pooled_url) == []
