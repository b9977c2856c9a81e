"""Each feature through each interface, on both databases, at a usual size and at ten times that.

The usual size is one user with 50 sessions of 20 messages, a session of 200 messages, 100 facts and
100 short documents. Every default is on, with the local embedder, and the model is `extractive`.
Each cell is the median at the usual size, then at ten times it. A CLI call is a whole new process.
"""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import arguments, cell, publish, seconds
from benchmarks.remarks import remarks
from tests.support import postgres
from tests.support.serving import client, serve_command
from threadkeep import Agent, Message, Store

SAID = remarks(seed=3)
AGENT = Agent("extractive")
BLOB = os.urandom(1 << 20)


def fill(store, scale):
    user, roles = store.user("ada"), itertools.cycle(("user", "assistant"))
    for name, length in [*((None, 20) for _ in range(50 * scale)), ("s", 200 * scale)]:
        user.session(name).append(*map(Message, roles, itertools.islice(SAID, length)))
    user.memory.add_many(itertools.islice(SAID, 100 * scale))
    for _ in range(100 * scale):
        store.knowledge.add_text(" ".join(itertools.islice(SAID, 5)), wait=False)
    user.artifacts.save("blob", BLOB)
    user.memory.catch_up()
    store.knowledge.search("ready")


def library_calls(store):
    """For each feature: an object, its method's name, and a function that gives the arguments."""
    user, say = store.user("ada"), lambda: ([next(SAID)], {})
    session = user.session("s")
    return {
        "A turn with recall": (AGENT, "run", lambda: ([next(SAID)], {"session": session})),
        "Append a message": (session, "append", lambda: ([Message("user", next(SAID))], {})),
        "Read the last 20": (session, "messages", lambda: ([20], {})),
        "List 20 sessions": (user, "sessions", lambda: ([], {"limit": 20})),
        "Set state": (session.state, "set", lambda: (["key", next(SAID)], {})),
        "Add a fact": (user.memory, "add", say),
        "Search memory": (user.memory, "search", say),
        "Add a document": (store.knowledge, "add_text", say),
        "Search documents": (store.knowledge, "search", say),
        "Save 1 MB": (user.artifacts, "save", lambda: (["blob", BLOB], {})),
        "Load 1 MB": (user.artifacts, "load", lambda: (["blob"], {})),
        "Fork": (session, "fork", lambda: ([], {})),
    }


def blocking(store, url, folder, stack):
    def bind(target, name, make):
        def call():
            args, kwargs = make()
            return getattr(target, name)(*args, **kwargs)

        return call

    return {feature: bind(*call) for feature, call in library_calls(store).items()}


def awaited(store, url, folder, stack):
    run = stack.enter_context(asyncio.Runner()).get_loop().run_until_complete

    def bind(target, name, make):
        def call():
            args, kwargs = make()
            return run(getattr(target, f"a{name}")(*args, **kwargs))

        return call

    return {feature: bind(*call) for feature, call in library_calls(store).items()}


def command_line(store, url, folder, stack):
    environment = os.environ | {"THREADKEEP_DB": url, "PYTHONDONTWRITEBYTECODE": ""}
    blob, note = folder / "blob", folder / "note.md"
    blob.write_bytes(BLOB)

    def command(line, *more):
        words = [sys.executable, "-m", "threadkeep", *line.split(), *more]
        subprocess.run(words, env=environment, check=True, capture_output=True)

    return {
        "A turn with recall": lambda: command("chat -u ada -s s", next(SAID)),
        "Read the last 20": lambda: command("sessions show s -u ada --last 20"),
        "List 20 sessions": lambda: command("sessions list -u ada --limit 20"),
        "Add a fact": lambda: command("memory add -u ada", next(SAID)),
        "Search memory": lambda: command("memory search -u ada", next(SAID)),
        "Add a document": lambda: (note.write_text(next(SAID)), command("docs add", note)),
        "Search documents": lambda: command("docs search", next(SAID)),
        "Save 1 MB": lambda: command("artifacts save -u ada", blob),
        "Load 1 MB": lambda: command("artifacts get blob -u ada -y", blob),
        "Fork": lambda: command("sessions fork s -u ada"),
    }


def over_http(store, url, folder, stack):
    _, started = stack.enter_context(serve_command("--db", url, cwd=folder))
    http = stack.enter_context(client(started["url"], started["token"]))
    ada, session = "user=ada", "user=ada&session_id=s"

    def send(method, path, content=None, **body):
        http.request(method, f"/api/{path}", content=content, json=body or None).raise_for_status()

    return {
        "A turn with recall": lambda: send(
            "POST", "chat", message=next(SAID), session_id="s", user="ada"
        ),
        "Read the last 20": lambda: send("GET", f"session/messages?{session}&limit=20"),
        "List 20 sessions": lambda: send("GET", f"sessions?{ada}&limit=20"),
        "Set state": lambda: send("PATCH", f"state?{session}", values={"key": next(SAID)}),
        "Add a fact": lambda: send("POST", f"memory/facts?{ada}", text=next(SAID)),
        "Search memory": lambda: send("POST", f"memory/search?{ada}", query=next(SAID)),
        "Add a document": lambda: send("POST", "documents", text=next(SAID)),
        "Search documents": lambda: send("POST", "documents/search", query=next(SAID)),
        "Save 1 MB": lambda: send("POST", f"artifacts?{ada}&name=blob", BLOB),
        "Load 1 MB": lambda: send("GET", f"artifact?{ada}&name=blob"),
        "Fork": lambda: send("POST", f"session/forks?{session}", at=100),
    }


# Each with the number of times that a call is made.
INTERFACES = {
    "Blocking": (blocking, 21),
    "Async": (awaited, 21),
    "HTTP": (over_http, 21),
    "CLI": (command_line, 3),
}


def median_ms(call, times):
    call()
    return statistics.median(seconds(call) for _ in range(times)) * 1000


def measure(url, folder, scale):
    with Store(url) as store, ExitStack() as stack:
        fill(store, scale)
        calls = {name: make(store, url, folder, stack) for name, (make, _) in INTERFACES.items()}
        return {
            (feature, name): median_ms(calls[name][feature], times)
            for feature in calls["Blocking"]
            for name, (_, times) in INTERFACES.items()
            if feature in calls[name]
        }


def main():
    quick = arguments(__doc__).parse_args().quick
    with (
        tempfile.TemporaryDirectory() as name,
        postgres.server_url(durable=True) as server,
        ExitStack() as schemas,
    ):
        folder, files = Path(name), itertools.count()
        databases = {"SQLite": lambda: str(folder / f"{next(files)}.db")}
        if server is not None:
            databases["PostgreSQL"] = lambda: schemas.enter_context(postgres.empty_schema(server))
        for database, new_url in databases.items():
            usual, large = (measure(new_url(), folder, scale) for scale in (1, 2 if quick else 10))
            shown = {key: f"{cell(usual[key])} / {cell(large[key])}" for key in usual}
            features = dict.fromkeys(feature for feature, _ in usual)
            rows = [[f, *(shown.get((f, name)) for name in INTERFACES)] for f in features]
            publish(f"interfaces_{database.lower()}", [f"{database}, ms", *INTERFACES], rows)


if __name__ == "__main__":
    main()
