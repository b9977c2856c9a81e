import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import as_json, threadkeep
from tests.support.programs import free_port
from tests.support.providers import serve

ROOT = Path(__file__).parents[2]


def test_the_demo_shows_the_main_job():
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/demo.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "not a language model" in done.stdout
    assert "warning" not in done.stderr


def test_what_a_user_said_is_recalled_for_them_alone(default_db):
    threadkeep("chat 'My invoice number is 4471.' --user ada --session a")
    ask = "chat 'What is my invoice number?' --session b --user"
    reply = as_json(ask, "ada")
    assert "4471" in reply["text"]
    assert [source["session_id"] for source in reply["sources"]] == ["a"]
    assert as_json(ask, "bob")["sources"] == []


def test_documents_given_with_a_user_are_that_users(default_db):
    Path("notes.md").write_text("# Parking\n\nThe parking code is 9912.")
    ask = "chat 'What is the parking code?' --user"
    assert "notes.md" in threadkeep(ask, "ada", "--docs", "notes.md").stdout
    assert "9912" not in threadkeep(ask, "bob").stdout


def test_a_real_model_streams_and_its_sources_are_listed(monkeypatch):
    with serve("chat", default="It is 9912 [1].") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        threadkeep("memory add 'The parking code is 9912.' --embedder none")
        result = threadkeep("chat 'What is the parking code?' --embedder none --why")
    assert result.stdout.startswith("It is 9912 [1].\n  [1] shared fact")
    assert "32,000" in result.stdout
    assert server.last.body["stream"]


def test_piped_lines_are_turns_of_one_session(default_db):
    threadkeep("chat", input="one\n\ntwo\n/quit\nnever\n")
    said = [m["text"] for m in as_json("sessions show default") if m["role"] == "user"]
    assert said == ["one", "two"]


def test_a_terminal_chat_asks_for_approval():
    threadkeep("init . --template approval")
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "threadkeep", "chat"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as chat:
        os.close(theirs)
        for prompt, answer in [
            (b"> ", b"refund 250\n"),
            (b"[y/N]", b"y\n"),
            (b"euros.", b"/quit\n"),
        ]:
            screen = b""
            while prompt not in screen:
                screen += os.read(ours, 4096)
            os.write(ours, answer)
    os.close(ours)
    assert (chat.returncode, Path("refunds.log").read_text().split()[1]) == (0, "250")


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ("hi --user ''", 2, "user id is empty"),
        (f"hi --session {'x' * 900}", 2, "limit is 800"),
        ("' '", 2, "blank"),
        ("hi --docs missing", 2, "missing"),
        ("hi --attach missing.png", 2, "missing.png"),
        ("hi --db notes.txt", 5, "not a SQLite database"),
        ("hi --db postgresql://127.0.0.1:{port}/db", 5, "not available"),
        ("hi --model anthropic:claude-haiku-5-5", 2, "ANTHROPIC_API_KEY"),
        ("hi --model nonsense", 2, "nonsense"),
        ("hi --config missing.toml", 2, "missing.toml"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(options, code, cause, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    Path("notes.txt").write_text("my notes")
    result = threadkeep(f"chat --embedder none {options.format(port=free_port())}", code=code)
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert Path("notes.txt").read_text() == "my notes"


def test_piped_lines_that_end_in_a_pause_exit_as_waiting():
    threadkeep("init . --template approval")
    assert "is waiting" in threadkeep("chat", input="refund 250\n", code=6).stderr


def test_the_profile_is_shown_and_edited(default_db):
    threadkeep("chat 'I am allergic to peanuts.' --user ada")
    (hit,) = as_json("memory profile --user ada")
    threadkeep(f"memory exclude {hit['ref']} --user ada")
    assert as_json("memory profile --user ada") == []
    assert [one["ref"] for one in as_json("memory profile --excluded --user ada")] == [hit["ref"]]
    threadkeep(f"memory pin {hit['ref']} --user ada")
    assert as_json("memory profile --user ada")[0]["pinned"]
    assert as_json("memory profile --excluded --user ada") == []


def test_a_search_can_bring_what_replaced_its_hit(default_db):
    old, new = "I work at Northwind.", "I just joined Contoso."
    for text in (old, new):
        threadkeep(f"chat '{text}' --user ada")
    for flag, expected in (("", [old]), ("--corrections", [new, old])):
        hits = as_json(f"memory search Northwind -k 1 {flag} --user ada")
        assert [hit["text"] for hit in hits] == expected
