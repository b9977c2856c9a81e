import json
import signal
import subprocess
import sys
from pathlib import Path

import click.testing
import pytest
import typer.testing
from typer.main import get_command

from tests.support.agents import calling, echo, texts
from tests.support.cli import as_json, threadkeep
from threadkeep import Agent, Message, ToolCall, tool
from threadkeep.cli import app

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\r\u202e[bold]x[/] [/nope]"


def command_lines(group=None, prefix=""):
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from command_lines(command, f"{prefix}{name} ")
        else:
            yield prefix + name


def test_every_command_has_help_and_a_place_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    for line in command_lines():
        assert "Usage" in threadkeep(line, "--help").stdout
        assert f"`{line}" in manual


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"{group} list"
            for group in ("sessions", "memory", "docs", "artifacts", "runs", "users")
        ),
        *("memory search x", "docs search x", "doctor", "audit verify", "reindex"),
        *("backup b.db", "copy c.db", "export e.zip --user ada", "users erase ada --yes"),
    ],
)
def test_a_command_that_only_reads_never_creates_a_database(line):
    assert "no database" in threadkeep(line, code=3).stderr
    assert list(Path().iterdir()) == []


def test_sessions_are_listed_forked_archived_and_deleted(store, default_db):
    store.user("ada").session("a").append(Message("user", "one"), Message("assistant", "two"))
    assert threadkeep("sessions fork a b --at 1 -u ada").stdout == "b\n"
    assert threadkeep("sessions show b -u ada").stdout == "1 user: one\n"
    first = threadkeep("sessions list --limit 1")
    assert as_json("sessions list --after", first.stderr.split()[-1])[0]["id"] == "a"
    assert as_json("sessions private b -u ada")["private"]
    threadkeep("sessions archive a -u ada")
    assert [info["id"] for info in as_json("sessions list --archived")] == ["a"]
    assert "--yes" in threadkeep("sessions delete b -u ada", code=2).stderr
    threadkeep("sessions delete b --yes", code=3)
    threadkeep("sessions delete b -u ada --yes")
    threadkeep("sessions unarchive a -u ada")
    assert [info.id for info in store.sessions()] == ["a"]


def test_facts_are_added_changed_found_and_forgotten(default_db):
    id = as_json("memory add 'Lives in Oslo' -u ada --key city")["id"]
    threadkeep(f"memory update {id} 'Lives in Bergen' -u ada --expected-version 9", code=4)
    threadkeep(f"memory update {id} 'Lives in Bergen' -u ada")
    assert "Lives in Bergen" in threadkeep("memory search Bergen -u ada --explain").stdout
    assert len(as_json(f"memory history {id} -u ada")) == 2
    assert as_json(f"memory retract {id} -u ada")["status"] == "retracted"
    assert as_json(f"memory restore {id} -u ada")["status"] == "active"
    threadkeep(f"memory forget {id} -u bob --yes", code=3)
    threadkeep(f"memory forget {id} -u ada --yes")
    assert as_json("memory list -u ada") == []


def test_a_folder_goes_in_apart_from_its_bad_files(default_db):
    Path("docs").mkdir()
    Path("docs/pool.md").write_text("# Pool\n\nRaise the pool size.")
    Path("docs/broken.pdf").write_text("not a PDF")
    assert "broken.pdf" in threadkeep("docs add docs", code=1).stdout
    (hit,) = as_json("docs search 'pool size'")
    assert "Raise the pool size." in threadkeep("docs show", hit["document_id"]).stdout
    threadkeep("docs delete --erase --yes", hit["document_id"])
    assert as_json("docs list") == []


def test_artifacts_keep_their_versions(default_db):
    for content in (b"\0one", b"two"):
        Path("a.bin").write_bytes(content)
        threadkeep("artifacts save a.bin -u ada -s s")
    threadkeep("artifacts get a.bin a.bin --version 1 -u ada -s s", code=2)
    threadkeep("artifacts get a.bin old.bin --version 1 -u ada -s s")
    assert Path("old.bin").read_bytes() == b"\0one"
    assert [info["version"] for info in as_json("artifacts versions a.bin -u ada -s s")] == [1, 2]
    threadkeep("artifacts delete a.bin -u ada -s s --yes")
    assert as_json("artifacts list -u ada -s s") == []


def test_runs_are_decided_followed_and_audited(store, default_db):
    pay = tool(name="pay", needs_approval=True)(lambda: "paid")
    agent = Agent(calling(ToolCall("pay")), tools=[pay], store=store)
    run_id = agent.run("go", session="s").run_id
    assert [run["id"] for run in as_json("runs list --state needs_approval")] == [run_id]
    assert as_json("runs show", run_id)["pending"][0]["tool"] == "pay"
    threadkeep("runs approve --digest other", run_id, code=4)
    assert as_json("runs deny --reason No.", run_id)["state"] == "queued"
    assert agent.resume(run_id).text == "Denied: No."
    events = threadkeep("runs events --json --follow", run_id).stdout.splitlines()
    assert json.loads(events[-1])["kind"] == "run_finished"
    assert as_json("sessions context s")["budget"] == 32_000
    (report,) = as_json("audit verify")
    threadkeep("audit verify -s s --head", report["head"])
    assert "cut" in threadkeep("audit verify -s s --head 00", code=1).stdout
    assert as_json("runs prune --days 0 --yes") == {"pruned": 1}


