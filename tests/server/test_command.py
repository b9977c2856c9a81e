"""`threadkeep serve`, `threadkeep tokens` and the api template, as real processes."""

import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from tests.support.agents import texts
from tests.support.cli import as_json, threadkeep
from tests.support.programs import free_port, skip_or_fail, wait_until
from tests.support.serving import client, events, ok, refused, serve_command
from threadkeep import Store

MODEL = """
import time
from pathlib import Path
from threadkeep.testing import FunctionModel

def answer(request):
    while not Path(request.question).exists():
        time.sleep(0.01)
    return "done"

model = FunctionModel(answer)
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("threadkeep"), "handlers", [])


def test_tokens_are_made_listed_and_revoked(db_url):
    made = as_json("tokens create --user ada --days 1 --db", db_url)
    threadkeep("tokens create --db", db_url, code=2)
    assert made["secret"] not in threadkeep("tokens list --json --db", db_url).stdout
    threadkeep("tokens revoke nothing --db", db_url, code=3)
    threadkeep("tokens revoke", made["id"], "--db", db_url)
    [listed] = as_json("tokens list --db", db_url)
    assert listed["user"] == "ada" and listed["revoked_at"] and listed["expires_at"]


def test_with_no_file_it_serves_the_default_agent_on_loopback(tmp_path):
    with serve_command("--embedder", "none", cwd=tmp_path) as (_, printed):
        address, _, port = printed["url"].rpartition(":")
        assert address == "http://127.0.0.1"
        with client(printed["url"], printed["token"]) as http:
            assert ok(http.post("/api/chat", json={"message": "hello"}))["state"] == "succeeded"
        assert "Cannot listen" in threadkeep("serve --port", port, code=2).stderr


def test_shutdown_lets_a_turn_end_and_leaves_a_longer_one_to_the_next_server(tmp_path):
    Path("slow.py").write_text(MODEL)
    Path("guide.md").write_text("Read me.")
    Path("agent.toml").write_text(
        'embedder = "none"\ndocuments = "guide.md"\n[agents.a]\nmodel = "import:slow:model"\n'
    )

    def turn(name):
        return {"message": name, "session_id": name, "stream": True}

    def closed():
        with suppress(httpx2.TransportError):
            return not http.get("/api/health").is_success
        return True

    with (
        serve_command("--grace", "3", cwd=tmp_path) as (process, first),
        client(first["url"], first["token"]) as http,
        http.stream("POST", "/api/chat", json=turn("short")) as short,
        http.stream("POST", "/api/chat", json=turn("long")) as long,
    ):
        assert len(ok(http.get("/api/documents"))["items"]) == 1
        process.send_signal(signal.SIGTERM)
        wait_until(closed)
        Path("short").touch()
        assert list(events(short))[-1]["reply"]["text"] == "done"
        cut = list(events(long))[-1]
        assert cut["error"]["code"] == "shutting_down"
        assert process.wait(30) == 0
    Path("long").touch()
    with serve_command(cwd=tmp_path) as (_, second), client(second["url"], first["token"]) as http:
        assert second["token"] is None
        rest = http.post("/api/chat", json=turn("long"), headers={"Last-Event-ID": cut["id"]})
        assert list(events(rest))[-1]["reply"]["text"] == "done"
    with Store("threadkeep.db", embedder=None) as store:
        assert texts(store.session("long")) == ["long", "done"]


def test_the_api_template_runs_as_its_readme_says():
    if not shutil.which("curl"):
        skip_or_fail("curl")
    threadkeep("init . --template api")
    port = free_port()
    readme = Path("README.md").read_text().replace("8000", str(port))
    start, talk = re.findall(r"```sh\n(.*?)```", readme, re.DOTALL)
    export, server = start.splitlines()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}

    def up():
        with suppress(httpx2.TransportError):
            return http.get("/").is_success

    with (
        subprocess.Popen(["sh", "-c", f"{export}; exec {server}"], env=env) as process,
        client(f"http://127.0.0.1:{port}") as http,
    ):
        try:
            wait_until(up)
            printed = subprocess.check_output(
                ["sh", "-ec", f"{export}\n{talk}"], env=env, text=True
            )
            assert refused(http.get("/agent/api/sessions")) == (401, "unauthorized")
        finally:
            process.terminate()
    reply, end = json.JSONDecoder().raw_decode(printed)
    assert "POOL_SIZE" in reply["text"] and reply["citations"][0]["source"].startswith(
        "database.md"
    )
    *_, done, sessions = printed[end:].split("\n\n")
    assert '"state":"succeeded"' in done
    assert [(s["user"], s["revision"]) for s in json.loads(sessions)["items"]] == [("ada", 4)]
