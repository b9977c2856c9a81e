"""Each feature through each interface, on both databases, at a usual size and at ten times that.

The usual size is one user with 50 sessions of 20 messages, a session of 200 messages, 100 facts and
100 short documents, in 2 groups of 20 facts, beside 20 other users who have each taken a turn. Each
of the user's messages has a model-written sentence, most of them about the speaker. Every default
is on, with the local embedder, and the model is `extractive`, or in a framework answers at once.

Each cell is the median at the usual size, then at ten times it: of 21 calls, or of as many as begin
within half a second. A CLI call is a whole new process, and MCP is served over stdio. What one
feature wrote is indexed before the next is timed.
"""

import asyncio
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path

from benchmarks import frameworks
from benchmarks.embedding import RememberingEmbedder
from benchmarks.harness import arguments, cell, publish, seconds
from benchmarks.remarks import remarks
from tests.support import documents, postgres
from tests.support.serving import client, serve_command
from threadkeep import Agent, Message, Store

AGENT = Agent("extractive")
BLOB = os.urandom(1 << 20)
YEAR, WHERE = timedelta(days=365), {"year": {"$gte": 2024}}
COMMAND = [sys.executable, "-m", "threadkeep"]


def sentences():
    for name in ("casual", "formal", "lasting", "passing"):
        text = (Path(__file__).with_name("sentences") / f"{name}.txt").read_text("utf-8")
        yield from (line for line in text.splitlines() if line[:1].isalpha() and ">" not in line)