def test_data_is_exported_erased_imported_copied_and_checked(store, default_db):
    store.user("ada").session("s").append(Message("user", "keep this"))
    threadkeep("export ada.zip --user ada")
    threadkeep("backup backup.db")
    threadkeep("users erase ada --yes")
    assert as_json("users list") == []
    threadkeep("import ada.zip")
    threadkeep("copy copy.db")
    for db in ("backup.db", "copy.db"):
        assert as_json("sessions show s -u ada --db", db)[0]["text"] == "keep this"
    assert {check["status"] for check in as_json("doctor --deep")} == {"ok"}


@pytest.mark.parametrize("terminal", [False, True])
def test_stored_text_cannot_drive_the_terminal(store, default_db, terminal, monkeypatch):
    testing = typer.testing if hasattr(typer.testing, "_NamedTextIOWrapper") else click.testing
    monkeypatch.setattr(testing._NamedTextIOWrapper, "isatty", lambda self: terminal)
    monkeypatch.setenv("TERM", "dumb")
    ada = store.user("ada")
    ada.session(HOSTILE).append(Message("user", f"secret {HOSTILE}", name=HOSTILE))
    ada.memory.add(f"secret {HOSTILE}")
    lines = ["sessions list", "memory list", "memory search secret", "chat secret", "sessions show"]
    for line in lines:
        for options in ("-u ada", "-u ada --json"):
            shown = threadkeep(f"{line} {options}", *[HOSTILE] * line.endswith("show")).output
            assert not set(shown) & set("\x1b\x07\x9b\r\u202e")
            assert terminal or "[bold]" in shown
    assert as_json("memory list -u ada")[0]["text"] == f"secret {HOSTILE}"


def test_a_worker_takes_a_modules_agent_and_stops_on_sigterm(store, default_db):
    Path("bot.py").write_text(
        "from tests.support.agents import echo\nfrom threadkeep import Agent\nagent = Agent(echo())"
    )
    assert "has no 'nobody'" in threadkeep("worker bot:nobody", code=2).stderr
    del sys.modules["bot"]
    command = [sys.executable, "-m", "threadkeep", "worker", "bot:agent"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
        Agent(echo(), store=store).submit("hi", session="s", start=False).wait(60)
        worker.send_signal(signal.SIGTERM)
        assert (worker.stdout.read(), worker.wait()) == ("Drove 1 runs.\n", 0)
    assert texts(store.session("s")) == ["hi", "HI"]


def test_pruning_needs_a_real_number_of_days():
    assert "--days" in threadkeep("runs prune --days nan --yes", code=2).stderr


@pytest.mark.parametrize(
    ("line", "look"),
    [
        ("users erase x --yes", "users list"),
        ("groups erase x --yes", "groups list"),
        ("groups remove hr x", "groups members"),
        ("sessions show x", "sessions list"),
        ("docs show x", "docs list"),
        ("docs delete x --yes", "docs list"),
        ("artifacts versions x", "artifacts list"),
        ("artifacts delete x --yes", "artifacts list"),
    ],
)
def test_a_wrong_id_leads_to_the_list_of_right_ones(store, default_db, line, look):
    told = threadkeep(line, code=3).stderr
    assert f"`threadkeep {look}`" in told
    assert ("--user" in told) == (not line.startswith(("users", "groups")))


@pytest.mark.parametrize("owner", ["user", "group"])
def test_a_misspelt_id_exports_nothing_and_keeps_the_last_export(store, default_db, owner):
    store.group("ada").add("ada")  # A membership is all that either has.
    threadkeep(f"export ada.zip --{owner} ada")
    before = Path("ada.zip").read_bytes()
    assert f"no {owner} 'adda'" in threadkeep(f"export ada.zip --{owner} adda -y", code=3).stderr
    assert Path("ada.zip").read_bytes() == before


def test_adding_with_no_path_needs_declared_documents_and_takes_no_namespace():
    agents = 'embedder = "none"\n[agents.a]\nmodel = "extractive"'
    Path("agent.toml").write_text(agents)
    assert "`documents`" in threadkeep("docs add", code=2).stderr
    Path("prices.md").write_text("Assam costs four pounds.")
    Path("agent.toml").write_text(f'documents = "prices.md"\n{agents}')
    assert "Name a file" in threadkeep("docs add --namespace staff", code=2).stderr
    assert as_json("docs list") == []
    assert "1 added" in threadkeep("docs add").stdout