def fill(store, scale):
    user, said, chance = store.user("ada"), remarks(seed=3), random.Random(3)
    told = list(sentences())
    for name, length in [*((None, 20) for _ in range(50 * scale)), ("s", 200 * scale)]:
        texts = ((f"{chance.choice(told)} {next(said)}", next(said)) for _ in range(length // 2))
        roles = itertools.cycle(("user", "assistant"))
        user.session(name).append(*map(Message, roles, itertools.chain(*texts)))
    user.memory.add_many(itertools.islice(said, 100 * scale))
    for number in range(100 * scale):
        text, year = " ".join(itertools.islice(said, 5)), 2016 + number % 10
        store.knowledge.add_text(text, metadata={"year": year}, wait=False)
    for number in range(2 * scale):
        (group := store.group(f"team{number}")).add("ada")
        group.memory.add_many(itertools.islice(said, 20))
        group.memory.catch_up()
    for number in range(20 * scale):
        Agent("extractive", recall=False).run("Hi.", session=store.user(f"u{number}").session())
    user.artifacts.save("blob", BLOB)
    user.memory.catch_up()
    store.knowledge.search("ready")


class Inputs:
    """Makes what a call is given, before its timing begins. Each is new."""

    def __init__(self, store, folder):
        self._store, self._folder, self._said = store, folder, remarks(seed=4)
        self._user, self._numbers = store.user("ada"), itertools.count()

    def make(self, feature):
        return {
            "Forget a statement": self._statement,
            "Erase a fact": self._fact,
            "Add a document": self._note,
            "Add a spreadsheet of 50 rows": self._spreadsheet,
            "Save 1 MB": lambda: self._file("blob", BLOB),
            "Import 200 messages": self._chats,
            "Export the user": lambda: self._folder / f"{next(self._numbers)}.zip",
        }.get(feature, partial(next, self._said))()

    def _statement(self):
        text = f"I collect zq{next(self._numbers)} stamps."
        self._user.session().append(Message("user", text), Message("assistant", "Noted."))
        return self._user.memory.search(text, kind="turn")[0]

    def _fact(self):
        return self._user.memory.add(self._statement().text)

    def _note(self):
        return self._file("note.md", next(self._said).encode())

    def _spreadsheet(self):
        rows = [[f"A-{next(self._numbers)}", f"Part {n}", n / 8] for n in range(50)]
        return self._file("prices.xlsx", documents.xlsx({"A": [["Code", "Name", "Price"], *rows]}))

    def _chats(self):
        user = f"new{next(self._numbers)}"
        lines = (
            {"user_id": user, "session_id": f"s{n // 20}", "role": role, "content": text}
            for n, role, text in zip(range(200), itertools.cycle(("user", "assistant")), self._said)
        )
        return self._file("chats.jsonl", "\n".join(map(json.dumps, lines)).encode())

    def _file(self, name, data):
        (path := self._folder / f"{next(self._numbers)}" / name).parent.mkdir()
        path.write_bytes(data)
        return path


def library(store, call):
    """`call` is given an object, its method's name, and the arguments."""
    user, knowledge = store.user("ada"), store.knowledge
    session, memory = user.session("s"), user.memory
    return {
        "A turn with recall": lambda text: call(AGENT, "run", text, session=session),
        "Recall for a message": lambda text: call(user, "recall", text),
        "The profile": lambda _: call(memory, "profile"),
        "Search memory": lambda text: call(memory, "search", text),
        "Search documents": lambda text: call(knowledge, "search", text),
        "Search with a filter": lambda text: call(knowledge, "search", text, where=WHERE),
        "Read the last 20": lambda _: call(session, "messages", 20),
        "List 20 sessions": lambda _: call(user, "sessions", limit=20),
        "List the user's groups": lambda _: call(user, "groups"),
        "The app's usage": lambda _: call(store, "usage"),
        "Count what would expire": lambda _: call(store, "expire", YEAR, dry_run=True),
        "Export the user": lambda path: call(user, "export", path),
        "Append a message": lambda text: call(session, "append", Message("user", text)),
        "Set state": lambda text: call(session.state, "set", "key", text),
        "Add a fact": lambda text: call(memory, "add", text),
        "Forget a statement": lambda hit: call(memory, "forget", hit.ref),
        "Erase a fact": lambda fact: call(memory, "forget", fact.id),
        "Add a document": lambda path: call(knowledge, "add_text", path.read_text()),
        "Add a spreadsheet of 50 rows": lambda path: call(knowledge, "add", path),
        "Save 1 MB": lambda _: call(user.artifacts, "save", "blob", BLOB),
        "Load 1 MB": lambda _: call(user.artifacts, "load", "blob"),
        "Fork": lambda _: call(session, "fork"),
        "Import 200 messages": lambda path: call(store, "import_file", path),
    }


def framework_turns(store, loop, *kinds):
    calls = {}
    for kind in kinds:
        driver = kind(store, loop, 20, recall=True)
        driver.seed(kind.name, 10)
        calls[f"A turn with recall in {kind.name}"] = partial(driver.turn, kind.name)
    return calls


def blocking(store, url, folder, stack):
    def call(target, name, *args, **options):
        getattr(target, name)(*args, **options)

    return framework_turns(store, None, frameworks.LangGraph) | library(store, call)


def awaited(store, url, folder, stack):
    loop = stack.enter_context(asyncio.Runner()).get_loop()

    def call(target, name, *args, **options):
        loop.run_until_complete(getattr(target, f"a{name}")(*args, **options))

    kinds = frameworks.OpenAIAgents, frameworks.Adk, frameworks.PydanticAI
    return framework_turns(store, loop, *kinds) | library(store, call)


def over_http(store, url, folder, stack):
    _, started = stack.enter_context(serve_command("--db", url, cwd=folder))
    http = stack.enter_context(client(started["url"], started["token"]))
    ada, session = "user=ada", "user=ada&session_id=s"

    def send(line, content=None, **body):
        method, path = line.split()
        http.request(method, f"/api/{path}", content=content, json=body or None).raise_for_status()

    return {
        "A turn with recall": lambda text: send(
            "POST chat", message=text, session_id="s", user="ada"
        ),
        "Recall for a message": lambda text: send(f"POST memory/recall?{ada}", message=text),
        "The profile": lambda _: send(f"GET memory/profile?{ada}"),
        "Search memory": lambda text: send(f"POST memory/search?{ada}", query=text),
        "Search documents": lambda text: send("POST documents/search", query=text),
        "Search with a filter": lambda text: send("POST documents/search", query=text, where=WHERE),
        "Read the last 20": lambda _: send(f"GET session/messages?{session}&limit=20"),
        "List 20 sessions": lambda _: send(f"GET sessions?{ada}&limit=20"),
        "List the user's groups": lambda _: send(f"GET groups?{ada}"),
        "The app's usage": lambda _: send("GET usage"),
        "Count what would expire": lambda _: send("POST expire", days=YEAR.days, dry_run=True),
        "Export the user": lambda _: send(f"GET user/export?{ada}"),
        "Append a message": lambda text: send(
            f"POST session/messages?{session}", messages=[{"role": "user", "content": text}]
        ),
        "Set state": lambda text: send(f"PATCH state?{session}", values={"key": text}),
        "Add a fact": lambda text: send(f"POST memory/facts?{ada}", text=text),
        "Forget a statement": lambda hit: send(f"POST memory/forget?{ada}", ref=hit.ref),
        "Erase a fact": lambda fact: send(f"DELETE memory/facts/{fact.id}?{ada}"),
        "Add a document": lambda path: send("POST documents", text=path.read_text()),
        "Add a spreadsheet of 50 rows": lambda path: send(
            f"POST documents/upload?filename={path.parent.name}.xlsx", path.read_bytes()
        ),
        "Save 1 MB": lambda _: send(f"POST artifacts?{ada}&name=blob", BLOB),
        "Load 1 MB": lambda _: send(f"GET artifact?{ada}&name=blob"),
        "Fork": lambda _: send(f"POST session/forks?{session}", at=100),
    }


def over_mcp(store, url, folder, stack):
    command, pipe = [*COMMAND, "mcp", "--db", url, "--user", "ada"], subprocess.PIPE
    server = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
    ids = itertools.count()

    def tell(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    def ask(method, **params):
        tell(id=next(ids), method=method, params=params)
        answer = json.loads(server.stdout.readline())
        assert "result" in answer, answer
        assert not answer["result"].get("isError"), answer

    def tool(tool, **given):
        ask("tools/call", name=tool, arguments=given)

    about = {"name": "benchmark", "version": "1"}
    ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=about)
    tell(method="notifications/initialized")
    return {
        "The profile": lambda _: tool("profile"),
        "Search memory": lambda text: tool("recall", query=text),
        "Search documents": lambda text: tool("search_documents", query=text),
        "Add a fact": lambda text: tool("remember", text=text),
        "Forget a statement": lambda hit: tool("forget", text=hit.text),
        "Add a document": lambda path: tool(
            "add_document", name=path.parent.name, text=path.read_text()
        ),
    }


def command_line(store, url, folder, stack):
    environment = os.environ | {"THREADKEEP_DB": url, "PYTHONDONTWRITEBYTECODE": ""}

    def command(line, *more):
        words = [*COMMAND, *line.split(), *more]
        subprocess.run(words, env=environment, check=True, stdout=subprocess.DEVNULL)

    return {
        "A turn with recall": partial(command, "chat -u ada -s s"),
        "The profile": lambda _: command("memory profile -u ada"),
        "Search memory": partial(command, "memory search -u ada"),
        "Search documents": partial(command, "docs search"),
        "Search with a filter": partial(command, "docs search --where", json.dumps(WHERE)),
        "Read the last 20": lambda _: command("sessions show s -u ada --last 20"),
        "List 20 sessions": lambda _: command("sessions list -u ada --limit 20"),
        "List the user's groups": lambda _: command("groups list -u ada"),
        "The app's usage": lambda _: command("usage"),
        "Count what would expire": lambda _: command(f"expire --dry-run --days {YEAR.days}"),
        "Export the user": partial(command, "export -u ada"),
        "Add a fact": partial(command, "memory add -u ada"),
        "Forget a statement": lambda hit: command("memory forget -u ada -y", hit.ref),
        "Erase a fact": lambda fact: command("memory forget -u ada -y", fact.id),
        "Add a document": partial(command, "docs add"),
        "Add a spreadsheet of 50 rows": partial(command, "docs add"),
        "Save 1 MB": partial(command, "artifacts save -u ada"),
        "Load 1 MB": lambda _: command("artifacts get blob -u ada -y", folder / "blob"),
        "Fork": lambda _: command("sessions fork s -u ada"),
        "Import 200 messages": partial(command, "import"),
    }


INTERFACES = {
    "Blocking": blocking,
    "Async": awaited,
    "HTTP": over_http,
    "MCP": over_mcp,
    "CLI": command_line,
}


def median_ms(call, make, warm):
    if warm:
        call(make())
    times = []
    while len(times) < 21 and sum(times) < 0.5:
        times.append(seconds(partial(call, make())))
    return statistics.median(times) * 1000


def measure(url, folder, scale):
    with RememberingEmbedder() as embedder, Store(url, embedder=embedder) as store:
        fill(store, scale)
    with Store(url) as store, ExitStack() as stack:
        calls = {name: make(store, url, folder, stack) for name, make in INTERFACES.items()}
        inputs, times = Inputs(store, folder), {}
        for feature in calls["Async"] | calls["Blocking"]:
            for name in (name for name in calls if feature in calls[name]):
                store.user("ada").memory.catch_up()
                make = partial(inputs.make, feature)
                times[feature, name] = median_ms(calls[name][feature], make, warm=name != "CLI")
        return times


def main():
    quick = arguments(__doc__).parse_args().quick
    with postgres.server_url(durable=True) as server:
        for database in ["SQLite", "PostgreSQL"] if server else ["SQLite"]:
            measured = []
            for scale in [1] if quick else [1, 10]:
                with ExitStack() as stack:
                    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                    url = str(folder / "store.db")
                    if database == "PostgreSQL":
                        url = stack.enter_context(postgres.empty_schema(server))
                    measured.append(measure(url, folder, scale))
            shown = {key: " / ".join(cell(ms[key]) for ms in measured) for key in measured[0]}
            features = sorted(dict.fromkeys(f for f, _ in shown), key=lambda f: "A turn" not in f)
            rows = [[f, *(shown.get((f, name)) for name in INTERFACES)] for f in features]
            publish(f"interfaces_{database.lower()}", [f"{database}, ms", *INTERFACES], rows)


if __name__ == "__main__":
    main()
